"""A config whose seeds are separate jobs. Their parent record is the coordinator's to write."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile

from rltrack.analysis.results import is_cut, score_of
from rltrack.core.episode import cut_tag
from rltrack.core.tags import Tag
from rltrack.execution.job import JobResult, ShouldContinue
from rltrack.execution.pool import Assignment
from rltrack.execution.run_job import RunJob, result_of
from rltrack.storage.labels import counted
from rltrack.tracking.artifacts import log_median_videos, log_plots
from rltrack.tracking.means import log_means
from rltrack.tracking.writer import RunWriter

_SHARED_FACTS = {"engine", "device", "default_kwargs", "is_baseline"}


def seed_assignments(
    job: RunJob,
    on_end: Callable[[JobResult], None],
    on_report: ShouldContinue | None = None,
    *,
    is_retried: bool = False,
) -> Iterator[Assignment]:
    """One for each seed. `on_end` follows the last, with the result of them all.

    Only the first seed reports, since the others may be yet to start. If it is pruned, so are they.
    """
    if job.kind == "seed" or job.has_ended():
        yield Assignment(job, on_end, on_report, is_retried)
        return
    job.split()
    parent, seeds = job.open_writer(), job.seed_jobs()
    results: dict[int, JobResult] = {}

    started: list[RunJob] = []

    def goes_on(_: object = None) -> bool:
        return not any(result.outcome == "pruned" for result in results.values())

    def end(seed: int, result: JobResult) -> None:
        results[seed] = result
        if len(results) == len(seeds if goes_on() else started):
            on_end(_conclude(job, parent, results))

    for seed in takewhile(goes_on, seeds):
        answer = goes_on if on_report and started else on_report
        started.append(part := seed.model_copy(update={"is_standalone": False}))
        yield Assignment(part, partial(end, seed.config.seeds[0]), answer, is_retried)


def _conclude(job: RunJob, parent: RunWriter, results: dict[int, JobResult]) -> JobResult:
    errors = "\n".join(
        f"Seed {seed}: {result.error}" for seed, result in sorted(results.items()) if result.error
    )
    if cut_short := [result for result in results.values() if result.is_cut_short]:
        parent.finish("KILLED" if cut_short[0].outcome == "stopped" else "FAILED", errors)
        return JobResult(outcome=cut_short[0].outcome, error=errors)
    is_pruned = not errors and any(result.outcome == "pruned" for result in results.values())
    if is_pruned:
        parent.tags({Tag.PRUNED: "true"})
        parent.summarize(pruned=True)
    _log_results(job, parent)
    parent.finish("FAILED" if errors else "KILLED" if is_pruned else "FINISHED", errors)
    parent.summarize(ended_at=job.total_steps)
    return result_of(parent.reader())


def _log_results(job: RunJob, parent: RunWriter) -> None:
    """What a parent gets from seeds that train in one process."""
    top = parent.reader()
    seeds = counted(top.children()) or top.children()
    first = seeds[0].summary
    parent.summarize(**first.model_dump(include=_SHARED_FACTS, exclude_defaults=True))
    tags: dict[str, str | None] = {Tag.ENGINE: first.engine, Tag.DEVICE: first.device}
    health = {kind: advice for seed in seeds for kind, advice in seed.summary.health.items()}
    tags |= {Tag.HEALTH_PREFIX + kind: advice for kind, advice in health.items()}
    tags |= cut_tag(True) if is_cut(top) else {}
    parent.tags({name: value for name, value in tags.items() if value})

    score = score_of(top) if job.is_standalone else None
    log_means(parent, seeds, **({} if score is None else {"score": score}))
    if job.keeps_pruned or not top.summary.pruned:
        log_median_videos(parent, seeds)
        log_plots(parent, seeds, top.info.params.get("stop.window", 100), first.threshold)
    if job.is_standalone:
        for advice in health.values():
            parent.say(f"Warning: {advice}")
    if score is not None:
        job.log_model(parent)
