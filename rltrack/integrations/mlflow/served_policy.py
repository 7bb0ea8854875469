"""How MLflow serves an exported policy. A copy travels with each model, and needs no rltrack."""

import json
from typing import Any

import numpy as np
import torch


class ServedPolicy:
    def __init__(self, path: str) -> None:
        extras = {"inputs.json": ""}
        with open(path, "rb") as file:  # noqa: PTH123 - on Windows, torch takes only paths in ASCII
            self._module = torch.export.load(file, extra_files=extras).module()
        self._inputs = json.loads(extras["inputs.json"])

    def predict(self, model_input: Any, params: Any = None) -> np.ndarray | dict[str, np.ndarray]:
        """An action for each row of an array or a frame, or of a mapping of inputs to arrays.

        A policy with memory gives `action` and `next_memory`.
        """
        is_named = len(self._inputs) > 1 or isinstance(model_input, dict)
        batches = [
            _batch(model_input[one["name"]] if is_named else model_input, one)
            for one in self._inputs
        ]
        with torch.no_grad():
            outputs = self._module(*batches)
        if isinstance(outputs, torch.Tensor):
            return outputs.numpy()
        return {"action": outputs[0].numpy(), "next_memory": outputs[1].numpy()}


def _batch(rows: Any, expected: dict[str, Any]) -> torch.Tensor:
    array, shape = np.array(rows, expected["dtype"]), tuple(expected["shape"])
    if not array.ndim or array.shape[1:] not in (shape, (np.prod(shape),)):
        raise ValueError(f"{expected['name']} should be a batch of {shape}, not {array.shape}.")
    return torch.from_numpy(array.reshape(len(array), *shape))


def _load_pyfunc(path: str) -> ServedPolicy:
    return ServedPolicy(path)
