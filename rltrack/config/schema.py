"""The keys of a run's config."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rltrack.config.env_names import folders_of
from rltrack.config.secrets import Storable
from rltrack.config.settings import ENCODER, callback_key, dotted
from rltrack.config.typed_values import key_among
from rltrack.config.validation import validate
from rltrack.config.variables import Secrets, leaves, remember_secrets
from rltrack.config.yaml_io import KeyPath
from rltrack.core.options import Options, option, secret_options, takes_encoder
from rltrack.core.registry import ComponentKind, load_component
from rltrack.errors import InputError
from rltrack.storage.migrations import migrate_config

MAX_SEEDS = 1000
_MAX_SEED = 2**31 - 1
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(min|[smhd]|$)\s*")


def parse_seeds(value: Any) -> list[int]:
    """`3`, `0-4`, `1,5,9`, or a list of those."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)
    seeds: list[int] = []
    for part in text.split(","):
        if not (match := re.fullmatch(r"\s*(\d{1,12})\s*(?:[-–]\s*(\d{1,12})\s*)?", part)):
            raise ValueError("should be like 3, 0-4 or 1,5,9")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise ValueError(f"should rise, as {last}-{first} does")
        if last > _MAX_SEED or len(seeds) + last - first >= MAX_SEEDS:
            raise ValueError(f"should be at most {MAX_SEEDS} seeds, none above {_MAX_SEED}")
        seeds += range(first, last + 1)
    if len(set(seeds)) < len(seeds):
        raise ValueError("should name each seed once")
    return seeds


def parse_duration(value: Any) -> float | None:
    """Seconds, from `90`, `90s`, `30m`, `2h` or `1h30m`."""
    if value is None:
        return None
    text = str(value).strip().lower()
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
    if _DURATION_PART.sub("", text) or not seconds:
        raise ValueError("should be a length of time, like 90s, 30m or 2h")
    return seconds


def path_of(kind: ComponentKind) -> KeyPath:
    if kind == "encoder":
        return ENCODER
    return (f"{kind}s" if kind in ("logger", "callback") else kind,)


