"""Writing a policy as a file that needs only torch, or only an ONNX runtime."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from rltrack.envs.actions import KEY, masks_for_task
from rltrack.envs.normalization import standardize
from rltrack.envs.spaces import Leaf, Observations, space_from_data
from rltrack.errors import InputError, describe
from rltrack.media.files import check_output_path, drafting
from rltrack.policies.policy import Policy
from rltrack.storage.migrations import has_prior


class Standalone(nn.Module):
    """Takes a batch for each of `inputs`: the observation's parts, any mask outside it, any memory.

    It gives the actions, and with memory also that for the next step.
    """

    mean: Tensor | None
    std: Tensor | None

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.agent = policy.agent.requires_grad_(False)
        self.observations = Observations(space_from_data(policy.snapshot["spaces"]["observation"]))
        self.actions = policy.actions
        self.inputs = list(self.observations.leaves)
        part, has_masks = policy.snapshot["spaces"].get("mask_part"), self.agent.task.has_masks
        self.takes_mask = has_masks and not part
        if self.takes_mask:
            mask = Leaf(spaces.MultiBinary(self.actions.mask_size), ())
            mask.name, mask.dtype = KEY, np.bool_
            self.inputs.append(mask)
        in_mask = self.inputs[-1:] if self.takes_mask else self.observations.leaves_of(str(part))
        self._mask_places = [self.inputs.index(one) for one in in_mask if has_masks]
        if size := self.agent.memory_per_stream:
            self.inputs.append(Leaf(spaces.Box(-1, 1, (size,)), ()))
            self.inputs[-1].name = "memory"
        moments = policy.snapshot["moments"].get("obs", {})
        is_exact = moments and not has_prior(moments["count"])
        if is_exact and _needs_float64(moments["mean"], moments["std"]):
            self.observations.keep_precision()
        self.register_buffer("mean", moments.get("mean"))
        self.register_buffer("std", moments.get("std"))
        self.eval()

    def forward(self, *parts: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        obs = self.observations.encode_batch(parts[: len(self.observations.leaves)], torch)
        if self.mean is not None:
            obs = standardize(obs.double(), self.mean, self.std, self.agent.task.image_parts, torch)
        masks = [parts[at].reshape(obs.shape[0], -1).bool() for at in self._mask_places]
        joined = (
            [masks_for_task(torch.cat(masks, 1), self.actions, self.agent.task, torch)]
            if masks
            else []
        )
        if not self.agent.memory_per_stream:
            return self._decode(self.agent.act(obs, *joined))
        action, memory = self.agent.act_with_memory(obs, parts[-1], *joined)
        return self._decode(action), memory

    def _decode(self, action: Tensor) -> Tensor:
        if not self.agent.task.discrete:
            action = action.clamp(-1, 1)
        return self.actions.decode_batch(action, torch)

    def examples(self, count: int) -> tuple[Tensor, ...]:
        """A batch of random observations, the same every time."""
        batches = []
        for one in self.inputs:
            one.space.seed(0)
            rows = np.array([one.space.sample() for _ in range(count)])
            if one.dtype in (np.float32, np.float64):  # a bound of 1e38 often stands for none
                rows = np.nan_to_num(rows.astype(float)).clip(-100, 100)
            batches.append(torch.from_numpy(rows.astype(one.dtype)))
        return tuple(batches)


def _needs_float64(mean: Tensor, std: Tensor) -> bool:
    """Whether float32 would round an observation by more than a thousandth of its deviation."""
    limits, size = torch.finfo(torch.float32), mean.abs() + std
    return bool(((size * limits.eps + limits.tiny > std / 1000) | (size > limits.max / 1000)).any())


INPUTS = "inputs.json"
"""The extra file in a .pt2 archive that describes its inputs."""


def check_export_path(path: Path) -> None:
    check_output_path(path, "policy", [".pt2", ".onnx"])
    if path.suffix.lower() == ".onnx" and not find_spec("onnxscript"):
        raise InputError('ONNX needs an extra. In rltrack\'s folder, run: pip install ".[onnx]"')


def export_policy(policy: Standalone, path: Path) -> None:
    with _quietly():
        program = _trace(policy)
        with drafting(path) as draft:
            if draft.suffix == ".onnx":
                _save_onnx(program, policy, draft)
            else:
                described = json.dumps(describe_inputs(policy))
                with draft.open("wb") as file:  # on Windows, torch takes only paths in ASCII
                    torch.export.save(program, file, extra_files={INPUTS: described})


def describe_inputs(policy: Standalone) -> list[dict[str, Any]]:
    """In order. Each has one more axis in front, for the batch."""
    return [
        {"name": one.name, "shape": list(one.shape), "dtype": one.dtype.__name__}
        for one in policy.inputs
    ]


def _trace(policy: Standalone) -> ExportedProgram:
    examples = policy.examples(2)  # with one row, torch would fix the batch size at 1
    shapes = ({0: Dim("batch", min=1)},) * len(examples)
    draws = policy.agent.random.generator.bit_generator.state
    try:
        whole = torch.export.export(policy, examples, dynamic_shapes=(shapes,))
        program = torch.export.export(_without_unused(whole), examples, dynamic_shapes=shapes)
    except Exception as error:
        raise InputError(
            "The agent cannot be exported. Its `act` must not branch on tensor values, and must "
            f"use obs.shape[0], not len(obs). {describe(error):.300}"
        ) from error
    exported, batches = program.module(), map(policy.examples, (1, 7))
    is_alike = all(_are_close(exported(*one), policy(*one)) for one in batches)
    if not is_alike or policy.agent.random.generator.bit_generator.state != draws:
        raise InputError("The agent cannot be exported: its `act` is random, or keeps state.")
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # the file is handed on, and this holds local paths
    return program


def _are_close(first: Any, second: Any) -> bool:
    pairs = zip(first, second, strict=True) if isinstance(first, tuple) else [(first, second)]
    return all(torch.allclose(*pair, atol=1e-5) for pair in pairs)


def _without_unused(program: ExportedProgram) -> torch.nn.Module:
    """Critics, targets and the optimizers' state are most of an agent, and acting needs none."""
    whole = program.module(check_guards=False)
    whole.graph.eliminate_dead_code()
    return torch.fx.GraphModule(whole, whole.graph)


def _save_onnx(program: ExportedProgram, policy: Standalone, path: Path) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # in case the converter loads the runtime
    try:
        converted = torch.onnx.export(
            program,
            input_names=[one.name for one in policy.inputs],
            output_names=["action", "next_memory"]
            if policy.agent.memory_per_stream
            else ["action"],
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = describe(error.__cause__ or error)
        raise InputError(f"ONNX cannot express this agent. Try .pt2. {cause:.300}") from error
    assert converted
    converted.rename_axes({converted.model.graph.inputs[0].shape[0]: "batch"})  # type: ignore
    converted.save(path, external_data=False)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn of their own internals, and of libraries that a policy does not use."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
