"""The base classes of components' options, and reading values as people type them."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

_NUMBER = re.compile(r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)\s*([km]?)", re.IGNORECASE)
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6}


def option(
    default: Any, help: str, *, search: str | None = None, secret: bool = False, **bounds: Any
) -> Any:
    """Declare an option in a component's `Config`.

    Args:
        default: Its default, or `...` if it is required.
        help: One line that says what it does.
        search: The range that a study searches by default, such as "log(1e-4, 1e-2)".
        secret: Keep its value out of everything that is logged or printed.
        **bounds: Pydantic's constraints, such as `gt=0` or `le=1`.

    Example:
        class Config(rltrack.Options):
            lr: float = rltrack.option(1e-3, "Learning rate", gt=0, search="log(1e-4, 1e-2)")
    """
    extra: dict[str, Any] = {"search": search, "secret": secret}
    bounds.setdefault("repr", not secret)
    return Field(default, description=help, json_schema_extra=extra, **bounds)


class Options(BaseModel):
    """The base of a component's `Config`: a frozen pydantic model that refuses unknown names.

    Example:
        class Config(rltrack.Options):
            capacity: int = rltrack.option(1000, "Transitions kept", gt=0)

        assert Config(capacity="50k").capacity == 50_000
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        ser_json_inf_nan="constants",  # an env's argument may be infinite, and is not then null
        validate_default=True,
        hide_input_in_errors=True,
    )

    @classmethod
    def search_ranges(cls) -> dict[str, str]:
        """Return each option's range. One that only gets a new default keeps its base's range."""
        extras = {name: cls._declared(name) for name in cls.model_fields}
        return {
            name: str(extra["search"])
            for name, extra in extras.items()
            if isinstance(extra, dict) and extra.get("search")
        }

    @classmethod
    def _declared(cls, name: str) -> object:
        """What the nearest `option(...)` of this name and type has said beside the default."""
        fields = (base.model_fields.get(name) for base in cls.__mro__ if issubclass(base, Options))
        alike = (
            one for one in fields if one and one.annotation == cls.model_fields[name].annotation
        )
        return next((one.json_schema_extra for one in alike if one.json_schema_extra), None)

    def unsearched_options(self) -> set[str]:
        """Return the names of an agent's options that a study should not search.

        Example:
            def unsearched_options(self):
                return set() if self.use_bonus else {"bonus_scale"}
        """
        return set()

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        return _read_as(cls.model_fields[str(info.field_name)].annotation, value)


def secret_options(annotation: Any) -> set[str]:
    """Return the names of the secret options in a set of options, at any depth."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return {name for inner in get_args(annotation) for name in secret_options(inner)}
    names = set()
    for name, field in annotation.model_fields.items():
        extra, kinds = field.json_schema_extra, (field.annotation, *get_args(field.annotation))
        if (isinstance(extra, dict) and extra.get("secret")) or SecretStr in kinds:
            names.add(name)
        elif annotation not in kinds:
            names |= secret_options(field.annotation)
    return names


def parse_number(text: str) -> int | float | None:
    """Read `1e-3`, `5e4`, `50_000` or `50k`; None if the text is no number."""
    if not (match := _NUMBER.fullmatch(text.strip())):
        return None
    number = Decimal(match[1].replace("_", "")) * _MULTIPLIERS[match[2].lower()]
    return int(number) if number == number.to_integral_value() else float(number)


def _read_as(annotation: Any, value: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _read_as(arguments[0], value)
    if origin in (Union, UnionType):
        kinds = [kind for kind in arguments if kind is not type(None)]
        if isinstance(value, str) and value == "null" and str not in kinds:
            return None
        return _read_as(kinds[0], value) if len(kinds) == 1 and value is not None else value
    if origin is Literal and isinstance(value, str):
        return next((word for word in arguments if str(word).lower() == value.lower()), value)
    if origin in (list, tuple, dict) and isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError):  # an environment variable can hold only text
            value = json.loads(value)
    if origin in (list, tuple):
        items = value if isinstance(value, list | tuple) else [value]
        return [_read_as(arguments[0], item) for item in items]
    if annotation in (int, float):
        if isinstance(value, bool):
            raise ValueError("should be a number")
        if isinstance(value, str) and (number := parse_number(value)) is not None:
            return number
    return value


class AgentConfig(Options):
    gamma: float = option(0.99, "Discount factor", ge=0, le=1, search="log1m(0.95, 0.999)")


class OffPolicyConfig(AgentConfig):
    """The base of the `Config` of an agent that learns from a replay buffer.

    Example:
        class Config(rltrack.OffPolicyConfig):
            batch_size: int = 256
            tau: float = rltrack.option(0.005, "How far the target moves", gt=0, le=1)
    """

    batch_size: int = option(
        64, "Transitions in each update", gt=0, search="choice(32, 64, 128, 256)"
    )
    learning_starts: int = option(1000, "Steps of random actions before the first update", ge=0)
    train_freq: int = option(1, "Steps (over all envs) or episodes between training", gt=0)
    train_freq_unit: Literal["steps", "episodes"] = option("steps", "What `train_freq` counts")
    gradient_steps: int = option(1, "Updates each time it trains", gt=0)


class OnPolicyConfig(AgentConfig):
    """The base of the `Config` of an agent that learns from its latest rollout.

    Example:
        class Config(rltrack.OnPolicyConfig):
            n_steps: int = 256

            def rows_in_sequence(self):
                return 16
    """

    n_steps: int = option(128, "Steps per env copy in a rollout", gt=0)
    n_epochs: int = option(1, "Passes over each rollout", gt=0)
    batch_size: int | None = option(None, "Transitions in each update; null takes them all", gt=0)

    def rows_in_sequence(self) -> int:
        """Return how many consecutive rows of the rollout stay together in a batch."""
        return 1


class EncoderChoice(BaseModel):
    """An encoder's name, with its options beside it."""

    model_config = ConfigDict(extra="allow", frozen=True)

    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


def takes_encoder(config: type[Options]) -> bool:
    """Whether its `encoder` option chooses an rltrack encoder, or has a meaning of its own."""
    field = config.model_fields.get("encoder")
    return field is not None and EncoderChoice in (field.annotation, *get_args(field.annotation))
