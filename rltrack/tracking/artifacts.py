"""The plots and videos that every run logs."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rltrack.core.episode import CUT
from rltrack.core.tags import Tag
from rltrack.errors import CannotRenderError, InputError, describe, is_disk_full
from rltrack.media.files import drafting
from rltrack.storage.record import RunRecord, demos_returns, was_stopped
from rltrack.text import CUT_MARK, cell, count
from rltrack.tracking.writer import RunWriter

_EVALUATION = "eval/return_mean"
LOG_PLOTS, LOG_MODEL = "RLTRACK_LOG_PLOTS", "RLTRACK_LOG_MODEL"
"""Environment variables that switch these off."""

_PATTERNS = ("videos/best.*", "videos/final.*")


def is_switched_on(variable: str) -> bool:
    value = os.environ.get(variable, "").strip().lower() or "true"
    if value not in ("true", "1", "false", "0"):
        raise InputError(f"{variable} should be true or false, not {os.environ[variable]!r}.")
    return value in ("true", "1")


def switches() -> dict[str, str]:
    """Both variables, checked, for a worker that may be on another machine."""
    return {name: str(is_switched_on(name)).lower() for name in (LOG_PLOTS, LOG_MODEL)}


@contextmanager
def optional(writer: RunWriter, what: str) -> Iterator[None]:
    """A plot or a video that fails costs a warning, never the run."""
    try:
        yield
    except Exception as error:
        if is_disk_full(error):  # once there is room, a resume makes it
            raise
        writer.say(f"Warning: {what} could not be made. {describe(error)}")


def log_plots(
    writer: RunWriter, seeds: Sequence[RunRecord], window: int, threshold: float | None
) -> None:
    """`window` is the most episodes to average. A short run gets fewer."""
    with optional(writer, "the plots"):
        if not (is_switched_on(LOG_PLOTS) or writer.reader().info.kind == "study"):
            return
        # Importing these takes a second or two, which a run should not spend before it starts.
        import pandas as pd

        from rltrack.media.curves import fit_window, metric_curve, rolling_curve, usual_band
        from rltrack.media.figures import Panel, draw_panels, draw_training, save_figure

        title = writer.reader().info.name
        episodes, metrics = [one.returns() for one in seeds], [one.metrics() for one in seeds]
        means = [one.summary for one in seeds if one.summary.has_mean_returns]
        window = 1 if means else fit_window(episodes, window)
        stopped = [was_stopped(one) for one in seeds]
        band = usual_band([one["r"] for one in episodes], "minmax")
        curves = [rolling_curve("Training", episodes, window=window, band=band, stopped=stopped)]
        if any(one.returns_kind == "evaluations" for one in means):
            curves = []  # they are that metric
        if any(_EVALUATION in own for own in metrics):
            scores = [own.get(_EVALUATION, pd.Series()) for own in metrics]
            is_cut = any(any(own.get(f"eval/{CUT}", ())) for own in metrics)
            label = f"Evaluation ({CUT_MARK} cut episodes)" if is_cut else "Evaluation"
            curves.append(metric_curve(label, scores, band="minmax", stopped=stopped))
        note = f"Training: mean of the last {count(window, 'episode')}"
        note = f"As logged: {cell(means[0].returns_tag)}" if means else note
        returns = Panel(title, curves, threshold=threshold, note=note, demos=demos_returns(seeds))
        figures = {
            "plots/rolling_reward.png": draw_panels([returns]),
            "plots/training.png": draw_training(title, returns, metrics, stopped),
        }
        for name, figure in figures.items():
            save_figure(figure, writer.folder / name)
            writer.artifact(name)


def step_video(step: int, suffix: str = "mp4") -> str:
    """The name of one that was filmed during training."""
    return f"videos/step-{step:09}.{suffix}"


def log_median_videos(writer: RunWriter, seeds: Sequence[RunRecord]) -> None:
    """A parent gets those of its median seed, since its best would flatter it."""
    filmed = [
        seed
        for seed in seeds
        if seed.summary.final_return is not None and any(seed.folder.glob(_PATTERNS[1]))
    ]
    if not filmed:
        return
    filmed.sort(key=lambda seed: seed.summary.final_return or 0)
    median = filmed[(len(filmed) - 1) // 2]
    for path in (path for pattern in _PATTERNS for path in median.folder.glob(pattern)):
        with drafting(writer.folder / "videos" / path.name) as draft:
            shutil.copyfile(path, draft)
        writer.artifact(f"videos/{path.name}")
    writer.tags({Tag.VIDEO_SEED: str(median.seed)})


@contextmanager
def one_notice(writer: RunWriter) -> Iterator[None]:
    """That the env cannot render is said by the first seed to find out, in whichever process."""
    try:
        yield
    except CannotRenderError as error:
        top = writer.reader().info
        while top.parent:
            top = top.parent
        # On a cluster's machine a study has no record, only the folder that holds its trials.
        folder = top.folder.parent if top.kind == "trial" else top.folder
        instead = " Its episodes are plotted instead, in videos/." * is_switched_on(LOG_PLOTS)
        try:
            (folder / "no-video").touch(exist_ok=False)
        except FileExistsError:
            writer.note(f"{error}{instead}")
        else:
            writer.say(f"{error}{instead}")
