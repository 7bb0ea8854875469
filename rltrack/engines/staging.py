"""Arrays that the loop and a graph both see."""

from collections.abc import Sequence

import torch
from torch import Tensor

_ALIGNMENT = 64  # compiled kernels assume it


class Staging:
    """For each example, a NumPy array and a tensor with a row per seed.

    On a CPU the two share memory. On a GPU they lie in two blocks, so one transfer moves them all.
    """

    def __init__(self, examples: Sequence[Tensor], n_seeds: int, device: torch.device) -> None:
        starts = [0]
        for example in examples:
            starts.append(starts[-1] + -(-n_seeds * example.nbytes // _ALIGNMENT) * _ALIGNMENT)
        self._host = torch.zeros(starts[-1], dtype=torch.uint8, pin_memory=device.type == "cuda")
        self._device = self._host.to(device)
        self._is_shared = device.type == "cpu" or not examples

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
        if not self._is_shared:
            self._device.copy_(self._host)

    def download(self) -> None:
        if not self._is_shared:
            self._host.copy_(self._device)
