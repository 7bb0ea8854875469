"""The two plots that every run logs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rltrack.errors import describe, is_disk_full
from rltrack.store.reader import RunReader
from rltrack.tracking.writer import RunWriter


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
    with optional(writer, "the plots"):
        # Importing these takes a second or two, which a run should not spend before it starts.
        from rltrack.media.curves import rolling_curve
        from rltrack.media.figures import Panel, draw_panels, draw_training, save_figure

        title = writer.reader().info.name
        curve = rolling_curve(
            f"Mean of the last {window} episodes",
            [seed.episodes() for seed in seeds],
            window=window,
            band="minmax",
        )
        figures = {
            "plots/rolling_reward.png": draw_panels([Panel(title, [curve], threshold=threshold)]),
            "plots/training.png": draw_training(title, [s.metrics() for s in seeds], threshold),
        }
        for name, figure in figures.items():
            save_figure(figure, writer.folder / name)
            writer.artifact(name)
