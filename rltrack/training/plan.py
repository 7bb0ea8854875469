"""A config, checked against its env and its machine before anything is created."""

import logging
import math
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cached_property
from inspect import signature
from typing import Any
from zlib import crc32

import torch

from rltrack.config.env_names import short_name
from rltrack.config.schema import EnvConfig, RunConfig
from rltrack.config.source_files import checksums
from rltrack.core.agent import Agent
from rltrack.core.buffer import Buffer
from rltrack.core.callback import Callback
from rltrack.core.noise import Noise
from rltrack.core.options import OnPolicyConfig
from rltrack.core.registry import ComponentKind, load_component, registry
from rltrack.core.task import Task
from rltrack.engines.devices import choose_device, process_set_up
from rltrack.envs.adapters.base import EnvAdapter
from rltrack.envs.carryover import note_first_check
from rltrack.envs.factory import make_adapter, reporting_env_errors
from rltrack.envs.spaces import space_to_data
from rltrack.envs.watchdog import watched
from rltrack.errors import InputError
from rltrack.nn.encoders import CNN, Encoder, Flat, new_encoder
from rltrack.replay.buffer import ReplayBuffer
from rltrack.seeding import Purpose, generator
from rltrack.tracking.artifacts import switches
from rltrack.training.memory import Load, check_memory, needs_of_a_seed

MOST_COMBINATIONS = 1024


_log = logging.getLogger("rltrack")

# Tracing and checking take about as long as this many eager updates of a small network.
_UPDATES_THAT_REPAY_COMPILING = 1000


