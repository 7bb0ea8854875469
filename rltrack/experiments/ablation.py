"""What each tuned value is worth: the winner against itself with that one value untuned."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from rltrack import stats
from rltrack.analysis.study_report import study_page
from rltrack.analysis.trials import read_trials
from rltrack.config.command import Config
from rltrack.config.schema import MAX_SEEDS, check_count
from rltrack.core.tags import Tag
from rltrack.errors import InputError, RunFailedError
from rltrack.execution.pool import Pool
from rltrack.experiments.study import StoredStudy
from rltrack.media.figures import save_figure
from rltrack.media.files import write_text
from rltrack.media.study_figures import draw_effects
from rltrack.storage.home import quote
from rltrack.storage.journal import Journal
from rltrack.storage.record import RunRecord
from rltrack.storage.summary import AblationSummary, Effect, WinnerSummary
from rltrack.text import count
from rltrack.tracking.artifacts import optional
from rltrack.tracking.writer import RunWriter, close_abandoned
from rltrack.tuning.context import ChildRun, StudyContext
from rltrack.tuning.definition import Definition, seeds_after, show_params
from rltrack.tuning.objectives import ScoreNormalizer
from rltrack.tuning.ranges import check_trainable
from rltrack.tuning.resolve import check_search_loads
from rltrack.tuning.resources import runs_of

FIGURE = "plots/ablation.png"


@dataclass(kw_only=True)
class Ablation(StoredStudy):
    """It adds to a study, which stays finished. Runs that an earlier one made are not repeated."""

    n_seeds: int | None = None

    def prepare(self) -> bool:
        if self.manifest.kind != "study":
            raise InputError(f"{self.name!r} is not a study, so it has no tuned values.")
        self.load_definition("storage")
        definition, n_seeds = self.definition, self.n_seeds
        if n_seeds is None:
            n_seeds = max(definition.tune.confirm.n_test_seeds, 2)
        elif n_seeds < 2:
            raise InputError("--n-seeds should be 2 or more, or there is no interval.")
        check_count("--n-seeds", n_seeds, MAX_SEEDS)
        self.seeds = seeds_after(definition.test_seeds, n_seeds)
        self.winner = _winner_of(RunRecord.named(self.home, self.name), definition)
        check_search_loads(definition)
        config = definition.config_for(self.winner["params"])
        check_trainable(config.model_copy(update={"seeds": self.seeds}))
        self.size_pool()
        return True

    def open_writer(self) -> RunWriter:
        self._ended_at = Journal(self.folder).last_time()
        return RunWriter(self.folder, reopens=False)

    def run_jobs(self, pool: Pool, writer: RunWriter) -> None:
        study = StudyContext(self.name, self.definition, writer, pool, self.tags)
        self.result = _ablate(study, self.winner, self.seeds)

    @contextmanager
    def final_status(self, writer: RunWriter) -> Iterator[None]:
        try:
            yield
        finally:
            for child in writer.reader().children():
                close_abandoned(child, "KILLED", "Interrupted.")
            writer.finish("FINISHED", at=self._ended_at)


def _winner_of(study: RunRecord, definition: Definition) -> WinnerSummary:
    name, winner = study.info.name, study.summary.winner
    if study.summary.nearest:
        raise InputError(f"{name!r} {study.summary.lack_of_winner}")
    if not (winner and (study.is_finished or study.summary.is_ablating)):
        raise InputError(f"{name!r} has not finished. Run: rltrack resume {quote(name)}")
    if not definition.tuned(winner["params"]):
        raise InputError(f"The untuned config has won {name!r}, so there is no value to revert.")
    return winner


def _ablate(study: StudyContext, winner: WinnerSummary, seeds: list[int]) -> dict[str, Any]:
    definition, writer, params = study.definition, study.writer, winner["params"]
    rows = read_trials(writer.reader())
    study.normalizer = ScoreNormalizer(row["env_values"] for row in rows if "env_values" in row)

    stem = f"ablate-trial-{winner['number']}-on-{len(seeds)}-seeds"
    parts = {"": _part(stem, definition.config_for(params), seeds, f"Keeps {show_params(params)}.")}
    effects: list[Effect] = []
    for key, value in definition.tuned(params).items():
        effect = Effect(
            key=key, tuned=value, untuned=None, value=None, effect=None, interval=None, failure=None
        )
        effects.append(effect)
        try:
            config = _reverted(definition, params, key)
        except InputError as error:
            effect["failure"] = str(error)
            continue
        effect["untuned"] = definition.params_in(config, [key]).get(key)
        folder = f"{stem}-without-{re.sub(r'[^A-Za-z0-9_.]', '_', key)}"
        parts[key] = _part(folder, config, seeds, f"Reverts {key}.")

    n_runs = len(parts) * len(seeds) * definition.n_envs
    writer.say(
        f"Reverting {count(len(effects), 'value')} on seeds {', '.join(map(str, seeds))}: "
        f"{runs_of(n_runs, definition.base.steps)}."
    )
    scores = study.train(parts)
    if not (kept := scores.get("")):
        raise RunFailedError(f"The winner failed on these seeds. See {writer.folder / stem}.")
    for effect in effects:
        if reverted := scores.get(effect["key"]):
            effect |= {"value": fmean(reverted), "effect": fmean(kept) - fmean(reverted)}
            effect["interval"] = stats.difference_interval(kept, reverted)
            folder = parts[effect["key"]].folder
            effect.update(study.constraints.measure(study.readings(folder)))  # type: ignore[typeddict-item]
            if study.cut_mark(folder):
                effect["is_cut"] = True
        elif not effect["failure"]:
            effect["failure"] = _failure_in(study.folders(parts[effect["key"]].folder))
    effects.sort(key=lambda effect: -abs(effect["effect"] or 0))
    ablation: AblationSummary = {
        "number": winner["number"],
        "seeds": seeds,
        "value": fmean(kept),
        **study.cut_mark(stem),
        **study.constraints.measure(study.readings(stem)),
        "effects": effects,
    }
    writer.summarize(ablation=ablation)
    with optional(writer, "the ablation's figure"):
        save_figure(draw_effects(effects, study.objective.label), writer.folder / FIGURE)
        writer.artifact(FIGURE)
    with optional(writer, "the study's report"):
        write_text(writer.folder / "report.html", study_page(writer.reader(), rows))
        writer.artifact("report.html")
    files = {"figure": str(writer.folder / FIGURE), "report": str(writer.folder / "report.html")}
    return {"name": study.name, **ablation, **files}


def _reverted(definition: Definition, params: dict[str, Any], key: str) -> Config:
    """To revert a choice of component also drops the options that only it has."""
    rest = {one: value for one, value in params.items() if one != key}
    chosen = definition.base_params() | rest
    return definition.config_for({k: v for k, v in rest.items() if definition.applies(k, chosen)})


def _part(folder: str, config: Config, seeds: list[int], description: str) -> ChildRun:
    config = config.model_copy(update={"seeds": seeds})
    return ChildRun(folder, "group", config, description, {Tag.STAGE: "ablate"})


def _failure_in(folders: list[Path]) -> str:
    errors = (RunRecord.read(folder).error for folder in folders if folder.exists())
    return next(filter(None, errors), "The objective gave no score.").strip().splitlines()[-1]
