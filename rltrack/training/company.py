"""The jobs that one worker trains at once."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count

from rltrack import interrupts
from rltrack.engines.likeness import likeness
from rltrack.errors import describe
from rltrack.training.attempt import Attempt
from rltrack.training.callbacks.stopping import Judge
from rltrack.training.ensemble import Ensemble
from rltrack.training.job import Job, JobResult
from rltrack.training.run import process_for

_STEPS_A_TURN = 100


class Company:
    """Jobs whose agents are alike share graphs. Those that do not step together take turns.

    with Company(on_end).in_process_for(jobs[0]) as company:
        for job in jobs:
            company.admit(job)
        while company:
            company.take_turns()
    """

    def __init__(self, on_end: Callable[[Job, JobResult], None]) -> None:
        self._on_end = on_end
        self._attempts: list[Attempt] = []
        self._newcomers: list[Attempt] = []
        self._ensembles: dict[Hashable, Ensemble] = {}

    def __bool__(self) -> bool:
        return bool(self._attempts)

    @contextmanager
    def in_process_for(self, job: Job) -> Iterator["Company"]:
        """All must have its device and its kind of env. An error leaves them to be resumed."""
        with process_for(job, self._say) as self._device:
            try:
                yield self
            except BaseException as error:
                reason = describe(error) if isinstance(error, Exception) else "Interrupted."
                for attempt in self._attempts:
                    attempt.suspend(reason)
                raise

    def admit(self, job: Job, judge: Judge | None = None) -> None:
        attempt = Attempt(job.model_copy(update={"device": self._device}))
        self._attempts.append(attempt)
        self._newcomers.append(attempt)
        attempt.start(judge)
        _heed_interrupts()

    def take_turns(self) -> None:
        """Train each job for some steps, and end those that have stopped."""
        self._seat_newcomers()
        alone = [one for one in self._attempts if one.is_running]
        for ensemble in self._ensembles.values():
            if party := ensemble.party():
                alone = [one for one in alone if one not in party]
                with ExitStack() as turns:
                    for attempt in reversed(party):  # all draw from the oldest's global generators
                        turns.enter_context(attempt.turn())
                    ensemble.train(until=_end_of_turn())
                _heed_interrupts()
        for attempt in alone:
            with attempt.turn(), attempt.guard():
                attempt.training.trainer.train(until=_end_of_turn())
            _heed_interrupts()
        for attempt in [one for one in self._attempts if not one.is_running]:
            self._end(attempt)
            _heed_interrupts()

    def _seat_newcomers(self) -> None:
        """All at once, so that a graph is made in the size that they need."""
        alike = defaultdict(list)
        for attempt in self._newcomers:
            if attempt.is_running and attempt.training.group.engine.name == "compiled":
                members = attempt.training.members
                alike[likeness(members[0].learner) or attempt, len(members)].append(attempt)
        self._newcomers.clear()
        self._ensembles = {key: one for key, one in self._ensembles.items() if one or key in alike}
        for key, attempts in alike.items():
            if key not in self._ensembles:
                self._ensembles[key] = Ensemble(attempts[0])
            self._ensembles[key].admit(attempts)

    def _end(self, attempt: Attempt) -> None:
        result = attempt.end()
        self._attempts.remove(attempt)
        for ensemble in self._ensembles.values():
            ensemble.release(attempt)
        self._on_end(attempt.job, result)

    def _say(self, text: str) -> None:
        if writers := next((one.writers for one in self._attempts if one.writers), None):
            writers.say(text)


def _end_of_turn() -> Callable[[], bool]:
    steps = count(1)
    return lambda: next(steps) >= _STEPS_A_TURN or interrupts.requested()


def _heed_interrupts() -> None:
    if interrupts.requested():
        raise KeyboardInterrupt