class Plan:
    """Raises InputError if the parts of `config` cannot work together."""

    agent: type[Agent]
    buffer: type[Buffer]
    noise: type[Noise]

    def __init__(self, config: RunConfig, device: str | None = None) -> None:
        switches()  # refuses a misspelt one, which would else be noticed only at the end
        self.config = config
        self.device = choose_device(device or config.device)
        self.agent, self.agent_options = config.agent.load("agent")
        self.buffer, self.buffer_options = config.buffer.load("buffer")
        self.noise, self.noise_options = config.noise.load("noise")
        encoder = config.agent.chosen_encoder()
        self.encoder: type[Encoder] | None = encoder.load("encoder")[0] if encoder else None
        self.callbacks = [callback.load("callback") for callback in config.callbacks]
        self.env_name = short_name(config.env.id)
        with watched(config.env, _log.warning), closing(make_adapter(config.env)) as adapter:
            with reporting_env_errors(config.env, "failed as it began"):
                adapter.check()
            note_first_check(adapter)
            self.is_vector = adapter.ended is not None
            self.n_agents = 1 if self.is_vector else adapter.n_streams
            self.task = task_of(adapter, config, self.agent, self.noise)
            self.ignored = what_is_ignored(adapter, config, self.task, self.buffer)
            self.actions, self.obs_dtype = adapter.actions, adapter.observations.dtype
            self._shapes = adapter.observations.shape, adapter.actions.kind, adapter.actions.size
            lacking = [name for name in self.buffer.env_methods if not adapter.method(name)]
            self.spaces = {
                "observation": space_to_data(adapter.observations.space),
                "action": space_to_data(adapter.actions.space),
                "mask_part": adapter.masks.part,
            }
            own = config.stop.threshold
            self.threshold = adapter.threshold if own is None else own
        if config.env.normalize_obs == "auto":
            env = config.env.model_copy(update={"normalize_obs": self._may_standardize()})
            self.config = config = config.model_copy(update={"env": env})
        self._check_variant("eval.env_kwargs", config.eval_env)
        if changes := config.eval.test_env_kwargs:
            self._check_variant("eval.test_env_kwargs", config.eval_env.with_kwargs(changes))
        self._check_actions()
        self._check_mix()
        self.needs = needs_of_a_seed(self)
        check_memory(self.needs, self.device, Load(len(config.seeds)))
        self._check_encoder()
        if config.demos:
            self._check_demos()
        self.buffer.check(self.buffer_options, self.agent_options, self.task)
        if lacking:
            raise InputError(
                f"The buffer {self._name('buffer')} needs the method {lacking[0]}, which "
                f"{self.env_name} does not have."
            )
        if config.env.normalize_obs and self.task.obs_is_image:
            raise InputError(
                f"{self.env_name} shows images, which stay bytes until the network scales them. "
                "Set env.normalize_obs=false."
            )
        if config.env.normalize_obs and self.agent.is_baseline:
            raise InputError("A baseline sees the env as it is. Set env.normalize_obs=false.")
        if config.stop.solved and self.threshold is None:
            raise InputError(f"{self.env_name} has no threshold for solved. Set stop.threshold.")

    @cached_property
    def sources(self) -> dict[str, str]:
        """The checksums of the user's own files."""
        return checksums(self.config)

    def engine(self) -> str:
        """`auto` depends on no cache, timer or number of seeds, so that each seed repeats."""
        if self.config.engine != "auto":
            return self.config.engine
        acting = self.config.steps / self.task.n_streams / 10  # a tenth of an update each
        work = self.updates_per_seed() + acting
        repays = self.device.type == "cuda" or work >= _UPDATES_THAT_REPAY_COMPILING
        return "compiled" if repays and not self._untraceable() else "eager"

    def new_agent(self, seed: int) -> Agent:
        """Seeds torch's global generators, from which layers draw their first weights."""
        torch.manual_seed(seed)
        return self.agent(self.agent_options, self.task)

    def new_callbacks(self, seed: int) -> list[Callback]:
        """Each draws by its name, not its place, so that adding one changes no other."""
        callbacks: list[Callback] = []
        for kind, options in self.callbacks:
            repeats = sum(type(earlier) is kind for earlier in callbacks)
            rng = generator(seed, Purpose.CALLBACKS, crc32(kind.__name__.encode()), repeats)
            torch.manual_seed(int(rng.integers(2**63)))
            callbacks.append(kind(options, self.task, rng))
        return callbacks

    @property
    def batch_size(self) -> int:
        return self.agent_options.batch_size or self.agent_options.n_steps * self.task.n_streams

    def updates_per_seed(self) -> float:
        options, steps = self.agent_options, self.config.steps
        if isinstance(options, OnPolicyConfig):
            return steps * options.n_epochs / self.batch_size
        bursts = (steps - options.learning_starts) / options.train_freq
        steps_per_unit = 1 if options.train_freq_unit == "steps" else 200  # a guess
        return max(bursts, 0) * options.gradient_steps / steps_per_unit

    def ticks_between_bursts(self) -> int:
        """Steps of all streams after which its updates fall as before; 1 if episodes decide."""
        options = self.agent_options
        if isinstance(options, OnPolicyConfig):
            return options.n_steps
        if options.train_freq_unit != "steps":
            return 1
        return options.train_freq // math.gcd(options.train_freq, self.task.n_streams)

    def _may_standardize(self) -> bool:
        """An encoder of the user's may read flags or indices from the observation."""
        has_numbers = not all(part.is_image for part in self.task.parts.values())
        return has_numbers and self.encoder in (None, Flat, CNN) and not self.agent.is_baseline

    def _check_variant(self, key: str, env: EnvConfig) -> None:
        if env == self.config.env:
            return
        if env.exclusive:
            raise InputError(
                f"{key} needs a second instance of the env, which env.exclusive forbids. "
                "After training, use `rltrack eval NAME --set env.kwargs.KEY=VALUE`."
            )
        try:
            with closing(make_adapter(env)) as adapter:
                spaces = adapter.observations.shape, adapter.actions.kind, adapter.actions.size
        except InputError as error:
            raise InputError(f"With {key}: {error}") from error.__cause__
        if spaces != self._shapes:
            raise InputError(f"{key} changes the env's observations or its actions.")

    def _check_actions(self) -> None:
        chosen: dict[ComponentKind, type[Agent | Noise]] = {
            "agent": self.agent,
            "noise": self.noise,
        }
        for kind, component in chosen.items():
            if self.task.action_kind not in component.actions:
                fitting = _names(kind, lambda other: self.task.action_kind in other.actions)
                raise InputError(
                    f"The {kind} {self._name(kind)} needs {component.actions[0]} actions, but "
                    f"{self.env_name} has {self.task.action_kind} ones. Use one of: {fitting}."
                )

    def _check_mix(self) -> None:
        agent, on_policy = self._name("agent"), self.agent.is_on_policy()
        if self.buffer.on_policy != on_policy:
            fitting = _names("buffer", lambda other: other.on_policy == on_policy)
            raise InputError(
                f"The agent {agent} is {'on' if on_policy else 'off'}-policy, and cannot learn "
                f"from the buffer {self._name('buffer')}. Use one of: {fitting}."
            )
        if (
            on_policy
            and self.agent_options.rows_in_sequence() > 1
            and not self.buffer.keeps_sequences
        ):
            fitting = _names("buffer", lambda other: other.keeps_sequences)
            raise InputError(
                f"An agent with memory learns from sequences, which the buffer "
                f"{self._name('buffer')} does not keep. Use one of: {fitting}."
            )
        if not self.agent.accepts_noise(self.noise):
            fitting = _names(
                "noise",
                lambda other: (
                    self.agent.accepts_noise(other) and self.task.action_kind in other.actions
                ),
            )
            raise InputError(
                f"The agent {agent} cannot learn from actions that the noise {self._name('noise')} "
                f"has changed. Use one of: {fitting}."
            )
        if self.config.engine == "compiled" and (part := self._untraceable()):
            raise InputError(f"The {part} is not traceable. Use --engine eager or auto.")

    def _check_encoder(self) -> None:
        """Refuse one that does not fit the task. A crash is for the run to report, in full."""
        if not self.encoder:
            return
        try:
            with process_set_up(torch.device("cpu")):
                new_encoder(self.task, self.agent_options)
        except InputError:
            raise
        except Exception:
            return

    def _check_demos(self) -> None:
        agent = f"The agent {self._name('agent')} cannot learn from demonstrations"
        if self.agent.is_baseline:
            raise InputError(f"{agent}: it is a baseline, which learns nothing.")
        if self.agent.is_on_policy():
            if self.agent.imitation_loss is Agent.imitation_loss:
                raise InputError(
                    f"{agent}: it has no replay buffer to draw them from, and no `imitation_loss` "
                    "to clone them with. Use ppo, a2c or an agent with replay."
                )
        elif not issubclass(self.buffer, ReplayBuffer):
            raise InputError(f"{agent}: the buffer {self._name('buffer')} is no ReplayBuffer.")
        elif self.batch_size < 2:
            raise InputError("A batch needs room for demonstrations. Raise agent.batch_size to 2.")
        elif columns := self._columns_from_exploring():
            raise InputError(
                f"{agent}: they lack the {', '.join(columns)} that its `explore` gives."
            )

    def _columns_from_exploring(self) -> list[str]:
        """Beside the action. A crash is for the run to report, in full."""
        task = self.task
        kind = torch.uint8 if task.obs_is_image else torch.float32
        with suppress(Exception), process_set_up(torch.device("cpu")), torch.no_grad():
            if (agent := self.new_agent(0)).memory_per_stream:
                return ["next_memory"]
            chosen = agent.explore(torch.zeros(task.n_streams, *task.obs_shape, dtype=kind))
            return sorted(chosen.keys() - {"action"})
        return []

    def _untraceable(self) -> str | None:
        if not self.agent.traceable:
            return f"agent {self._name('agent')}"
        if self.encoder and not self.encoder.traceable:
            return f"encoder {self.encoder.__name__}"
        return None

    def _name(self, kind: ComponentKind) -> str:
        return short_name(getattr(self.config, kind).name)


