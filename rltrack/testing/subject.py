"""The component that is being checked, and real runs with it in them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any
from unittest.mock import patch

from rltrack.config.resolve import resolve
from rltrack.config.schema import RunConfig
from rltrack.config.settings import from_values
from rltrack.core.registry import ComponentKind
from rltrack.core.task import ActionKind
from rltrack.nn.encoders import Encoder
from rltrack.replay.buffer import ReplayBuffer
from rltrack.testing.envs import Wander, WithGoals
from rltrack.training.assembly import Training
from rltrack.training.job import TrainingJob
from rltrack.training.member import Member

_BRIEF_STEPS = 48
_HALFWAY = 28  # after the first updates, and in the middle of a rollout
_QUIET = {"loggers": [], "device": "cpu", "engine": "eager", "checkpoint.every": 0}
_BRIEF_REPLAY = {
    "learning_starts": 16,
    "batch_size": 8,
    "train_freq": 2,
    "train_freq_unit": "steps",
    "gradient_steps": 1,
}
_BRIEF_ROLLOUT = {"n_steps": 4, "batch_size": 8, "n_epochs": 2}
_SMALL_RING = 20  # so that a brief run goes round it


class DefectError(Exception):
    """What is wrong with a component, in words that its author can act on."""


def require(condition: object, defect: str) -> None:
    if not condition:
        raise DefectError(defect)


@dataclass(frozen=True)
class Subject:
    kind: ComponentKind
    name: str
    component: Any
    options: dict[str, Any]
    """Those that its author chose for the checks."""
    learning_steps: int
    scratch: Path
    env: dict[str, Any] | None = None
    """One that the author of a callback or an encoder chose in place of the tiny ones."""
    gets_rollouts: bool = False
    """Whether a component that fits any agent is given an on-policy one."""

    @property
    def action_kinds(self) -> tuple[ActionKind, ...]:
        if self.env:  # it has its own kind, and a2c takes either
            return ("discrete",)
        return getattr(self.component, "actions", ("discrete", "continuous"))

    @property
    def is_on_policy(self) -> bool:
        if self.kind == "agent":
            return self.component.is_on_policy()
        if self.kind == "buffer":
            return self.component.on_policy
        return self.gets_rollouts or bool(self.env)

    @property
    def settings(self) -> dict[str, Any]:
        """What puts the component into a config, with its author's options."""
        choice = {"name": self.name, **self.options}
        if self.kind == "callback":
            return {"callbacks": [choice]}
        return {"agent.encoder" if self.kind == "encoder" else self.kind: choice}

    def within(self, member: Member) -> Any:
        """Return `member`'s instance of the component."""
        if self.kind == "callback":
            return member.callbacks[0]
        if self.kind == "encoder":
            return next(one for one in member.agent.modules() if isinstance(one, Encoder))
        return getattr(member, self.kind)

    def config(self, env: type, actions: ActionKind, *layers: dict[str, Any]) -> RunConfig:
        """A run on `env`, with a standard agent unless one of `layers` names another."""
        partner = "a2c" if self.is_on_policy else "dqn" if actions == "discrete" else "ddpg"
        needs_goals = "compute_reward" in getattr(self.component, "env_methods", ())
        tiny = {
            "id": f"{env.__module__}:{env.__name__}",
            "kwargs.continuous": actions == "continuous",
            "wrappers": [f"{WithGoals.__module__}:{WithGoals.__name__}"] if needs_goals else [],
        }
        parts = {"env": self.env or tiny, "agent": partner}
        merged: list[dict[str, Any]] = [_QUIET, parts, *layers]
        return resolve([setting for layer in merged for setting in from_values(layer, "")])

    def brief_config(
        self, actions: ActionKind, seeds: Sequence[int] = (0,), engine: str = "eager"
    ) -> RunConfig:
        """A run of a few steps that still makes updates, whatever schedule the author chose."""
        ring = {"buffer.capacity": _SMALL_RING} if issubclass(self.component, ReplayBuffer) else {}
        brief = {
            "agent": _BRIEF_ROLLOUT if self.is_on_policy else _BRIEF_REPLAY,
            "env.n_envs": 2,
            "eval": {"every": _HALFWAY, "episodes": 1},
            "steps": _BRIEF_STEPS,
            "seeds": list(seeds),
            "engine": engine,
        }
        return self.config(Wander, actions, ring, self.settings, brief)

    def new_folder(self) -> Path:
        return Path(mkdtemp(dir=self.scratch))

    @contextmanager
    def run(self, config: RunConfig, folder: Path | None = None) -> Iterator[Training]:
        """A run that has yet to be trained. It resumes from `folder`, if that has a checkpoint."""
        job = TrainingJob(
            config=config,
            folder=folder or self.new_folder(),
            title="check",
            kind="group",
            total_steps=config.steps,
            tags={},
            keeps_state=False,  # so that its only checkpoint is one that a check makes
            is_standalone=False,
        )
        with ExitStack() as cleanup:
            if not self.env:  # a tiny env has none of the methods that a callback may call
                unanswered = [None] * config.env.n_envs
                cleanup.enter_context(patch.object(Member, "call_envs", return_value=unanswered))
            yield Training(job, job.open_writers(), cleanup)


def train(run: Training, until: Callable[[], object] = lambda: False) -> None:
    run.trainer.train(until)
    for member in run.members:
        require(not member.failure, str(member.failure))


def train_halfway(run: Training) -> None:
    """Pause a brief run at its evaluation. `train` continues it from there."""
    train(run, lambda: run.group.step >= _HALFWAY)
