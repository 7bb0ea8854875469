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

import torch
from torch.export import Dim, ExportedProgram

from rltrack.errors import InputError, describe
from rltrack.media.files import check_output_path, drafting
from rltrack.policies.standalone import Standalone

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
                torch.export.save(program, draft, extra_files={INPUTS: described})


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
