"""The rules of a race: many configs on one seed, the weak stopped early, more seeds for the best.

This only counts and decides. `Racing` drives it with real runs, and benchmarks/tuning.py
with recorded ones. Higher scores are better, costs are in whole runs, and seeds count from 0.

    while race.has_room():
        race.start(name := new_config(), seed=0)
        ...  # train while race.should_continue(name, curve), then race.end(name, 0, result)
    while run := race.next_run():
        race.start(*run)
        ...  # train to the end, then race.end(*run, result)
    race.winner()
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from statistics import fmean
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

Name = TypeVar("Name", bound=Hashable)
Curve: TypeAlias = Sequence[tuple[float, float]]
"""The share of the run that had passed at each evaluation, and the score so far."""

SEARCH_SHARE = 0.8
"""The budget's share for first seeds. Finding a good config gains more than ranking a few."""
_FIRST_CUT = 0.2
_LEAST_COST = 0.1  # so that configs which fail at once cannot keep a race going for ever
_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class Rules:
    budget: float | None
    """Without one, the caller ends the search."""
    most_seeds: int = 8
    leaders: int = 2
    """How many of the best get seeds at the same pace."""
    is_smoothed: bool = True
    """Whether a curve's points are single noisy readings, to be judged by `smoothed`."""
    aggregate: Callable[[Sequence[float]], float] = fmean
    violation: Callable[[Sequence[Any]], float] | None = None
    """In a race with constraints: from some seeds' readings, how far they are from feasible."""


class SeedOutcome(NamedTuple):
    """How one run ended. A run that was pruned, or whose worker was lost, has only a cost."""

    cost: float
    score: float | None = None
    has_failed: bool = False
    reading: Any = None
    """What the constraints are judged by."""


class Standing(NamedTuple, Generic[Name]):
    name: Name
    score: float
    seeds: list[int]
    """The seeds that have a score."""
    failure_rate: float
    readings: list[Any]
    """Those of its later seeds, as luck on the first is what made it a leader; or else that."""
    violation: float


