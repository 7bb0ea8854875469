"""Writes tests/compatibility/interface.txt: what programs may rely on, one promise a line.

What may be added without harm, such as an optional parameter, has a line of its own. So a change
that could break a program always takes a line away.
"""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import chdir
from dataclasses import fields
from inspect import Parameter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from click.testing import CliRunner
from options_page import choices
from python_reference import RETURNED_BY, TYPES, Entry, entries, hook_entries

import rltrack
from rltrack import Options
from rltrack.cli.main import main
from rltrack.config.presets import Preset
from rltrack.config.schema import RunConfig
from rltrack.config.slurm_schema import SlurmConfig
from rltrack.config.tune_schema import TuneConfig
from rltrack.core.references import load_reference
from rltrack.core.registry import load_component, registry

SNAPSHOT = Path(__file__).parents[1] / "tests/compatibility/interface.txt"

# Members that the reference describes in prose, and the class that has them.
_OF_RESULTS = "name folder status score run_id logged_model_uri episodes metrics plot video"
_NESTED = {
    "StudyResult": ("rltrack:StudyResult", _OF_RESULTS),
    "SweepResult": ("rltrack:SweepResult", _OF_RESULTS),
    "Agent.clock": ("rltrack.core.agent:Clock", "steps episodes progress"),
    "Agent.random": ("rltrack.core.agent:Random", "normal uniform categorical"),
    "Buffer.env": ("rltrack.core.buffer:EnvAccess", "method shape_rewards"),
    "Task.parts[]": ("rltrack.core.task:Part", "start stop shape is_image"),
    "doctor()[]": ("rltrack.diagnostics:Finding", "name status message"),
}
# The methods of built-in agents that docs/how-to/plugins.md offers for overriding.
_OVERRIDABLE = (
    "td_target",
    "td_loss",
    "critic_loss",
    "actor_loss",
    "policy_loss",
    "value_target",
    "value_loss",
)
_KEYED_BY_DATA = (".params", ".failures")

TINY = (
    "dqn CartPole-v1 --steps 40 --seeds 0-1 --engine eager --set loggers=[] --set eval.episodes=1 "
    "--set eval.test_episodes=2 --set video.episodes=0 --set stop.window=1 --set stop.threshold=1"
)
SESSION = [
    f"train {TINY} --name run",
    f"tune {TINY} --name study --trials 1 --workers 1 --set tune.objective=[final,seconds] "
    "--set tune.confirm.n_seeds=1 --set tune.confirm.n_test_seeds=2",
    "resume run",
    "runs",
    "watch run",
    "watch study",
    "stop run",
    "sync",
    "eval run",
    "plot run -o curve.svg",
    "import home/runs/run --name old",
    "compare run study",
    f"train {TINY.replace('CartPole', 'Acrobot')} --name elsewhere",
    "compare run elsewhere",
    "export run -o policy.pt2",
    "plugins list",
    "plugins show dqn",
    "plugins new noise mine",
    "plugins check console",
]


def render(title: str) -> list[str]:
    return sorted(set(SECTIONS[title]()))


def stored(title: str) -> list[str]:
    section = SNAPSHOT.read_text(encoding="utf-8").partition(f"# {title}\n")[2]
    return section.partition("\n\n")[0].splitlines()


def python_names() -> Iterator[str]:
    """What the Python reference shows. A name that it describes but the code lacks is left out."""
    yield from (f"rltrack.{name}" for name in ("__version__", "hookimpl", *TYPES))
    for entry in entries():
        function = RETURNED_BY.get(entry.name)
        path = f"rltrack.{function}()" if function else f"rltrack.{entry.name}"
        yield path
        yield from _calls(path, entry)
        if inspect.isclass(entry.target):
            yield from _class(path, entry)
    for path, (reference, names) in _NESTED.items():
        yield from _members(f"rltrack.{path}", load_reference(reference), names.split())
    yield from (
        f"rltrack.ReplayBuffer.Config.{name}" for name in rltrack.ReplayBuffer.Config.model_fields
    )
    for one in registry().entries:
        if one.is_built_in and one.kind == "agent":
            agent = rltrack.component("agent", one.name)
            yield from _members(f"rltrack.component({one.name})", agent, _OVERRIDABLE)


def _class(path: str, entry: Entry) -> Iterator[str]:
    kind = entry.target
    for base in kind.__mro__[1:]:
        if base in entry.bases or base.__name__ in ("Module", "ValueError", "RuntimeError"):
            yield f"{path} subclasses {base.__name__}"
    if inspect.isabstract(kind):
        yield f"{path} requires {', '.join(sorted(kind.__abstractmethods__))}"
    yield from _members(path, kind, [*entry.described("Attributes"), *entry.options])
    for method in entry.methods:
        yield from _calls(f"{path}.{method.name}", method)


