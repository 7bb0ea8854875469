"""The keys under `slurm`: what each worker's job asks for."""

import math
import re
import shlex
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator

from rltrack.config.command import Config
from rltrack.config.schema import parse_duration
from rltrack.config.secrets import Storable
from rltrack.config.settings import Setting, merge, secrets_of
from rltrack.config.validation import validate
from rltrack.config.yaml_io import KeyPath
from rltrack.core.options import option

_SLURMS_TIME = re.compile(r"\d+-\d+(:\d+){0,2}|\d+(:\d+){2}")
_MEMORY = re.compile(r"(\d+(?:\.\d+)?)\s*([MGT])(?:i?B)?", re.IGNORECASE)
# Each would hide a job from the coordinator, or make it something other than one worker.
_RESERVED = re.compile(r"-[JaMW]|--(job-name|array|clusters?|wait|wrap|test-only|quiet)(=|$)")
_ASKS_FOR_GPUS = re.compile(r"(^|\s)(-G|--gpus|--(gres|tres-per-task)[= ]\S*(gpu|mps|shard))")


def _read_time(value: Any) -> str | None:
    """A bare number is minutes to Slurm and seconds to rltrack, and Slurm's 4:00 is 4 minutes."""
    if value is None or _SLURMS_TIME.fullmatch(text := str(value).strip()):
        return value and text
    try:
        seconds = parse_duration(text) if text[-1:].isalpha() else None
    except ValueError:
        seconds = None
    if not seconds:
        raise ValueError("should be like 30m, 4h, 2d or 04:00:00")
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours:02}:{minutes:02}:00"


def _read_memory(value: Any) -> str | None:
    if value is None:
        return None
    if not (match := _MEMORY.fullmatch(str(value).strip())) or not float(match[1]):
        raise ValueError("should be like 500M or 16G")
    megabytes = math.ceil(float(match[1]) * 1024 ** "MGT".index(match[2].upper()))
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"


def _read_gpus(value: Any) -> Any:
    if value is None:
        return None
    if not re.fullmatch(r"([\w.-]+:)?\d+", text := str(value).strip()):
        raise ValueError("should be a number, or a type and a number such as a100:1")
    return int(text) if text.isdigit() else text


def _read_text(value: Any) -> Any:
    """An account may be a number, and partitions a list."""
    if isinstance(value, list):
        value = ",".join(map(str, value))
    if isinstance(value, str) and not value.isprintable():
        raise ValueError("should be one line of text")
    return str(value) if type(value) is int else value


def _read_lines(value: Any) -> Any:
    return value.splitlines() if isinstance(value, str) else [] if value is None else value


def _check_options(lines: list[str]) -> list[str]:
    for line in lines:
        try:
            words = shlex.split(line)
        except ValueError:
            raise ValueError("should close each quote") from None
        if not line.isprintable() or not line.lstrip().startswith("-"):
            raise ValueError("should be options of sbatch, such as [--qos=long, --exclusive]")
        if reserved := next(filter(_RESERVED.match, words), None):
            raise ValueError(f"should leave {reserved.partition('=')[0]} to rltrack")
    return lines


_Text = Annotated[str | None, BeforeValidator(_read_text)]
_Lines = Annotated[list[str], BeforeValidator(_read_lines)]


class SlurmConfig(Storable):
    _path: ClassVar[KeyPath] = ("slurm",)

    partition: _Text = option(None, "Where the jobs run; null is the cluster's default")
    account: _Text = option(None, "The account to charge; null is your default")
    time: Annotated[str | None, BeforeValidator(_read_time)] = option(
        None, "Each job's time limit, such as 4h; null is the partition's default"
    )
    cpus: int | None = option(None, "Cores for each job; null is `threads`", gt=0, le=4096)
    gpus: Annotated[int | str | None, BeforeValidator(_read_gpus)] = option(
        None, "GPUs for each job, such as 1 or a100:1; null is 1 with `device: cuda`, or else 0"
    )
    memory: Annotated[str | None, BeforeValidator(_read_memory)] = option(
        None, "Memory for each job, such as 16G; null is the cluster's default"
    )
    setup: _Lines = option([], "Lines of bash that each job runs first")
    options: Annotated[_Lines, AfterValidator(_check_options)] = option(
        [], "More options for sbatch, such as [--qos=long]"
    )
    interface: _Text = option(
        None, "The network interface, such as ib0; null is the one that faces Slurm's controller"
    )

    @classmethod
    def of(cls, settings: Sequence[Setting]) -> Self:
        """From those of `settings` that lie under `slurm`."""
        own = [setting for setting in settings if setting.path[0] == "slurm"]
        config = validate(cls, merge(own).get("slurm") or {}, own, cls._path)
        return config.written_as(merge(own, as_written=True).get("slurm") or {}, secrets_of(own))

    def fitted_to(self, config: Config) -> Self:
        """With the cores and the GPU that such a job needs, unless others were asked for."""
        asks_for_gpus = any(map(_ASKS_FOR_GPUS.search, self.options))
        needs_one = getattr(config, "device", "cpu").startswith("cuda") and not asks_for_gpus
        gpus = int(needs_one) if self.gpus is None else self.gpus
        return self.model_copy(update={"cpus": self.cpus or config.threads, "gpus": gpus})
