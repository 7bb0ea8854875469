"""Which checks a component gets, and running them."""

import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, TypeAlias

import torch

from rltrack.config.ranges import parse_range
from rltrack.config.settings import Setting, from_values, merge
from rltrack.config.validation import validate
from rltrack.core.options import Options, option
from rltrack.core.registry import find_component
from rltrack.core.task import ActionKind
from rltrack.engines.devices import process_set_up
from rltrack.errors import InputError, describe, suggest
from rltrack.nn import NetworkConfig
from rltrack.testing import components, loggers, repeatability, shapes
from rltrack.testing.components import check_learning
from rltrack.testing.subject import DefectError, Subject, require

Check: TypeAlias = Callable[[Subject], None]

_OPTIMIZER_CONSTANTS = ("alpha", "betas", "eps", "momentum")  # names that many papers use too

_SHAPES = {
    "agent": shapes.check_agent_shapes,
    "buffer": shapes.check_buffer_shapes,
    "noise": shapes.check_noise_shapes,
    "callback": components.check_callback_shapes,
    "encoder": components.check_encoder_shapes,
}
_OF_NETWORKS = {"engines": repeatability.check_engines, "device": components.check_device}
_OTHER_SETTINGS = {"callback": ("env",), "encoder": ("env", "steps")}
_PREREQUISITES = ("shapes", "delivery")  # later checks would only repeat their failure


class _Budget(Options):
    steps: int = option(20_000, "The most steps that learning may take", gt=0)


@dataclass(frozen=True)
class CheckResult:
    check: str
    status: Literal["passed", "failed", "skipped"]
    message: str = ""
    error: Exception | None = None


def check(component: str | type, *, only: str | Collection[str] = (), **config: Any) -> None:
    """Run the checks of `rltrack plugins check`, and raise `AssertionError` if one fails.

    Args:
        component: A class, a registered name, or a reference such as "./my_agent.py:TinyQ".
        only: The names of the checks to run. The default is all of them.
        **config: The component's options, as in `agent={"lr": 0.01}`, and `steps`, the most that
            learning may take. A callback or an encoder that needs its own env takes `env`.

    Example:
        def test_my_agent():
            rltrack.testing.check("dqn", only=["shapes", "checkpoint"], agent={"lr": 0.01})
    """
    __tracebackhide__ = True  # pytest then points at the caller
    name = component if isinstance(component, str) else _reference_to(component)
    chosen = [only] if isinstance(only, str) else only
    outcomes = run_checks(name, chosen, from_values(config, "", "keyword"))
    if failed := [outcome for outcome in outcomes if outcome.status == "failed"]:
        report = "".join(f"\n  {outcome.check}: {outcome.message}" for outcome in failed)
        raise AssertionError(f"{name} failed:{report}") from failed[0].error


def run_checks(name: str, only: Collection[str], settings: Sequence[Setting]) -> list[CheckResult]:
    """Run the checks. A bad request raises InputError, and a bad component gets a failed result."""
    kind, component = find_component(name)
    given = merge(settings)
    options = given.pop(kind, {})
    others = _OTHER_SETTINGS.get(kind, ("steps",))
    if stray := next((one for one in settings if one.path[0] not in (kind, *others)), None):
        known = f"{', '.join(others)} and {kind}.OPTION"
        raise stray.error(f"The checks take only {known}, not {stray.key}.")
    env = given.pop("env", None)
    validate(component.Config, options, settings, (kind,))
    steps = validate(_Budget, given, settings).steps

    with TemporaryDirectory(prefix="rltrack-check-", ignore_cleanup_errors=True) as scratch:
        subject = Subject(kind, name, component, options, steps, Path(scratch), env)
        with process_set_up(torch.device("cpu")):
            return list(_outcomes(subject, _choose(_checks_for(subject), only)))


def _checks_for(subject: Subject) -> dict[str, Check]:
    if subject.kind == "logger":
        return {"delivery": loggers.check_delivery, "restart": loggers.check_restart}
    learns = subject.kind != "callback" and not getattr(subject.component, "is_baseline", False)
    in_a_run = {
        "shapes": _SHAPES[subject.kind],
        "seeding": repeatability.check_seeding,
        "checkpoint": repeatability.check_checkpoint,
        **(_OF_NETWORKS if subject.kind in ("agent", "encoder") else {}),
        **({"learning": check_learning} if learns else {}),
    }
    each = {name: partial(_for_each_action_kind, one) for name, one in in_a_run.items()}
    return {"options": _check_options, **each}


def _choose(checks: dict[str, Check], only: Collection[str]) -> dict[str, Check]:
    for name in only:
        if name not in checks:
            raise InputError(f"There is no check {name!r} for it. {suggest(name, checks)}")
    return {name: one for name, one in checks.items() if name in only or not only}


def _outcomes(subject: Subject, checks: dict[str, Check]) -> Iterator[CheckResult]:
    obstacle = None
    for name, one in checks.items():
        if obstacle:
            yield CheckResult(name, "skipped", f"It must first pass {obstacle}.")
        elif name == "engines" and not subject.component.traceable:
            yield CheckResult(name, "skipped", "It is not traceable.")
        elif name == "learning" and subject.env:
            yield CheckResult(name, "skipped", "Only the check's own env has a known best return.")
        else:
            try:
                one(subject)
            except Exception as error:
                obstacle = name if name in _PREREQUISITES else None
                yield CheckResult(name, "failed", _explain(error, subject), error)
            else:
                yield CheckResult(name, "passed")


def _for_each_action_kind(one: Callable[[Subject, ActionKind], None], subject: Subject) -> None:
    kinds = subject.action_kinds
    require(
        kinds and set(kinds) <= {"discrete", "continuous"},
        f"Its `actions` should be a tuple of 'discrete' and 'continuous', not {kinds!r}.",
    )
    for actions in kinds:
        try:
            one(subject, actions)
        except Exception as error:
            if len(kinds) > 1:
                error.add_note(f"This was with {actions} actions.")
            raise


def _check_options(subject: Subject) -> None:
    """Each option accepts the whole of its own search range, and means one thing."""
    config = subject.component.Config
    for name in _OPTIMIZER_CONSTANTS if issubclass(config, NetworkConfig) else ():
        meaning = NetworkConfig.model_fields[name].description
        require(
            config.model_fields[name].description == meaning,
            f"rltrack.nn.Optimizer reads `{name}` as: {meaning}. Give your own option another "
            "name, or keep this help if only the default is new.",
        )
    for name, text in config.search_ranges().items():
        try:
            for value in parse_range(text).examples():
                validate(config, subject.options | {name: value}, [], (subject.kind,))
        except InputError as error:
            raise DefectError(f"The search range of {name} cannot be used: {error}") from error


def _explain(error: Exception, subject: Subject) -> str:
    notes = getattr(error, "__notes__", [])
    if isinstance(error, DefectError | InputError):
        return " ".join([str(error), *notes])
    frames = traceback.extract_tb(error.__traceback__)
    own_file = getattr(sys.modules.get(subject.component.__module__), "__file__", None)
    place = ([frame for frame in frames if frame.filename == own_file] or frames)[-1]
    where = f"in {place.name}, {place.filename}, line {place.lineno}"
    return " ".join([f"{describe(error)} ({where}).", *notes])


def _reference_to(component: type) -> str:
    """Runs name their components, so that another process can find them."""
    name = getattr(component, "__name__", "")
    if getattr(sys.modules.get(component.__module__), name, None) is not component:
        raise InputError(f"Give a class that is defined at the top of a module, not {component!r}.")
    return f"{component.__module__}:{name}"