def _members(path: str, kind: type, names: Iterable[str]) -> Iterator[str]:
    present = set(dir(kind))
    for owner in kind.__mro__:
        if owner.__module__.startswith("rltrack."):
            present |= {*inspect.get_annotations(owner), *_assigned_in(owner)}
    for name in present.intersection(names):
        if inspect.isfunction(member := getattr(kind, name, None)):
            yield from _calls(f"{path}.{name}", Entry(name, member))
        else:
            yield f"{path}.{name}"


def _assigned_in(kind: type) -> list[str]:
    return [
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind))))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    ]


def _calls(path: str, entry: Entry) -> Iterator[str]:
    """The least call, then each optional parameter, with an underscore for each one before it."""
    if entry.parameters is None:
        return
    required = []
    for position, parameter in enumerate(entry.parameters):
        text = str(parameter)
        is_keyword = parameter.kind == Parameter.KEYWORD_ONLY
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            yield f"{path}(..., {text})"
        elif parameter.default is Parameter.empty:
            required.append(f"{text}=" if is_keyword else text)
        else:
            yield f"{path}({'..., ' if is_keyword else '_, ' * position}{text})"
    yield f"{path}({', '.join(required)})"


def hook_names() -> Iterator[str]:
    for hook in hook_entries():
        yield from _calls(hook.name, hook)


def command_line(command: click.Command, path: str) -> Iterator[str]:
    yield " ".join([path, *(_usage(param) for param in command.params if param.required)])
    for param in command.params:
        if isinstance(param, click.Option):
            for flag in [*param.opts, *param.secondary_opts]:
                yield f"{path} {flag}{' VALUE' * (not param.is_flag)}{'...' * param.multiple}"
                yield from (f"{path} {flag} {word}" for word in getattr(param.type, "choices", ()))
        elif not param.required:
            yield f"{path} [{_usage(param)}]"
        else:
            yield from (f"{path} {word}" for word in getattr(param.type, "choices", ()))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_line(subcommand, f"{path} {name}")


def _usage(param: click.Parameter) -> str:
    is_option = isinstance(param, click.Option)
    return param.opts[-1] if is_option else str(param.name).upper() + "..." * (param.nargs < 0)


def config_keys() -> Iterator[str]:
    yield "name"
    yield from _keys(RunConfig, "")
    yield from _keys(TuneConfig, "tune.")
    yield from _keys(SlurmConfig, "slurm.")
    for extension in registry().extensions:
        if extension.is_built_in and extension.kind != "command":
            yield f"tune.{extension.kind}: {extension.name}"
    yield from (f"presets[].{field.name}" for field in fields(Preset))
    for entry in registry().entries:
        if entry.package == "rltrack":
            path = f"{entry.kind}[{entry.name}]"
            yield path
            yield from _keys(load_component(entry.kind, entry.name).Config, f"{path}.")


def _keys(options: type[Options], prefix: str) -> Iterator[str]:
    for name, field in options.model_fields.items():
        if inspect.isclass(field.annotation) and issubclass(field.annotation, Options):
            yield from _keys(field.annotation, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}"
            yield from (f"{prefix}{name}: {word}" for word in choices(field.annotation))


def json_keys() -> list[str]:
    """Found by running the commands."""
    runner = CliRunner(env={"RLTRACK_HOME": "home", "MLFLOW_TRACKING_URI": None})
    keys = []
    with TemporaryDirectory() as folder, chdir(folder):
        for line in SESSION:
            words = line.split()
            result = runner.invoke(main, [*words, "--json"], catch_exceptions=False)
            if result.exit_code:
                raise RuntimeError(f"rltrack {line} failed: {result.output}")
            command = " ".join(words[:2]) if words[0] == "plugins" else words[0]
            keys += _paths(json.loads(result.stdout), f"{command}: ")
    return keys


def _paths(data: Any, path: str) -> Iterator[str]:
    if isinstance(data, list):
        for item in data:
            yield from _paths(item, f"{path}[]")
    elif isinstance(data, dict) and not path.endswith(_KEYED_BY_DATA):
        for key, value in data.items():
            yield f"{path}.{key}"
            yield from _paths(value, f"{path}.{key}")


SECTIONS = {
    "Python": python_names,
    "Hooks": hook_names,
    "Commands": lambda: command_line(main, "rltrack"),
    "Config keys": config_keys,
    "JSON keys": json_keys,
}

if __name__ == "__main__":
    heading = "# Written by scripts/public_interface.py. See docs/reference/compatibility.md."
    sections = ["\n".join([f"# {title}", *render(title)]) for title in SECTIONS]
    SNAPSHOT.write_text("\n\n".join([heading, *sections]) + "\n", encoding="utf-8")
