"""Finding out whether the search's best trials are really good.

The best of many noisy scores is partly luck. So the top trials and the untuned config get more
seeds, on which the winner is chosen; and it is scored on seeds that chose nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from rltrack import stats
from rltrack.analysis.trials import Row, rank, trial_folder
from rltrack.config.ranges import Choice, Range
from rltrack.config.schema import RunConfig
from rltrack.errors import InputError, RunFailedError
from rltrack.execution.pool import MOST_ATTEMPTS
from rltrack.storage.record import RunRecord, is_started
from rltrack.tuning.candidates import Candidate, Selection, copies_among, train_parts
from rltrack.tuning.definition import Definition
from rltrack.tuning.racing import Racing
from rltrack.tuning.study import Study

_MARGIN = 0.05  # of the range, on its own scale


def edges_of(params: Mapping[str, Any], definition: Definition) -> dict[str, str]:
    """`low` or `high` for each key at an edge, unless the option itself allows nothing beyond."""
    edges = {}
    for key, values in definition.space.items():
        if key in params and (found := _edge(values, params[key])):
            edge, beyond = found
            try:
                definition.config_for({**params, key: beyond})
            except InputError:
                continue
            edges[key] = edge
    return edges


def _edge(values: Range, value: Any) -> tuple[str, float] | None:
    """Which edge, and a value just beyond it. Of two choices, either would be at one."""
    if value not in values:
        return None
    if isinstance(values, Choice):
        numbers = values.values
        if len(numbers) < 3 or not all(type(one) in (int, float) for one in numbers):
            return None
        low, high = min(numbers), max(numbers)
        place = 0 if value == low else 1 if value == high else 0.5
        is_whole = all(type(one) is int for one in numbers)
    else:
        low, high, place, is_whole = values.low, values.high, values.place(value), values.is_whole
    step = 1 if is_whole else (high - low) * 1e-9
    if place <= _MARGIN:
        return "low", low - step
    return ("high", high + step) if place >= 1 - _MARGIN else None


@dataclass(frozen=True)
class Verdict:
    winner: dict[str, Any]
    config: RunConfig
    """The winner's, with the seeds that it was scored on."""
    folder: str
    """Of the job that stands for the study."""


def choose_winner(study: Study, rows: Sequence[Row], *, is_out_of_time: bool = False) -> Verdict:
    definition, n_top = study.definition, study.definition.tune.confirm.top
    copies = copies_among(rows, definition)
    distinct = [row for row in rows if row["number"] not in copies]
    ranking = rank(distinct, minimize=study.objective.minimize)
    preset = Candidate.untuned(ranking, definition)
    if definition.tune.race:
        candidates = [Candidate.of_trial(row, definition) for row in ranking]
        racing = Racing(study, rows)
        judged = [row["params"] for row in rows if _is_judged(row)]
        if racing.has_preset or not any(map(definition.is_untuned, judged)):
            candidates.append(preset)
        choice = racing.choose(candidates, is_brief=is_out_of_time)
    else:
        top = [Candidate.of_trial(row, definition) for row in ranking[: max(n_top, 1)]]
        choice = _confirm(study, top, preset) if n_top else Selection(top[0], None)
    winner = choice.winner
    if n_top:
        is_untuned = definition.is_untuned(winner.params)
        return _test(study, choice._replace(winner=preset) if is_untuned else choice, preset)
    assert winner.number is not None
    return Verdict(_describe(study, winner), winner.config, trial_folder(winner.number))


def lacks_its_score(study: RunRecord) -> bool:
    """0.1.0 called a study finished even if an error had cut its winner's test short."""
    winner = study.summary.winner
    is_unscored = bool(winner.get("test_seeds")) and winner["test_value"] is None
    return is_unscored and not _ran_its_course(study.folder / study.summary.representative)


def _is_judged(row: Row) -> bool:
    """An error may have been passing, but a trial that has diverged would do so again."""
    return row["state"] != "FAIL" or "Diverged" in (row["failure"] or "")


