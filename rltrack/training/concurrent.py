"""Several jobs in one process (`together`). They take turns, and similar agents share graphs."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import cast

import numpy as np
import torch

from rltrack.engines.compiled import CompiledEngine, GraphSet
from rltrack.engines.signature import batching_key
from rltrack.envs.errors import EnvError, HungError
from rltrack.errors import describe
from rltrack.execution.job import JobQueue, JobResult, ShouldContinue
from rltrack.system import interrupts
from rltrack.training.gpu_batch import GpuBatch
from rltrack.training.job import TrainingJob, gpu_failure
from rltrack.training.runner import JobRunner, set_up_process

_STEPS_A_TURN = 100


def run_jobs(first: TrainingJob, queue: JobQueue) -> None:
    """Train all jobs of the queue that can join `first`. An error leaves them to be resumed."""
    scheduler = _Scheduler(queue)
    with set_up_process(first, scheduler.say) as device:
        try:
            while True:
                while taken := queue.take(first):
                    scheduler.add(cast(TrainingJob, taken[0]), device, taken[1])
                if not scheduler.runners:
                    return
                scheduler.take_turns()
        except BaseException as error:
            reason = describe(error) if isinstance(error, Exception) else "Interrupted."
            for runner in scheduler.runners:
                runner.suspend(reason)
            raise


class IsolatedRunner(JobRunner):
    """It has its own global generators, clock and errors, as it would in a process of its own."""

    def __init__(self, job: TrainingJob) -> None:
        super().__init__(job)
        self.error: Exception | None = None
        self._generators = random.getstate(), np.random.get_state(), torch.get_rng_state()
        self._paused_at = time.monotonic()
        self._is_between_steps = False

    @property
    def is_running(self) -> bool:
        return not self.error and self.training.group.is_running

    @property
    def engine(self) -> CompiledEngine:
        """Of a job that shares graphs."""
        return cast(CompiledEngine, self.training.group.engine)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """All its work is done inside one."""
        random.setstate(self._generators[0])
        np.random.set_state(self._generators[1])
        torch.set_rng_state(self._generators[2])
        for member in self.training.members if hasattr(self, "training") else ():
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
            if gpu_failure(error):
                raise
            self.error = self.error or error

    def finish_or_fail(self) -> JobResult:
        with self.turn(), self.guard(), self.cleanup:
            if not self.error:
                return self.finish()
        assert self.error
        return JobResult.of_failure(self.fail(self.error))

    def suspend(self, reason: str) -> None:
        """Leave it to be resumed: from here, or from its last checkpoint if it was in a step."""
        with suppress(Exception), self.cleanup:  # whatever has stopped it may stop this too
            if self._is_between_steps and not self.error:
                with self.turn():
                    self.training.checkpoint()
        self.close_records("KILLED", reason)


class _SharedGraphs:
    """The graphs of jobs with similar agents. A job's index is free for the next when it ends."""

    def __init__(self, first: IsolatedRunner) -> None:
        plan = first.training.group.plan
        self._n_seeds = len(plan.config.seeds)
        self._graphs = GraphSet(plan.device, self._n_seeds)
        self.indices: dict[IsolatedRunner, int] = {}
        self.gpu_batch = GpuBatch(plan, self._graphs) if self._graphs.is_batched else None

    def add(self, runners: Sequence[IsolatedRunner]) -> None:
        needed = len(self.indices) + len(runners)
        if self.gpu_batch and self.gpu_batch.grow(needed):
            for runner, index in self.indices.items():
                self._share(runner, index)
        for runner in runners:
            self._share(runner, min({*range(needed)} - {*self.indices.values()}))

    def _share(self, runner: IsolatedRunner, index: int) -> None:
        self.indices[runner] = index
        runner.engine.share(self._graphs, index * self._n_seeds)


class _Scheduler:
    """Gives each job its turn."""

    def __init__(self, queue: JobQueue) -> None:
        self.runners: list[IsolatedRunner] = []
        self._queue = queue
        self._new: list[IsolatedRunner] = []
        self._shared: dict[Hashable, _SharedGraphs] = {}

    def add(self, job: TrainingJob, device: str, should_continue: ShouldContinue | None) -> None:
        runner = IsolatedRunner(job)
        self.runners.append(runner)
        self._new.append(runner)
        with runner.turn(), runner.guard():
            runner.open_records()
            runner.start(device, should_continue)
        interrupts.raise_if_requested()

    def take_turns(self) -> None:
        """Train each job for some steps, and end those that have stopped."""
        self._share_graphs()
        alone = [one for one in self.runners if one.is_running]
        for shared in self._shared.values():
            if shared.gpu_batch:
                trained = shared.gpu_batch.train(list(shared.indices), until=_end_of_turn())
                alone = [one for one in alone if one not in trained]
                interrupts.raise_if_requested()
        for runner in alone:
            with runner.turn(), runner.guard():
                runner.training.trainer.train(until=_end_of_turn())
            interrupts.raise_if_requested()
        for runner in [one for one in self.runners if not one.is_running]:
            self._end(runner)
            interrupts.raise_if_requested()

    def say(self, text: str) -> None:
        if writers := next((one.writers for one in self.runners if one.writers), None):
            writers.say(text)

    def _share_graphs(self) -> None:
        """For all new jobs at once, so that a graph is made in the size that they need."""
        similar = defaultdict(list)
        for runner in self._new:
            if runner.is_running and runner.engine.name == "compiled":
                members = runner.training.members
                similar[batching_key(members[0].learner) or runner, len(members)].append(runner)
        self._new.clear()
        self._shared = {
            key: shared for key, shared in self._shared.items() if shared.indices or key in similar
        }
        for key, runners in similar.items():
            if key not in self._shared:
                self._shared[key] = _SharedGraphs(runners[0])
            self._shared[key].add(runners)

    def _end(self, runner: IsolatedRunner) -> None:
        result = runner.finish_or_fail()
        self.runners.remove(runner)
        for shared in self._shared.values():
            shared.indices.pop(runner, None)
            if shared.gpu_batch:
                shared.gpu_batch.remove(runner)
        self._queue.finish(runner.job, result)


def _end_of_turn() -> Callable[[], bool]:
    steps = count(1)
    return lambda: next(steps) >= _STEPS_A_TURN or interrupts.requested()