class Race(Generic[Name]):
    def __init__(self, rules: Rules, incumbent: Name | None = None) -> None:
        """A tie goes to the `incumbent`, and otherwise to the config that entered first."""
        self.rules, self._incumbent = rules, incumbent
        self.spent = 0.0
        """A run that has not ended counts whole, so that the budget holds with many workers."""
        self.doubtful: set[Name] = set()
        """The configs that are infeasible, or may be. They stop no other."""
        self._spent_on_search = 0.0
        self._runs: dict[Name, dict[int, SeedOutcome | None]] = {}
        self._searching: set[Name] = set()
        self._at_evaluation: dict[int, dict[Name, float]] = defaultdict(dict)

    def __contains__(self, name: Name) -> bool:
        return name in self._runs

    def has_room(self) -> bool:
        """Whether the budget allows one more config."""
        if self.rules.budget is None or not self._runs:
            return True
        share = SEARCH_SHARE if self.rules.most_seeds > 1 else 1
        has_share = self._spent_on_search + 1 <= share * self.rules.budget + _ROUNDING
        return has_share and self.can_pay()

    def can_pay(self) -> bool:
        """Whether the budget allows one more run."""
        return self.rules.budget is None or self.spent + 1 <= self.rules.budget + _ROUNDING

    def start(self, name: Name, seed: int) -> None:
        if seed not in self._runs.setdefault(name, {}):
            self._runs[name][seed] = None
            self._pay(seed, 1)
            if seed == 0:
                self._searching.add(name)

    def record_curve(self, name: Name, curve: Curve) -> None:
        """Keep the curve of a config's first seed, to compare later configs with."""
        scores = _running_means(curve) if self.rules.is_smoothed else (y for _, y in curve)
        for index, score in enumerate(scores):
            self._at_evaluation[index][name] = score
        for index in range(len(curve), len(self._at_evaluation)):  # from a worker that was lost
            self._at_evaluation[index].pop(name, None)

    def should_continue(self, name: Name, curve: Curve) -> bool:
        """Whether a first seed is still among the best. Those that were stopped rank below it.

        A tie goes on: where no config has had any reward yet, nothing tells the weak apart.
        """
        self.record_curve(name, curve)
        progress, peers = curve[-1][0], self._at_evaluation[len(curve) - 1]
        if not _FIRST_CUT - _ROUNDING <= progress < 1:
            return True
        own = peers[name]
        ahead = {peer for peer, score in peers.items() if score > own}
        n_rivals = len(self._runs) - len(self._searching.difference(peers) | ahead & self.doubtful)
        return len(ahead - self.doubtful) < share_kept(progress) * n_rivals

    def end(self, name: Name, seed: int, result: SeedOutcome) -> None:
        self._runs[name][seed] = result
        self._pay(seed, max(result.cost, _LEAST_COST) - 1)
        self._searching.discard(name)

    def unfinished(self) -> list[tuple[Name, int]]:
        runs = self._runs.items()
        return [(name, seed) for name, own in runs for seed in own if own[seed] is None]

    def next_run(self, *, is_brief: bool = False) -> tuple[Name, int] | None:
        """The config that should have one more seed, and which. Lower ranks get fewer.

        Without a budget, or if it `is_brief`, the race ends when later seeds have used 20% of what
        was spent and the leader has over half of `most_seeds`.
        """
        table, most = self.standings(), self.rules.most_seeds
        if len(table) < 2 or not self.can_pay():
            return None
        if is_brief or self.rules.budget is None:
            has_had_share = self._spent_on_search <= SEARCH_SHARE * self.spent
            if has_had_share and len(self._runs[table[0].name]) > most / 2:
                return None
        priority = {
            one.name: len(self._runs[one.name]) * max(rank, self.rules.leaders)
            for rank, one in enumerate(table, 1)
            if len(self._runs[one.name]) < most
        }
        if not priority:
            return None
        name = min(priority, key=priority.__getitem__)
        return name, next(seed for seed in count() if seed not in self._runs[name])

    def standings(self) -> list[Standing[Name]]:
        """The configs whose first seed has a score: the feasible first, then by fewer failures."""
        table = []
        for name, runs in self._runs.items():
            if (first := runs[0]) and first.score is not None:
                ended = {seed: run for seed, run in sorted(runs.items()) if run}
                scores = {seed: run.score for seed, run in ended.items() if run.score is not None}
                n_failed = sum(run.has_failed for run in ended.values())
                score = self.rules.aggregate(list(scores.values()))
                readings = [ended[seed].reading for seed in scores if seed] or [first.reading]
                violation = self.rules.violation(readings) if self.rules.violation else 0
                failure_rate = n_failed / (n_failed + len(scores))
                table.append(Standing(name, score, [*scores], failure_rate, readings, violation))
        table.sort(key=lambda one: one.name != self._incumbent)
        return sorted(table, key=lambda one: (one.violation, one.failure_rate, -one.score))

    def winner(self) -> Standing[Name] | None:
        """The best feasible config among those with at least half as many seeds as any other."""
        table = [one for one in self.standings() if not one.violation]
        sound = [one for one in table if one.failure_rate == table[0].failure_rate]
        most = max((len(one.seeds) for one in sound), default=0)
        least = max(most / 2, min(most, 2) if self.rules.violation else 0)  # confirmed, if any is
        return next((one for one in sound if len(one.seeds) >= least), None)

    def _pay(self, seed: int, cost: float) -> None:
        self.spent += cost
        self._spent_on_search += cost if seed == 0 else 0


def share_kept(progress: float) -> float:
    """Half of the field passes a fifth of the run, a fifth passes 40%, and one in 13 finishes."""
    return 0.5 * (_FIRST_CUT / progress) ** 1.25


def smoothed(curve: Curve) -> float:
    """Where a noisy curve stands at its end. Its last fifth has about 60% of the weight."""
    return [*_running_means(curve)][-1]


def _running_means(curve: Curve) -> Iterator[float]:
    mean = total = 0.0
    for progress, score in curve:
        total += (weight := progress**3)
        mean += (score - mean) * (weight / total if total else 1)  # exact on a flat curve, for ties
        yield mean