def overlaid(kwargs: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `changes` into `kwargs`, keeping nested keys that are not changed, as --set does."""
    merged = dict(kwargs)
    for given, new in changes.items():
        key = key_among(kwargs, given)
        is_nested = isinstance(new, dict) and isinstance(kwargs.get(key), dict)
        merged[key] = overlaid(kwargs[key], new) if is_nested else new
    return merged


class Component(BaseModel):
    """A component's name, with its options beside it."""

    model_config = ConfigDict(extra="allow", frozen=True)

    name: str

    def load(self, kind: ComponentKind) -> tuple[Any, Any]:
        """Its class, and its options as an instance of that class's Config."""
        component = load_component(kind, self.name)
        self.secret_paths(kind)
        return component, validate(component.Config, self.model_extra, [], path_of(kind))

    def chosen_encoder(self) -> "Component | None":
        """Return the encoder that an agent's options name, if any."""
        given = (self.model_extra or {}).get("encoder")
        if isinstance(given, dict) and takes_encoder(load_component("agent", self.name).Config):
            return Component(**given)
        return None

    def secret_paths(self, kind: ComponentKind, path: KeyPath = ()) -> list[KeyPath]:
        """Return the paths of its secret options, and redact their values."""
        names = secret_options(load_component(kind, self.name).Config)
        found = {place: one for place, one in leaves(self.model_extra) if names.intersection(place)}
        remember_secrets(list(found.values()), (), is_declared=True)
        return [(*path, *place) for place in found]


class Wrapper(BaseModel):
    """A Gymnasium wrapper's name or reference, with its arguments beside it."""

    model_config = ConfigDict(extra="allow", frozen=True, ser_json_inf_nan="constants")

    name: str


def _read_switch(value: Any) -> Any:
    """Pydantic would give a complaint for each of the two forms."""
    if isinstance(value, str) and value.lower() == "auto":
        return "auto"
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValueError:
        raise ValueError("should be true, false or auto") from None


class EnvConfig(Options):
    id: str = option(..., "A Gymnasium id, package:Factory, ./file.py:Factory or unity:PATH")
    n_envs: int = option(1, "Copies of the env for each seed", gt=0, le=4096)
    subprocesses: bool = option(False, "Step each copy in a process of its own")
    exclusive: bool | None = option(None, "Only one instance may exist at a time; null detects it")
    step_timeout: Annotated[Any, BeforeValidator(parse_duration)] = option(
        None, "Fail if a step or a reset takes longer, such as 10m"
    )
    kwargs: dict[str, Any] = option({}, "Arguments of the env")
    wrappers: list[Wrapper] = option([], "Wrappers, innermost first")
    normalize_obs: Annotated[bool | Literal["auto"], BeforeValidator(_read_switch)] = option(
        False, "Standardize observations by running statistics; auto skips images"
    )
    normalize_reward: bool = option(
        False, "Divide rewards by the return's running standard deviation"
    )
    reward_scale: float = option(1.0, "Multiplies the rewards that are learned from", gt=0)
    clip_reward: bool = option(False, "Clip the rewards that are learned from")
    reward_bounds: tuple[float, float] = option((-1, 1), "Where `clip_reward` clips them")
    info: dict[str, Literal["sum", "mean", "last", "max", "min", "ignore"]] = option(
        {}, "How each `info` key is aggregated over an episode, as in {cost: sum}"
    )
    action_mask: bool | str = option(
        "auto", "auto detects masks, true expects them, false ignores them; or an observation key"
    )
    fresh_episodes: bool = option(False, "Create a new env for each episode")
    atari_preprocessing: bool = option(True, "Skip, shrink, grey and stack an Atari game's frames")
    atari_fire: bool | None = option(None, "Press FIRE as each life starts; true in a new run")
    python: str | None = option(None, "The interpreter with mlagents-envs, for a Unity build")
    import_paths: list[str] = option([], "Where the env's packages are; filled in for you")

    @model_validator(mode="before")
    @classmethod
    def _note_import_paths(cls, data: Any) -> Any:
        """So that a package which is not installed is found again from any folder."""
        if not isinstance(data, dict) or "import_paths" in data:
            return data
        wrappers = data["wrappers"] if isinstance(data.get("wrappers"), list) else []
        names = [data.get("id"), *(one.get("name") for one in wrappers if isinstance(one, dict))]
        return data | {"import_paths": folders_of(str(name).rpartition(":")[0] for name in names)}

    @model_validator(mode="after")
    def _can_be_exclusive(self) -> Self:
        if self.exclusive and (clash := self.clashes_with_exclusive()):
            raise ValueError(f"should not have {clash}, since env.exclusive allows one instance")
        return self

    def with_kwargs(self, changes: Mapping[str, Any]) -> Self:
        return self.model_copy(update={"kwargs": overlaid(self.kwargs, changes)})

    def clashes_with_exclusive(self) -> str:
        keys = {"n_envs": 1, "subprocesses": False, "fresh_episodes": False}
        return " or ".join(
            f"env.{key}={str(getattr(self, key)).lower()}"
            for key, allowed in keys.items()
            if getattr(self, key) != allowed
        )

    @field_validator("python")
    @classmethod
    def _from_any_folder(cls, python: str | None) -> str | None:
        # Links stay as they are: a virtual environment's interpreter is one.
        is_path = python is not None and Path(python).name != python
        return str(Path(str(python)).expanduser().absolute()) if is_path else python

    @field_validator("reward_bounds")
    @classmethod
    def _usable(cls, bounds: tuple[float, float], info: ValidationInfo) -> tuple[float, float]:
        if bounds != (-1, 1) and not info.data.get("clip_reward"):
            raise ValueError("should stay [-1, 1] unless env.clip_reward is on")
        if bounds[0] >= bounds[1]:
            raise ValueError("should be [low, high]")
        return bounds


class EvalConfig(Options):
    every: int = option(5000, "Steps between evaluations; 0 evaluates only at the end", ge=0)
    episodes: int = option(10, "Episodes of each evaluation, which chooses the best policy", gt=0)
    test_episodes: int = option(20, "Episodes that test the best and final policy", gt=0)
    max_steps: int = option(10_000, "Where an episode is cut, if the env has no time limit", gt=0)
    reuse_envs: bool | Literal["auto"] = option(
        "auto", "Reuse envs between evaluations; auto does so if a reset clears all state"
    )
    env_kwargs: dict[str, Any] = option({}, "Arguments of the env that differ in tests and videos")
    test_env_kwargs: dict[str, Any] = option(
        {}, "Further changes for the test set, whose scores are reported and choose nothing"
    )


class CheckpointConfig(Options):
    every: int | None = option(
        None,
        "Steps between checkpoints; 0 saves only when stopping; null is at least 10,000",
        ge=0,
    )


class VideoConfig(Options):
    episodes: int = option(1, "Episodes in each video; 0 turns videos off", ge=0)
    format: Literal["mp4", "gif"] = option("mp4", "File format")
    max_frames: int = option(250, "Frames of each episode; longer ones skip steps evenly", gt=0)
    every: int | None = option(
        None, "Steps between videos; 0 records only at the end; null, a few in a long run", ge=0
    )


class StopConfig(Options):
    solved: bool = option(False, "Stop a seed once it has solved the env")
    window: int = option(100, "Episodes in the rolling return", gt=0)
    threshold: float | None = option(None, "Return that counts as solved; null is the env's own")
    last_episode: bool = option(False, "The latest episode must reach the threshold too")
    episodes: int | None = option(None, "Stop a seed after this many episodes", gt=0)


class DemosConfig(Options):
    source: str = option(
        ...,
        "Demonstrations to start from: ./file.py:function, a run or minari:DATASET",
        min_length=1,
    )
    episodes: int | None = option(
        None, "Episodes to take; null is 20, or all of a dataset", gt=0, le=10**6
    )
    share: float = option(0.5, "With replay, their share of each batch", gt=0, lt=1)
    clone_updates: int | None = option(
        None,
        "Without replay, updates that clone them first; null is 1000, or 0 with `init`",
        ge=0,
        le=10**7,
    )
    weight: float = option(1.0, "Without replay, the first weight of imitation in the loss", ge=0)
    fade: float = option(0.5, "The share of the horizon over which that weight falls to 0", gt=0)


def _unless_switched_off(demos: Any) -> Any:
    return None if isinstance(demos, dict) and demos.get("source", "") is None else demos


class RunConfig(Storable):
    env: EnvConfig
    agent: Component
    buffer: Component
    noise: Component
    loggers: list[Component] = option(
        [{"name": "mlflow"}, {"name": "console"}], "Where metrics and files are logged"
    )
    log_code: bool = option(False, "Also log the run's source files and uncommitted diff")
    callbacks: list[Component] = option([], "Callbacks, called in this order")
    health: bool = option(True, "Warn about common reasons why a run does not learn")
    steps: int = option(100_000, "Env steps for each seed, summed over env copies", gt=0, le=10**12)
    horizon: int | None = option(
        None, "Steps over which schedules decay; null is `steps`", gt=0, le=10**12
    )
    seeds: Annotated[Any, BeforeValidator(parse_seeds)] = option(0, "Such as 3, 0-4 or 1,5,9")
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    video: VideoConfig = VideoConfig()
    stop: StopConfig = StopConfig()
    init: str | None = option(None, "A run whose best weights this one starts from")
    init_keeps: list[str] = option([], "Agent options that override `init`; filled in for you")
    demos: Annotated[DemosConfig | None, BeforeValidator(_unless_switched_off)] = None
    experiment: str | None = option(
        None, "MLflow experiment; null is the env's id", min_length=1, max_length=250
    )
    engine: Literal["auto", "eager", "compiled"] = option("auto", "Whether the agent is compiled")
    device: str = option("auto", "auto, cpu, cuda or cuda:N", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    threads: int = option(1, "Threads for torch; small networks are fastest on one", gt=0, le=1024)
    preset: Annotated[Literal["auto", "none"] | str, AfterValidator(str.lower)] = option(
        "auto", "Which preset to use: auto, none, or the name of another agent"
    )

    @classmethod
    def from_stored(
        cls, data: Any, kept: Secrets, params: Mapping[str, Any], unused: Collection[str] = ()
    ) -> Self:
        return super().from_stored(migrate_config(data), kept, params, unused)

    @property
    def eval_env(self) -> EnvConfig:
        """The env on which policies are scored and filmed."""
        return self.env.with_kwargs(self.eval.env_kwargs)

    def evaluated_with(self, changes: Mapping[str, Any]) -> Self:
        """A copy whose `eval_env` has these arguments changed."""
        kwargs = overlaid(self.eval.env_kwargs, changes)
        return self.model_copy(update={"eval": self.eval.model_copy(update={"env_kwargs": kwargs})})

    def _declared_secrets(self) -> Iterator[KeyPath]:
        yield from self.agent.secret_paths("agent", ("agent",))
        if encoder := self.agent.chosen_encoder():
            yield from encoder.secret_paths("encoder", ENCODER)
        # One that cannot be loaded is reported by whoever needs it, which `eval` does not.
        with suppress(InputError):
            yield from self.buffer.secret_paths("buffer", ("buffer",))
        with suppress(InputError):
            yield from self.noise.secret_paths("noise", ("noise",))
        for index, logger in enumerate(self.loggers):
            with suppress(InputError):
                yield from logger.secret_paths("logger", ("loggers", str(index)))
        for index, callback in enumerate(self.callbacks):
            with suppress(InputError):
                for key in (str(index), callback_key(callback.name)):  # as stored, and as searched
                    yield from callback.secret_paths("callback", ("callbacks", key))


# Counts so large that they can only be slips. They are no bounds of the schema, which a stored run
# has to pass in order to open.


MOST_EPISODES = 10**6
MOST_FILMED = 10**4

_MOST = {
    "eval.episodes": MOST_EPISODES,
    "eval.test_episodes": MOST_EPISODES,
    "video.episodes": MOST_FILMED,
    "agent.gradient_steps": 10**7,
    "agent.n_epochs": 10**5,
}


def check_counts(config: RunConfig) -> None:
    values = dotted(config.model_dump())
    for key, most in _MOST.items():
        if isinstance(values.get(key), int):
            check_count(key, values[key], most)


def check_count(key: str, value: int, most: int) -> None:
    if value > most:
        raise InputError(f"{key} should be at most {most:,}, not {value:,}.")
