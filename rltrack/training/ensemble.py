"""Jobs whose agents are alike, in the places of one set of graphs."""

from collections.abc import Callable, Sequence
from typing import cast

from rltrack.engines.compiled import CompiledEngine
from rltrack.engines.graph_set import GraphSet
from rltrack.engines.joint import JointEngine
from rltrack.training.attempt import Attempt
from rltrack.training.loop import advance


class Ensemble:
    """A place has a seat for each of a job's seeds. One that is left is given to the next job."""

    def __init__(self, first: Attempt) -> None:
        plan = first.training.group.plan
        self._n_seeds, self._cycle = len(plan.config.seeds), plan.ticks_between_bursts()
        self._n_streams = plan.task.n_streams
        self._graphs = GraphSet(plan.device, self._n_seeds)
        self._n_places = 1
        self._places: dict[Attempt, int] = {}
        self._in_step: set[Attempt] = set()
        self._ticks = 0

    def __bool__(self) -> bool:
        return bool(self._places)

    def admit(self, newcomers: Sequence[Attempt]) -> None:
        needed = len(self._places) + len(newcomers)
        if self._graphs.is_batched and needed > self._n_places:
            self._n_places = 1 << (needed - 1).bit_length()  # few sizes, as each is a capture
            self._graphs.resize(self._n_places * self._n_seeds)
            for attempt, place in self._places.items():
                self._put(attempt, place)
        for attempt in newcomers:
            self._put(attempt, min({*range(needed)} - {*self._places.values()}))

    def release(self, attempt: Attempt) -> None:
        self._places.pop(attempt, None)
        self._in_step.discard(attempt)

    def party(self) -> list[Attempt]:
        """The jobs that step together, oldest first. Only a batched graph gains by that."""
        batched = self._places if self._graphs.is_batched else ()
        return [one for one in batched if one.is_running and _engine(one).name == "compiled"]

    def train(self, until: Callable[[], object]) -> None:
        """The party, as members of one trainer, until one of its jobs stops."""
        party = self.party()
        while True:
            # Updates share a call only if they fall on the same step, so a newcomer waits for that.
            self._in_step.update(one for one in party if self._is_on_the_beat(one))
            self._step([one for one in party if one in self._in_step])
            self._ticks += 1
            if until() or self.party() != party:
                return

    def _step(self, attempts: Sequence[Attempt]) -> None:
        engines = [_engine(one) for one in attempts]
        members = [member for one in attempts for member in one.training.members]
        ended = advance(members, JointEngine({_engine(one): one.guard for one in attempts}))
        compiling = sum(engine.setup_seconds for engine in engines)
        for number, attempt in enumerate(attempts):
            engines[number].setup_seconds = compiling  # all have waited for it
            if not attempt.error:
                with attempt.guard():
                    own = ended[number * self._n_seeds : (number + 1) * self._n_seeds]
                    attempt.training.trainer.follow_step(own)

    def _is_on_the_beat(self, attempt: Attempt) -> bool:
        if attempt in self._in_step:
            return True
        return (attempt.training.group.step // self._n_streams - self._ticks) % self._cycle == 0

    def _put(self, attempt: Attempt, place: int) -> None:
        self._places[attempt] = place
        _engine(attempt).share(self._graphs, place * self._n_seeds)


def _engine(attempt: Attempt) -> CompiledEngine:
    return cast(CompiledEngine, attempt.training.group.engine)
