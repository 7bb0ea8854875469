"""A seed's last work: testing, saving and filming its best and final policies."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

from rltrack.envs.world import CannotRenderError
from rltrack.policies.playing import NotFiniteError, film
from rltrack.policies.policy import Policy, save_snapshot
from rltrack.seeding import Purpose
from rltrack.tracking.plots import optional
from rltrack.tracking.writer import RunWriter
from rltrack.training.seed_run import SeedRun


def wrap_up(seed: SeedRun) -> dict[str, float]:
    """Returns the test metrics. A seed that has diverged has none, but keeps its best.pt."""
    writer, config = seed.writer, seed.plan.config
    seed.summarize()
    if seed.best:
        writer.artifact("checkpoints/best.pt")
    if seed.failure or not seed.best:
        return {}
    final = seed.snapshot()
    save_snapshot(final, writer.folder / "checkpoints/final.pt")
    writer.artifact("checkpoints/final.pt")

    best_is_final = seed.best["step"] == final["step"]
    snapshots = {"final": final} if best_is_final else {"final": final, "best": seed.best}
    count = max(config.eval.test_episodes, config.video.episodes)
    try:
        tests = {name: seed.play(one, Purpose.TEST, count) for name, one in snapshots.items()}
    except NotFiniteError as error:
        seed.check_finite(str(error))
        return {}
    returns = {
        f"{name}_return": fmean(
            episode.score
            for episode in tests.get(name, tests["final"])[: config.eval.test_episodes]
        )
        for name in ("final", "best")
    }
    metrics = {f"test/{name}": value for name, value in returns.items()}
    writer.metrics(final["step"], metrics)
    writer.summarize(**returns)

    if config.video.episodes:
        videos = {name: f"videos/{name}.{config.video.format}" for name in ("final", "best")}
        with optional(writer, f"the videos of seed {seed.seed}"), _one_notice(writer):
            for name, snapshot in snapshots.items():
                episodes = tests[name][: config.video.episodes]
                film(
                    Policy(snapshot, component=config.agent),
                    config,
                    episodes,
                    writer.folder / videos[name],
                )
            if best_is_final:
                shutil.copyfile(writer.folder / videos["final"], writer.folder / videos["best"])
            for video in videos.values():
                writer.artifact(video)
    return metrics


@contextmanager
def _one_notice(writer: RunWriter) -> Iterator[None]:
    """That the env cannot render is said by the first seed to find out, in whichever process."""
    try:
        yield
    except CannotRenderError as error:
        top = writer.reader().info
        while top.parent:
            top = top.parent
        # On a cluster's machine a study has no record, only the folder that holds its trials.
        folder = top.folder.parent if top.kind == "trial" else top.folder
        try:
            (folder / "no-video").touch(exist_ok=False)
        except FileExistsError:
            writer.note(str(error))
        else:
            writer.say(str(error))
