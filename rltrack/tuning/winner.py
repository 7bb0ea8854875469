"""The end of a study: the strategy chooses a winner, which is then tested.

The best of many noisy scores is partly luck. So the winner is scored on fresh seeds that had no
part in choosing it, beside the untuned config.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from rltrack import stats
from rltrack.analysis.trials import Row, trial_folder
from rltrack.config.command import Config
from rltrack.core.episode import TEST_SET
from rltrack.errors import RunFailedError
from rltrack.execution.pool import MOST_ATTEMPTS
from rltrack.storage.migrations import lacks_test_score
from rltrack.storage.record import RunRecord, is_started
from rltrack.storage.summary import EnvScore, TestSetScore, WinnerSummary
from rltrack.tuning.context import StudyContext
from rltrack.tuning.ranges import edges_of
from rltrack.tuning.strategies import strategy_for
from rltrack.tuning.strategies.base import Candidate, Selection


@dataclass(frozen=True)
class Winner:
    summary: WinnerSummary
    config: Config
    """With the seeds that it was scored on."""
    folder: str
    """The child whose seeds represent the study. Empty if it is only the nearest to feasible."""


def choose_winner(
    study: StudyContext, rows: Sequence[Row], *, is_out_of_time: bool = False
) -> Winner | None:
    """None if the study was amended meanwhile."""
    definition = study.definition
    study.record_progress(stage="confirm")
    choice = strategy_for(definition).confirm(study, rows, is_brief=is_out_of_time)
    if study.must_search_again:
        return None
    winner = choice.winner
    summary = _describe(study, winner)
    if study.constraints:
        summary["constraints"] = study.constraints.results(choice.measured)
        if not choice.measured["feasible"]:
            if choice.unconfirmed:
                summary["unconfirmed_trials"] = list(choice.unconfirmed)
            return Winner(summary | {"confirm_value": choice.value}, winner.config, "")
    if definition.tune.confirm.top:
        untuned = Candidate.untuned(study, rows)
        is_untuned = winner.number is None or definition.is_untuned(winner.params)
        return _test(study, choice._replace(winner=untuned) if is_untuned else choice, untuned)
    assert winner.number is not None
    if on_test_set := _on_test_set(study, trial_folder(winner.number), None):
        summary["test_set"] = on_test_set
    return Winner(summary, winner.config, trial_folder(winner.number))


def lacks_its_score(study: RunRecord) -> bool:
    """Whether a finished study has yet to complete its winner's test."""
    return lacks_test_score(study.summary.winner) and not _has_ended(
        study.folder / study.summary.representative
    )


def _test(study: StudyContext, choice: Selection, untuned: Candidate) -> Winner:
    winner, value, folders, measured, _ = choice
    seeds, envs = study.definition.test_seeds, study.definition.env_names
    study.writer.say(f"Scoring the winner on fresh seeds: {', '.join(map(str, seeds))}.")
    tests = {one: one.child("test", seeds) for one in (winner, untuned)}
    _, spent = study.progress["spent"][-1]
    n_runs = len(tests) * len(seeds) * len(envs)
    study.record_progress(stage="test", search_runs=spent, test_runs=n_runs)
    tested = study.train(tests)
    for test in study.folders(winner.folder("test")):
        if not _has_ended(test):
            raise RunFailedError(
                f"The winner has no score yet: its test failed {MOST_ATTEMPTS} times. "
                f"See {test / 'run.log'}."
            )
    summary = _describe(study, winner)
    summary |= {"confirm_value": value, "test_seeds": seeds}
    scores, baseline = tested.get(winner), tested.get(untuned)
    summary["test_scores"] = scores or study.partial_scores(winner.folder("test"))
    summary["preset_scores"] = baseline or study.partial_scores(untuned.folder("test"))
    if baseline:
        summary["preset_value"] = fmean(baseline)
        study.writer.summarize(preset_interval=stats.held_out_interval(baseline))
    if scores:  # a mean without the seeds that failed would flatter it
        earlier = [score for folder in folders for score in study.scores(folder)]
        interval = stats.held_out_interval(scores, earlier)
        summary |= {"test_value": fmean(scores), "test_interval": interval}
        if winner is untuned:
            study.writer.summarize(preset_interval=interval)
        elif baseline:
            summary["difference"] = fmean(scores) - fmean(baseline)
            summary["difference_interval"] = stats.difference_interval(scores, baseline)
        if len(envs) > 1:
            summary["envs"] = _on_each_env(study, choice, untuned if baseline else None)
    own, preset = winner.folder("test"), untuned.folder("test")
    if study.constraints:
        readings = study.readings(own) if scores else [], study.readings(preset) if baseline else []
        before = [reading for folder in folders for reading in study.readings(folder)]
        summary["constraints"] = study.constraints.results(measured, *readings, before)
    if scores and (on_test_set := _on_test_set(study, own, preset if baseline else None)):
        summary["test_set"] = on_test_set
    config = winner.config.model_copy(update={"seeds": seeds})
    return Winner(summary, config, winner.folder("test"))


def _on_each_env(
    study: StudyContext, choice: Selection, untuned: Candidate | None
) -> list[EnvScore]:
    """The test's scores in each env's own units."""
    own = study.scores_by_env(choice.winner.folder("test"))
    earlier = [study.scores_by_env(folder) for folder in choice.folders]
    baseline = study.scores_by_env(untuned.folder("test")) if untuned else None
    return [
        {
            "env": env,
            "test_value": fmean(own[index]),
            "test_interval": stats.held_out_interval(
                own[index], [score for job in earlier for score in job[index]]
            ),
            "preset_value": fmean(baseline[index]) if baseline else None,
            "scale": study.normalizer.ranges[index],
        }
        for index, env in enumerate(study.definition.env_names)
    ]


def _on_test_set(study: StudyContext, folder: str, untuned: str | None) -> list[TestSetScore]:
    """Empty without `eval.test_env_kwargs`."""

    def by_metric(child: str | None, env: int) -> dict[str, list[float]]:
        seeds = RunRecord.read(study.folders(child)[env]).seeds() if child else []
        each = [seed.summary.test_set for seed in seeds]
        return {key: [one[key] for one in each if key in one] for own in each for key in own}

    scores: list[TestSetScore] = []
    for index, env in enumerate(study.definition.env_names):
        baseline = by_metric(untuned, index)
        scores += [
            {
                "metric": TEST_SET + key,
                "env": env,
                "value": fmean(values),
                "interval": stats.held_out_interval(values),
                "n_seeds": len(values),
                "preset_value": fmean(baseline[key]) if key in baseline else None,
            }
            for key, values in by_metric(folder, index).items()
        ]
    return scores


def _has_ended(folder: Path) -> bool:
    """Divergence counts as an end, since a retry would repeat it. An error does not."""
    return is_started(folder) and RunRecord.read(folder).summary.ended_at is not None


def _describe(study: StudyContext, candidate: Candidate) -> WinnerSummary:
    return {
        "number": candidate.number,
        "params": candidate.params,
        "search_value": candidate.search_value,
        "confirm_value": None,
        "test_value": None,
        "test_interval": None,
        "preset_value": None,
        "difference": None,
        "difference_interval": None,
        "test_seeds": [],
        "test_scores": [],
        "preset_scores": [],
        "at_edge": edges_of(candidate.params, study.definition),
    }
