"""Keeping the images of a replay buffer, each frame once."""

from collections.abc import Sequence
from math import prod

import numpy as np

from rltrack.core.saving import saves
from rltrack.core.task import Task

_BLOCK_BYTES = 2**22


@saves("_count", "_blocks", "_last_users")
class Frames:
    """Images as numbered planes, a plane for each channel.

    A transition's `obs` is the `next_obs` before it, and stacked frames overlap, so most planes
    are here already. They are recognized by content, which suits any wrapper that stacks them.
    A vector with images in it is one plane: a byte for each pixel, then the other numbers' bytes.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        n_planes = task.obs_shape[0] if task.obs_is_image else 1
        plane_bytes = task.obs_size // n_planes
        if task.image_parts:
            is_pixel = np.zeros(task.obs_size, bool)
            for start, shape in task.image_parts:
                is_pixel[start : start + prod(shape)] = True
            self._pixels, self._others = np.flatnonzero(is_pixel), np.flatnonzero(~is_pixel)
            plane_bytes = len(self._pixels) + 4 * len(self._others)
        self.bytes_per_transition = (
            plane_bytes * -(-n_planes // task.stacked_frames) + 16 * n_planes
        )
        self._block_shape = (max(_BLOCK_BYTES // plane_bytes, 1), plane_bytes)
        self._count = 0
        self._blocks: dict[int, np.ndarray] = {}
        self._last_users: dict[int, int] = {}  # block -> the latest transition that needs it

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self._blocks.values())

    def add(self, obs: np.ndarray, like: Sequence[int], transition: int) -> list[int]:
        """The numbers of an observation's planes. Only those not among `like` take room."""
        known = {self._plane(number).tobytes(): number for number in like}
        numbers = []
        for plane in self._split(obs):
            if (content := plane.tobytes()) not in known:
                known[content] = self._append(plane)
            numbers.append(known[content])
            self._last_users[known[content] // self._block_shape[0]] = transition
        return numbers

    def take(self, numbers: np.ndarray) -> np.ndarray:
        """An observation for each row of plane numbers."""
        planes = np.array([self._plane(number) for number in numbers.ravel().tolist()])
        if self._task.obs_is_image:
            return planes.reshape(-1, *self._task.obs_shape)
        obs = np.empty((len(planes), self._task.obs_size), np.float32)
        obs[:, self._pixels] = planes[:, : len(self._pixels)]
        obs[:, self._others] = planes[:, len(self._pixels) :].view(np.float32)
        return obs

    def forget_before(self, transition: int) -> None:
        """Free the blocks that only earlier transitions need."""
        filling = self._count // self._block_shape[0]
        for block, last_user in list(self._last_users.items()):
            if last_user < transition and block != filling:
                del self._blocks[block], self._last_users[block]

    def _split(self, obs: np.ndarray) -> np.ndarray:
        if self._task.obs_is_image:
            return obs.reshape(len(obs), -1)
        parts = [obs[self._pixels].astype(np.uint8), obs[self._others].view(np.uint8)]
        return np.concatenate(parts)[None]

    def _plane(self, number: int) -> np.ndarray:
        block, row = divmod(number, self._block_shape[0])
        return self._blocks[block][row]

    def _append(self, plane: np.ndarray) -> int:
        block, row = divmod(self._count, self._block_shape[0])
        if row == 0:
            self._blocks[block] = np.zeros(self._block_shape, np.uint8)
        self._blocks[block][row] = plane
        self._count += 1
        return self._count - 1
