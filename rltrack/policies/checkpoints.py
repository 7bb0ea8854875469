"""Choosing the checkpoint that a name stands for."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from rltrack.analysis.lookup import find_run, not_found
from rltrack.config.constraints import Constraint, constraints_in, violation
from rltrack.core.tags import Tag
from rltrack.errors import InputError, suggest
from rltrack.storage.home import Home, quote
from rltrack.storage.labels import counted
from rltrack.storage.record import RunRecord

Which: TypeAlias = Literal["best", "final"]


@dataclass(frozen=True)
class Checkpoint:
    run: RunRecord
    """The seed that it comes from."""
    path: Path
    which: Which

    @property
    def seed(self) -> int:
        assert self.run.seed is not None  # rltrack has trained it
        return self.run.seed


def find_checkpoint(name: str, home: Home, which: Which | None, seed: int | None) -> Checkpoint:
    if which is not None and which not in get_args(Which):
        raise InputError(f"Unknown checkpoint {which!r}. {suggest(which, get_args(Which))}")
    if not (run := find_run(name, home)):
        raise not_found("run or study", name, home)
    return choose_checkpoint(run, which, seed)


def choose_checkpoint(run: RunRecord, which: Which | None, seed: int | None = None) -> Checkpoint:
    """By default the best one of the seed which evaluated best. Test returns choose nothing.

    Under a study's constraints it is the final one, which is what they were measured on, and of a
    seed that has kept them.
    """
    name, constraints = run.info.name, _constraints_on(run)
    which = which or ("final" if constraints else "best")
    if Tag.ORIGIN in run.info.tags or Tag.NAME not in run.info.tags:
        raise InputError(f"rltrack did not train {name!r}, so it has no policy of it to load.")
    if run.info.kind == "sweep":
        raise InputError(f"{name!r} is a sweep. Name one of its cells, as in {quote(name)}/cell-0.")
    seeds = run.seeds()
    if constraints and seed is not None and all(one.seed != seed for one in seeds):
        seeds = list({one.seed: one for one in [*seeds, *_seeds_that_chose_it(run)]}.values())
    chosen = counted(seeds) if seed is None else [one for one in seeds if one.seed == seed]
    if seeds and not chosen and seed is not None:
        known = ", ".join(str(one.seed) for one in seeds)
        raise InputError(f"{name!r} has no seed {seed}, only {known}.")
    if len(chosen) > 1:
        chosen.sort(key=lambda one: _evaluation(one, which), reverse=True)
    if constraints and seed is None and which == "final":
        if all(_violation(one, constraints) for one in chosen):
            chosen += _seeds_that_chose_it(run)
        chosen.sort(key=lambda one: _violation(one, constraints))
    for one in chosen:
        if path := one.file(f"checkpoints/{which}.pt"):
            if which == "final" and _violation(one, constraints):
                logging.getLogger("rltrack").warning(
                    "Warning: the policy of seed %s does not keep the constraints.", one.seed
                )
            return Checkpoint(one, path, which)
    raise InputError(f"{name!r} has no {which} checkpoint. {_why_none(chosen, which)}")


def every_seed(run: RunRecord, which: Which) -> list[Checkpoint]:
    """A seed that has no such checkpoint is left out, with a warning."""
    found = []
    for seed in counted(run.seeds()):
        if path := seed.file(f"checkpoints/{which}.pt"):
            found.append(Checkpoint(seed, path, which))
        else:
            logging.getLogger("rltrack").warning(
                "Warning: seed %s is left out, as it has no %s checkpoint.", seed.seed, which
            )
    return found


def _constraints_on(run: RunRecord) -> list[Constraint]:
    top = run.info
    while top.parent:
        top = top.parent
    return constraints_in(top.params)


def _seeds_that_chose_it(study: RunRecord) -> list[RunRecord]:
    """Those of a study's winner from before its test."""
    name = study.summary.representative.removeprefix("test-")
    folders = (f"confirm-{name}", name, study.summary.first_in_rank) if name else ()
    earlier = (child for child in study.children() if child.folder.name in folders)
    return [seed for child in earlier for seed in counted(child.seeds())]


def _violation(seed: RunRecord, constraints: Sequence[Constraint]) -> float:
    curves = {one.metric: seed.metric(one.metric) for one in constraints}
    return violation(constraints, {key: one.iloc[-1] for key, one in curves.items() if len(one)})


def _why_none(seeds: Sequence[RunRecord], which: Which) -> str:
    if which == "final" and not any(seed.is_finished for seed in seeds):
        return "One is saved when a seed finishes."
    if all(seed.metric("eval/return_mean").empty for seed in seeds):
        return "One is saved after the first evaluation, which it has not had yet."
    if any(not seed.has_ended for seed in seeds):
        return "One is on its way."
    return "It was never saved, has not been delivered, or has been deleted."


def _evaluation(seed: RunRecord, which: Which) -> float:
    scores = seed.metric("eval/return_mean")
    if scores.empty:
        return float("-inf")
    return scores.max() if which == "best" else scores.iloc[-1]
