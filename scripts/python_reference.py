"""Writes docs/reference/python.md from the docstrings. What is on that page is public."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, reduce
from inspect import Parameter
from pathlib import Path
from typing import Any, get_type_hints

import rltrack
from rltrack.core import hooks
from rltrack.tracking.track import TrackedEnv

PAGE = Path(__file__).parents[1] / "docs/reference/python.md"

# Each item is a function, or a class and then its public methods. A class's public attributes are
# those that its docstring lists.
RUNNING = {
    "Train and tune": "train; resume; tune; ablate; sweep; watch; stop",
    "Read results": """
        get; runs; RunResult episodes metrics plot video; StudyResult; SweepResult;
        plot; Plot; compare; Report html; diff""",
    "Use a policy": "evaluate; Evaluation figure; load; LoadedPolicy __call__ reset export; record",
    "Track your own code": "track; TrackedEnv log_metrics log_checkpoint share close",
    "Manage runs": "tag; note; rename; rm; restore; gc; pack; import_; sync; doctor",
    "Errors": "InputError; RunFailedError",
}
EXTENDING = {
    "Write an agent": """
        Agent act update explore prepare delayed_update act_with_memory accepts_noise
        imitation_loss;
        Task split random_actions; Batch demos; Update; component; saves; testing.check""",
    "Declare options": """
        option; Options unsearched_options; OffPolicyConfig; OnPolicyConfig rows_in_sequence;
        nn.NetworkConfig; nn.ArchitectureConfig""",
    "Build networks": """
        nn.Network forward; nn.Optimizer minimize; nn.Target follow; nn.Every forward;
        nn.StochasticActor forward; nn.Categorical sample mode log_prob entropy;
        nn.Gaussian sample mode log_prob entropy; nn.Recurrent forward unroll;
        nn.Encoder forward; nn.Flat; nn.CNN; nn.Dropout;
        nn.linear; nn.pick; nn.masked; nn.huber; nn.advantages""",
    "Write a buffer or a noise": """
        ReplayBuffer choose stored;
        Buffer add take_due_updates sample reprioritize rollout annotate cut_episodes; Rows;
        Noise apply reset end_episode metrics""",
    "Write a callback": """
        Callback on_start on_episode on_evaluation on_interval on_end transitions batch;
        Run log log_image log_histogram log_artifact call_envs stop; Episode""",
    "Write a logger": """
        Logger start metrics retract tags message artifact finish destination; RunInfo; Point;
        MediaLogger picture histogram retract_media; Picture; Histogram; printable""",
    "Write an objective": "SeedResult last; Objective",
}
TYPES = {
    "Arrays": "A dict of NumPy arrays, with a row for each stream or transition",
    "nn.Sizes": "For an option: a tuple of layer sizes",
    "nn.Activation": "For an option: the name of an activation function",
    "nn.Initialization": "For an option: the name of a weight initialization",
}
# Classes that users get from a function and never import, with that function.
RETURNED_BY = {
    "Plot": "plot",
    "Report": "compare",
    "Evaluation": "evaluate",
    "LoadedPolicy": "load",
    "TrackedEnv": "track",
}
# Users are given these, so their constructors are private.
_GIVEN = {*RETURNED_BY, "RunResult", "StudyResult", "SweepResult", "RunInfo", "Run"}
_PRIVATE_PARAMETERS = {"self", "stacked_frames", "image_parts", "part_shapes"}

IMPORTS = """\
import gymnasium
import numpy as np
import torch

import rltrack
from rltrack import nn
"""

INTRODUCTION = f"""\
# Python reference

<!-- Written by scripts/python_reference.py. Change the docstrings, then run that. -->

Every public name in `rltrack`, `rltrack.nn` and `rltrack.testing`. `help(rltrack.train)` shows the
same text. Anything that is not on this page is [private](compatibility.md).

The examples follow on from each other, after these imports:

```python
{IMPORTS}```
"""

HOOKS = """\
A package names a module in the entry-point group `rltrack`, and marks that module's hooks with
`rltrack.hookimpl`. A hook can return a class or a function itself, or a "module:name" string that
is imported on first use.

