"""Checks that a logger takes all that a run sends it, in every order that can occur."""

import time
import uuid
from pathlib import Path

import numpy as np
from matplotlib.image import imsave

from rltrack.core.logger import Kind, Logger, Point, RunInfo, Status
from rltrack.core.tags import Tag
from rltrack.media.video import write_video
from rltrack.testing.subject import Subject, require

_NAME = "rltrack-check"
_FAMILIES: tuple[tuple[Kind, ...], ...] = (("seed",), ("group", "seed"), ("study", "trial", "seed"))


def check_delivery(subject: Subject) -> None:
    """Every call, for every kind of run, with the run's files left as they were."""
    home = subject.new_folder()
    for kinds in _FAMILIES:
        loggers, parent = [], None
        for kind in kinds:
            parent = _new_run(home, kind, parent)
            loggers.append(_start(subject, parent))
        for logger in reversed(loggers):
            _send_news(logger, step=100)
            _send_files(logger)
            logger.finish("FINISHED", None)


def check_restart(subject: Subject) -> None:
    """New instances for one run: after a crash that repeats calls, and after each resume."""
    run = _new_run(subject.new_folder(), "seed", None)
    _send_news(_start(subject, run), step=100)
    endings: list[tuple[int, Status, str | None]] = [
        (100, "KILLED", "Interrupted."),
        (200, "FAILED", "Traceback (most recent call last):\nValueError: an example"),
        (300, "FINISHED", None),
    ]
    for step, status, error in endings:
        logger = _start(subject, run)
        _send_news(logger, step)
        logger.retract({"loss/td": step, "never/logged": 0})
        logger.finish(status, error)
    _start(subject, run).finish("FINISHED", None)  # nothing new may be left to send


def _new_run(home: Path, kind: Kind, parent: RunInfo | None) -> RunInfo:
    uid = uuid.uuid4().hex
    folder = (parent.folder if parent else home / "runs") / f"{kind}-{uid}"
    folder.mkdir(parents=True)
    own_tags = {"seed": {Tag.SEED: "0"}, "trial": {Tag.TRIAL: "0"}}
    return RunInfo(
        uid=uid,
        name=f"{parent.name} {kind} 0" if parent else f"{_NAME}-{uid[:8]}",
        kind=kind,
        experiment=_NAME,
        description="Made up by `rltrack plugins check`.",
        start_time=time.time(),
        params={"agent.name": "dqn", "agent.lr": 1e-3, "agent.hidden": [64, 64], "init": None},
        tags={Tag.NAME: _NAME, **own_tags.get(kind, {})},
        folder=folder,
        home=home,
        parent=parent,
    )


def _start(subject: Subject, run: RunInfo) -> Logger:
    logger: Logger = subject.component(subject.component.Config(**subject.options), run)
    destination = logger.destination(logger.config, run.home)
    require(isinstance(destination, str), f"destination gave {destination!r}, not a string.")
    require(logger.interval > 0, f"Its interval is {logger.interval}, and must be above zero.")
    logger.start()
    return logger


def _send_news(logger: Logger, step: int) -> None:
    keys = ("train/episode_return", "eval/return_mean", "loss/td")
    logger.tags({Tag.ENGINE: "eager"})
    logger.metrics([Point(key, -1.5, at, time.time()) for at in (step - 1, step) for key in keys])
    logger.message(f"Checking {type(logger).__name__}: a message with γ in it.")


def _send_files(logger: Logger) -> None:
    folder = logger.run.folder
    (folder / "config.yaml").write_text("agent: dqn\n")
    for name in ("plots", "videos", "checkpoints"):
        (folder / name).mkdir(exist_ok=True)
    frames = [np.full((16, 16, 3), shade, np.uint8) for shade in (0, 255)]
    imsave(folder / "plots/training.png", frames[0])
    write_video(folder / "videos/best.mp4", iter(frames), 5)
    (folder / "checkpoints/best.pt").write_bytes(bytes(range(256)))
    for name in ("config.yaml", "plots/training.png", "videos/best.mp4", "checkpoints/best.pt"):
        path = folder / name
        content = path.read_bytes()
        for _ in range(2):  # a file is sent again whenever it changes
            logger.artifact(path, name)
            require(
                path.is_file() and path.read_bytes() == content,
                f"artifact moved or changed {name}, which the run still needs. Copy it.",
            )