def _names(kind: ComponentKind, fits: Callable[[Any], bool]) -> str:
    """The registered components that fit, to suggest."""
    names = []
    for entry in registry().entries:
        with suppress(InputError):
            if entry.kind == kind and fits(load_component(kind, entry.name)):
                names.append(entry.name)
    return ", ".join(names)


def task_of(adapter: EnvAdapter, config: RunConfig, agent: type[Agent], noise: type[Noise]) -> Task:
    actions = adapter.actions
    branches = actions.branches if agent.uses_branches and not noise.changes_actions else ()
    is_combined = actions.branches and not branches and "discrete" in agent.actions
    if is_combined and actions.size > MOST_COMBINATIONS:
        kind = "noise" if agent.uses_branches else "agent"
        raise InputError(
            f"The {kind} {short_name(getattr(config, kind).name)} makes one choice among all the "
            f"combinations of {actions.space}. Those are {actions.size:,}, and at most "
            f"{MOST_COMBINATIONS:,} are supported. Use ppo, or a2c with the noise none."
        )
    return Task(
        obs_shape=adapter.observations.shape,
        action_kind=actions.kind,
        action_size=sum(branches) or actions.size,
        n_streams=adapter.n_streams * config.env.n_envs,
        horizon=config.horizon or config.steps,
        stacked_frames=adapter.stacked_frames,
        image_parts=adapter.observations.image_parts,
        part_shapes=adapter.observations.part_shapes,
        action_branches=branches,
        has_masks=adapter.has_masks and _takes_masks(agent),
        observation_space=adapter.observations.space,
        action_space=actions.space,
    )


def what_is_ignored(
    adapter: EnvAdapter, config: RunConfig, task: Task, buffer: type[Buffer]
) -> list[str]:
    """A sentence for each thing that the env gives and the components will not get."""
    env, notes = short_name(config.env.id), []
    if adapter.has_masks and not task.has_masks:
        notes.append(
            f"{env} has action masks, but the agent {short_name(config.agent.name)} knows none, "
            "and may take illegal actions. Give it `uses_masks`, and a `mask` argument in `act` "
            "and `explore`; or set env.action_mask=false."
        )
    if task.has_masks and not buffer.uses_masks:
        notes.append(
            f"{env} has action masks, but the buffer {short_name(config.buffer.name)} knows none. "
            "Actions stay legal, but updates may count illegal ones. Have it return the columns "
            "action_mask and next_action_mask, and give it `uses_masks`."
        )
    if texts := adapter.observations.left_out:
        notes.append(
            f"the agent will not see the text in {env}'s observation: {', '.join(texts)}. If it "
            "matters, turn it into numbers with a wrapper."
        )
    return notes


def warn_of(notes: list[str]) -> None:
    for note in notes:
        _log.warning("Warning: %s", note)


def _takes_masks(agent: type[Agent]) -> bool:
    """A subclass inherits the flag, but may have replaced the methods."""
    # The default `explore` passes the mask on.
    methods = [one for one in (agent.act, agent.explore) if one is not Agent.explore]
    return agent.uses_masks and all("mask" in signature(one).parameters for one in methods)