```python
@rltrack.hookimpl
def rltrack_agents():
    return {"tinyq": "my_package.agent:TinyQ"}
```
"""


@dataclass(frozen=True)
class Entry:
    """A public function, class or method."""

    name: str
    target: Any
    methods: tuple["Entry", ...] = ()

    @property
    def _sections(self) -> dict[str, str]:
        docstring = inspect.cleandoc(self.target.__doc__ or "")
        text, *rest = re.split(r"^(Args|Attributes|Example):\n", docstring, flags=re.MULTILINE)
        bodies = (textwrap.dedent(body).strip() for body in rest[1::2])
        return {"Text": text.strip(), **dict(zip(rest[::2], bodies, strict=True))}

    @property
    def text(self) -> str:
        return self._sections["Text"]

    @property
    def example(self) -> str:
        return self._sections.get("Example", "")

    def described(self, section: str) -> dict[str, str]:
        """The names under `Args` or `Attributes`, with their descriptions."""
        lines = re.sub(r"\n +", " ", self._sections.get(section, "")).splitlines()
        return {name: meaning for name, _, meaning in (line.partition(": ") for line in lines)}

    @property
    def options(self) -> dict[str, Any]:
        """The fields that a subclass of `Options` adds to its public bases."""
        if not (inspect.isclass(self.target) and issubclass(self.target, rltrack.Options)):
            return {}
        inherited = {name for base in self.bases for name in base.model_fields}
        return {k: field for k, field in self.target.model_fields.items() if k not in inherited}

    @property
    def bases(self) -> list[Any]:
        """Its public base classes."""
        public = {entry.target for entry in entries()}
        return [base for base in getattr(self.target, "__mro__", ())[1:] if base in public]

    @property
    def parameters(self) -> list[Parameter] | None:
        """None if users do not call it."""
        if inspect.isclass(self.target) and (
            self.name in _GIVEN or issubclass(self.target, rltrack.Options | Exception)
        ):
            return None
        every = inspect.signature(self.target).parameters.values()
        public = (one for one in every if one.name not in _PRIVATE_PARAMETERS)
        return [one.replace(annotation=Parameter.empty) for one in public]


@cache
def find(name: str) -> Any:
    if name == "TrackedEnv":  # `track` returns the type that it was given
        return TrackedEnv
    if name in RETURNED_BY:
        return get_type_hints(find(RETURNED_BY[name]))["return"]
    return reduce(getattr, name.split("."), rltrack)


def entries(sections: dict[str, str] = RUNNING | EXTENDING) -> Iterator[Entry]:
    for line in ";".join(sections.values()).split(";"):
        name, *methods = line.split()
        target = find(name)
        yield Entry(name, target, tuple(Entry(one, getattr(target, one)) for one in methods))


def hook_entries() -> list[Entry]:
    return [Entry(name, hook) for name, hook in vars(hooks).items() if name.startswith("rltrack_")]


def render() -> str:
    sections = RUNNING | EXTENDING
    index = {
        title: ", ".join(
            _link(one) for one in entries({title: names}) if one.name not in RETURNED_BY
        )
        for title, names in sections.items()
    }
    parts = [INTRODUCTION, _table("To", "Use", index)]
    for title, names in sections.items():
        parts.append(f"## {title}\n")
        for entry in entries({title: names}):
            parts += [f"### {entry.name}\n", *_describe(entry)]
            for method in entry.methods:
                parts += [f"#### {entry.name}.`{method.name}`\n", *_describe(method)]
    returns = {f"`{hook.name}`": " ".join(hook.text.split()) for hook in hook_entries()}
    parts += ["## Register a plugin\n", HOOKS, _table("Hook", "Returns", returns)]
    parts += ["## Types\n", _table("Type", "Meaning", {f"`{k}`": v for k, v in TYPES.items()})]
    return "\n".join(parts)


def _describe(entry: Entry) -> Iterator[str]:
    if entry.parameters is not None:
        signature = re.sub(r"<factory>", "{}", str(inspect.Signature(entry.parameters)))
        yield f"`{entry.name}{signature}`\n"
    yield f"{entry.text}\n"
    if entry.example:
        yield f"```python\n{entry.example}\n```\n"
    options = {name: field.description for name, field in entry.options.items()}
    for heading, rows in [
        ("Parameter", entry.described("Args")),
        ("Attribute", entry.described("Attributes")),
        ("Option", options),
    ]:
        if rows:
            yield _table(heading, "Meaning", {f"`{name}`": text for name, text in rows.items()})


def _link(entry: Entry) -> str:
    return f"[`{entry.name}`](#{entry.name.lower().replace('.', '')})"


def _table(left: str, right: str, rows: dict[str, str]) -> str:
    lines = [(left, right), ("---", "---"), *rows.items()]
    return "".join(f"| {name} | {text} |\n" for name, text in lines)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
