"""Arrays that the loop and a graph both see, and their way to and from a GPU."""

from collections.abc import Sequence

import torch
from torch import Tensor

_ALIGNMENT = 64  # compiled kernels assume it


class Staging:
    """For each example, a NumPy array and a tensor with a row per seed. One transfer moves all.

    On a CPU the arrays and the tensors are the same bytes, and there is nothing to move.
    """

    def __init__(self, examples: Sequence[Tensor], n_seeds: int, device: torch.device) -> None:
        starts = [0]
        for example in examples:
            starts.append(starts[-1] + -(-n_seeds * example.nbytes // _ALIGNMENT) * _ALIGNMENT)
        is_apart = device.type == "cuda" and starts[-1] > 0
        self._host = torch.zeros(starts[-1], dtype=torch.uint8, pin_memory=is_apart)
        self._device = self._host.to(device)
        self._uploaded = torch.cuda.Event() if is_apart else None

        def views(block: Tensor) -> list[Tensor]:
            return [
                block[start : start + n_seeds * example.nbytes]
                .view(example.dtype)
                .view(n_seeds, *example.shape)
                for start, example in zip(starts, examples, strict=False)
            ]

        self.arrays = [view.numpy() for view in views(self._host)]
        self.tensors = views(self._device)

    def upload(self) -> None:
        """Queue the transfer behind what the GPU is doing. `wait` before changing the arrays."""
        if self._uploaded:
            self._device.copy_(self._host, non_blocking=True)
            self._uploaded.record()

    def wait(self) -> None:
        if self._uploaded:
            self._uploaded.synchronize()

    def download(self) -> None:
        if self._uploaded:
            self._host.copy_(self._device)
