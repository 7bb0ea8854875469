"""Finding out whether the search's best trials are really good.

The best of many noisy scores is partly luck. So the top trials and the untuned config are trained
again on fresh seeds, where the winner is chosen; and it is scored on seeds that chose nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from rltrack import stats
from rltrack.analysis.trials import trial_folder
from rltrack.config.schema import RunConfig
from rltrack.errors import RunFailedError
from rltrack.store.reader import RECORD, RunReader
from rltrack.training.job import JobResult
from rltrack.tuning.dispatch import MOST_ATTEMPTS, Assignment, dispatch
from rltrack.tuning.study import Study, show_params


@dataclass(frozen=True, eq=False)
class Candidate:
    number: int | None
    """Of its trial. None is the untuned config."""
    params: dict[str, Any]
    search_value: float | None
    config: RunConfig

    def folder(self, stage: str) -> str:
        return f"{stage}-{'preset' if self.number is None else trial_folder(self.number)}"


@dataclass(frozen=True)
class Verdict:
    winner: dict[str, Any]
    config: RunConfig
    """The winner's, with the seeds that it was scored on."""
    folder: str
    """Of the job that stands for the study."""


def choose_winner(study: Study, ranking: Sequence[dict[str, Any]]) -> Verdict:
    definition, confirm = study.definition, study.definition.tune.confirm
    top = [
        Candidate(row["number"], row["params"], row["value"], definition.config_for(row["params"]))
        for row in ranking[: max(confirm.top, 1)]
    ]
    if not confirm.top:
        return Verdict(_describe(top[0]), top[0].config, trial_folder(ranking[0]["number"]))

    base_params = definition.base_params()
    searched = next((row["value"] for row in ranking if row["params"] == base_params), None)
    preset = Candidate(None, base_params, searched, definition.base)
    candidates = [*(one for one in top if one.config != preset.config), preset]
    first = max(definition.base.seeds) + 1
    fresh = list(range(first, first + confirm.n_seeds + confirm.n_test_seeds))
    confirm_seeds, test_seeds = fresh[: confirm.n_seeds], fresh[confirm.n_seeds :]

    winner, values = preset, {}
    if len(candidates) > 1:
        confirmed = _train(study, "confirm", candidates, confirm_seeds)
        values = {one: study.aggregate(scores) for one, scores in confirmed.items()}
        if not values:
            raise RunFailedError("Every candidate for the winner failed on fresh seeds.")
        winner = (min if study.objective.minimize else max)(values, key=values.__getitem__)

    tested = _train(study, "test", list(dict.fromkeys([winner, preset])), test_seeds)
    if not _ran_its_course(test := study.writer.folder / winner.folder("test")):
        raise RunFailedError(
            f"The winner has no score yet: its test failed {MOST_ATTEMPTS} times. "
            f"See {test / 'run.log'}."
        )
    facts = _describe(winner) | {"confirm_value": values.get(winner), "test_seeds": test_seeds}
    if scores := tested.get(winner):
        facts |= {"test_value": fmean(scores), "test_interval": stats.mean_interval(scores)}
        if baseline := tested.get(preset):
            facts["preset_value"] = fmean(baseline)
        if baseline and winner is not preset:
            facts["difference"] = fmean(scores) - fmean(baseline)
            facts["difference_interval"] = stats.difference_interval(scores, baseline)
    return Verdict(
        facts, winner.config.model_copy(update={"seeds": test_seeds}), winner.folder("test")
    )


def lacks_its_score(study: RunReader) -> bool:
    """0.1.0 called a study finished even if an error had cut its winner's test short."""
    winner = study.summary.get("winner", {})
    is_unscored = bool(winner.get("test_seeds")) and winner["test_value"] is None
    return is_unscored and not _ran_its_course(study.folder / study.summary["representative"])


def _ran_its_course(folder: Path) -> bool:
    """To diverge is a result, which another attempt would only repeat. An error is none."""
    return (folder / RECORD).exists() and "ended_at" in RunReader.read(folder).summary


def _train(
    study: Study, stage: str, candidates: Sequence[Candidate], seeds: list[int]
) -> dict[Candidate, list[float]]:
    """Each seed's score, for the candidates that do not fail, in the order they were given."""
    scores: dict[Candidate, list[float]] = {}

    def end(candidate: Candidate, result: JobResult) -> None:
        folder, failure = candidate.folder(stage), result.error
        if not failure:
            try:
                scores[candidate] = study.scores(folder)
            except RunFailedError as error:
                failure = str(error)
        outcome = f"failed. {failure}" if failure else f"scored {fmean(scores[candidate]):.5g}"
        study.writer.say(f"{folder.replace('-', ' ').capitalize()} {outcome}")

    def assign(candidate: Candidate) -> Assignment:
        config = candidate.config.model_copy(update={"seeds": seeds})
        description = f"Fresh seeds to {stage} {show_params(candidate.params)}."
        tags = {"rltrack.stage": stage}
        job = study.job(candidate.folder(stage), "group", config, description, tags)
        return Assignment(job, partial(end, candidate), is_retried=True)

    purpose = "Choosing the winner" if stage == "confirm" else "Scoring the winner"
    study.writer.say(f"{purpose} on fresh seeds: {', '.join(map(str, seeds))}.")
    dispatch(map(assign, candidates), study.pool, study.writer)
    return {candidate: scores[candidate] for candidate in candidates if candidate in scores}


def _describe(candidate: Candidate) -> dict[str, Any]:
    unmeasured = ("confirm_value", "test_value", "test_interval", "preset_value", "difference")
    return {
        "number": candidate.number,
        "params": candidate.params,
        "search_value": candidate.search_value,
        **dict.fromkeys([*unmeasured, "difference_interval"]),
        "test_seeds": [],
    }
