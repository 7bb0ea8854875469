"""The two plots that every run logs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rltrack.errors import describe, is_disk_full
from rltrack.media.text import count
from rltrack.store.reader import RunReader
from rltrack.store.stored_run import was_stopped
from rltrack.tracking.writer import RunWriter

_EVALUATION = "eval/return_mean"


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
    writer: RunWriter, seeds: Sequence[RunReader], window: int, threshold: float | None
) -> None:
    """`window` is the most episodes to average. A short run gets fewer."""
    with optional(writer, "the plots"):
        # Importing these takes a second or two, which a run should not spend before it starts.
        import pandas as pd

        from rltrack.media.curves import fit_window, metric_curve, rolling_curve, usual_band
        from rltrack.media.figures import Panel, draw_panels, draw_training, save_figure

        title = writer.reader().info.name
        episodes, metrics = [one.episodes() for one in seeds], [one.metrics() for one in seeds]
        window, stopped = fit_window(episodes, window), [was_stopped(one) for one in seeds]
        band = usual_band([one["r"] for one in episodes], "minmax")
        curves = [rolling_curve("Training", episodes, window=window, band=band, stopped=stopped)]
        if any(_EVALUATION in own for own in metrics):
            scores = [own.get(_EVALUATION, pd.Series()) for own in metrics]
            curves.append(metric_curve("Evaluation", scores, band="minmax", stopped=stopped))
        note = f"Training: mean of the last {count(window, 'episode')}"
        returns = Panel(title, curves, threshold=threshold, note=note)
        figures = {
            "plots/rolling_reward.png": draw_panels([returns]),
            "plots/training.png": draw_training(title, returns, metrics, stopped),
        }
        for name, figure in figures.items():
            save_figure(figure, writer.folder / name)
            writer.artifact(name)
