"""A component of each kind and a preset, registered as any third party's are."""

from pathlib import Path

from rltrack import hookimpl


@hookimpl
def rltrack_agents() -> dict[str, str]:
    return {"qrdqn": "rltrack_example.qrdqn:QRDQN"}


@hookimpl
def rltrack_buffers() -> dict[str, str]:
    return {"recent": "rltrack_example.recent:Recent"}


@hookimpl
def rltrack_noises() -> dict[str, str]:
    return {"pink": "rltrack_example.pink:Pink"}


@hookimpl
def rltrack_loggers() -> dict[str, str]:
    return {"jsonl": "rltrack_example.jsonl:JsonLines"}


@hookimpl
def rltrack_callbacks() -> dict[str, str]:
    return {"curriculum": "rltrack_example.curriculum:Curriculum"}


@hookimpl
def rltrack_presets() -> list[Path]:
    return [Path(__file__).with_name("presets.yaml")]
