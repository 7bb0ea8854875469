"""Arrays that the loop and a graph both see, and their way to a GPU."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_ALIGNMENT = 64  # compiled kernels assume it
_BACKLOG_BYTES = 2**25


def shares_memory(device: torch.device) -> bool:
    return device.type == "cpu"


class Block:
    """Bytes on the host and on the device. On a CPU they are the same bytes."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.size = size
        self.is_shared = shares_memory(device) or not size
        self.host = torch.zeros(size, dtype=torch.uint8, pin_memory=device.type == "cuda")
        self.device = self.host.to(device, copy=not self.is_shared)


class Staging(Block):
    """For each example, a NumPy array and a tensor with a row per seed. One transfer moves all."""

    def __init__(self, examples: Sequence[Tensor], n_seeds: int, device: torch.device) -> None:
        starts = [0]
        for example in examples:
            starts.append(starts[-1] + -(-n_seeds * example.nbytes // _ALIGNMENT) * _ALIGNMENT)
        super().__init__(starts[-1], device)

        def views(block: Tensor) -> list[Tensor]:
            return [
                block[start : start + n_seeds * example.nbytes]
                .view(example.dtype)
                .view(n_seeds, *example.shape)
                for start, example in zip(starts, examples, strict=False)
            ]

        self.arrays = [view.numpy() for view in views(self.host)]
        self.tensors = views(self.device)


class Backlog:
    """Calls that nobody waits for, so that a burst of updates crosses to a GPU in one transfer."""

    def __init__(self, device: torch.device) -> None:
        self._block = Block(0 if shares_memory(device) else _BACKLOG_BYTES, device)
        self._filled = 0
        self._calls: list[tuple[slice, Block, Callable[[], object]]] = []

    def add(self, inputs: Block, run: Callable[[], object]) -> None:
        """Have `run` find on the device what `inputs` now holds on the host."""
        if self._filled + inputs.size > self._block.size:
            self.flush()
        if inputs.size > self._block.size:
            inputs.device.copy_(inputs.host)
            run()
            return
        place = slice(self._filled, self._filled + inputs.size)
        self._block.host[place] = inputs.host
        self._filled = place.stop
        self._calls.append((place, inputs, run))

    def flush(self) -> None:
        """Launch the calls in order. A GPU runs them while the loop goes on."""
        if not self._calls:
            return
        calls, filled, self._calls, self._filled = self._calls, self._filled, [], 0
        self._block.device[:filled].copy_(self._block.host[:filled])
        for place, inputs, run in calls:
            inputs.device.copy_(self._block.device[place])
            run()