def _confirm(study: Study, top: Sequence[Candidate], preset: Candidate) -> Selection:
    """Without a race, each candidate is trained on the same fresh seeds."""
    candidates = [*(one for one in top if not study.definition.is_untuned(one.params)), preset]
    if len(candidates) == 1:
        return Selection(preset, None)
    seeds = study.definition.confirm_seeds
    study.writer.say(f"Choosing the winner on fresh seeds: {', '.join(map(str, seeds))}.")
    confirmed = train_parts(study, {one: one.part("confirm", seeds) for one in candidates})
    values = {one: study.aggregate(scores) for one, scores in confirmed.items()}
    if not values:
        raise RunFailedError("Every candidate for the winner failed on fresh seeds.")
    winner = (min if study.objective.minimize else max)(values, key=values.__getitem__)
    finalists = [{"number": one.number, "seeds": seeds, "score": values[one]} for one in values]
    study.writer.summarize(finalists=finalists)
    searched = [] if winner.number is None else [trial_folder(winner.number)]
    return Selection(winner, values[winner], [*searched, winner.folder("confirm")])


def _test(study: Study, choice: Selection, preset: Candidate) -> Verdict:
    winner, value, folders = choice
    seeds, envs = study.definition.test_seeds, study.definition.env_names
    study.writer.say(f"Scoring the winner on fresh seeds: {', '.join(map(str, seeds))}.")
    tested = train_parts(study, {one: one.part("test", seeds) for one in (winner, preset)})
    for test in study.folders(winner.folder("test")):
        if not _ran_its_course(test):
            raise RunFailedError(
                f"The winner has no score yet: its test failed {MOST_ATTEMPTS} times. "
                f"See {test / 'run.log'}."
            )
    facts = _describe(study, winner) | {"confirm_value": value, "test_seeds": seeds}
    if scores := tested.get(winner):
        earlier = [score for folder in folders for score in study.scores(folder)]
        interval = stats.held_out_interval(scores, earlier)
        facts |= {"test_value": fmean(scores), "test_interval": interval, "test_scores": scores}
        if baseline := tested.get(preset):
            facts |= {"preset_value": fmean(baseline), "preset_scores": baseline}
            own = interval if winner is preset else stats.held_out_interval(baseline)
            study.writer.summarize(preset_interval=own)
        if baseline and winner is not preset:
            facts["difference"] = fmean(scores) - fmean(baseline)
            facts["difference_interval"] = stats.difference_interval(scores, baseline)
        if len(envs) > 1:
            facts["envs"] = _on_each_env(study, choice, preset if baseline else None)
    config = winner.config.model_copy(update={"seeds": seeds})
    return Verdict(facts, config, winner.folder("test"))


def _on_each_env(study: Study, choice: Selection, preset: Candidate | None) -> list[dict[str, Any]]:
    """The test's scores in each env's own units."""
    own = study.scores_by_env(choice.winner.folder("test"))
    earlier = [study.scores_by_env(folder) for folder in choice.folders]
    untuned = study.scores_by_env(preset.folder("test")) if preset else None
    return [
        {
            "env": env,
            "test_value": fmean(own[index]),
            "test_interval": stats.held_out_interval(
                own[index], [score for job in earlier for score in job[index]]
            ),
            "preset_value": fmean(untuned[index]) if untuned else None,
            "scale": study.scale.ranges[index],
        }
        for index, env in enumerate(study.definition.env_names)
    ]


def _ran_its_course(folder: Path) -> bool:
    """To diverge is a result, which another attempt would only repeat. An error is none."""
    return is_started(folder) and RunRecord.read(folder).summary.ended_at is not None


def _describe(study: Study, candidate: Candidate) -> dict[str, Any]:
    unmeasured = ("confirm_value", "test_value", "test_interval", "preset_value", "difference")
    return {
        "number": candidate.number,
        "params": candidate.params,
        "search_value": candidate.search_value,
        **dict.fromkeys([*unmeasured, "difference_interval"]),
        "test_seeds": [],
        "test_scores": [],
        "preset_scores": [],
        "at_edge": edges_of(candidate.params, study.definition),
    }
