"""Several jobs in one process. They take turns, and those whose agents are alike share graphs."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from typing import cast

import numpy as np
import torch

from rltrack.engines.compiled import CompiledEngine, GraphSet
from rltrack.engines.devices import is_device_fault
from rltrack.engines.gpu.joint import JointEngine
from rltrack.engines.signature import batching_key
from rltrack.envs.errors import EnvError, HungError
from rltrack.errors import describe
from rltrack.system import interrupts
from rltrack.tracking.writer import Writers
from rltrack.training.assembly import Training
from rltrack.training.callbacks.stopping import Judge
from rltrack.training.group import Group
from rltrack.training.job import Job, JobResult
from rltrack.training.loop import advance
from rltrack.training.run import abandon, fail, finish, process_for


class Attempt:
    """It has its own global generators, clock and errors, as it would in a process of its own."""

    training: Training

    def __init__(self, job: Job) -> None:
        self.job = job
        self.writers: Writers | None = None
        self.error: Exception | None = None
        self._cleanup = ExitStack()
        self._group: Group | None = None
        self._generators = random.getstate(), np.random.get_state(), torch.get_rng_state()
        self._paused_at = time.monotonic()
        self._is_between_steps = False

    @property
    def is_running(self) -> bool:
        return not self.error and self.training.group.is_running

    def start(self, judge: Judge | None) -> None:
        with self.turn(), self.guard():
            self.writers = self.job.open_writers()
            self.training = Training(self.job, self.writers, self._cleanup, judge)
            self._group = self.training.group

    def end(self) -> JobResult:
        with self.turn(), self.guard():
            with self._cleanup:
                if not self.error:
                    self.training.trainer.end()
            if not self.error:
                return finish(self.training.group)
        assert self.error
        return JobResult.of_failure(fail(self.writers, self.error))

    def suspend(self, reason: str) -> None:
        """Leave it to be resumed: from here, or from its last checkpoint if a step was cut."""
        with suppress(Exception), self._cleanup:  # whatever has stopped it may stop this too
            if self._is_between_steps and not self.error:
                with self.turn():
                    self.training.checkpoint()
        abandon(self.writers, "KILLED", reason)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """All its work is done inside one."""
        random.setstate(self._generators[0])
        np.random.set_state(self._generators[1])
        torch.set_rng_state(self._generators[2])
        for member in self._group.members if self._group else ():
            member.episode_log.discount_time(time.monotonic() - self._paused_at)
        self._is_between_steps = False
        yield
        self._is_between_steps, self._paused_at = True, time.monotonic()
        self._generators = random.getstate(), np.random.get_state(), torch.get_rng_state()

    @contextmanager
    def guard(self) -> Iterator[None]:
        """An error inside fails this job and goes no further, unless it is the GPU's."""
        try:
            yield
        except HungError as error:
            self.error = self.error or EnvError(str(error)).with_traceback(error.__traceback__)
        except Exception as error:
            if is_device_fault(error):
                raise
            self.error = self.error or error


class Ensemble:
    """A place has a slot for each of a job's seeds. One that is left is given to the next job."""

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
        self._slot_newcomers()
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

    def _slot_newcomers(self) -> None:
        """All at once, so that a graph is made in the size that they need."""
        alike = defaultdict(list)
        for attempt in self._newcomers:
            if attempt.is_running and attempt.training.group.engine.name == "compiled":
                members = attempt.training.members
                alike[batching_key(members[0].learner) or attempt, len(members)].append(attempt)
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
