"""One job in a process that it shares with others."""

import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import torch

from rltrack.engines.devices import is_device_fault
from rltrack.envs.failures import EnvError, HungError
from rltrack.training.assembly import Training
from rltrack.training.callbacks.stopping import Judge
from rltrack.training.group import Group
from rltrack.training.job import Job, JobResult
from rltrack.training.run import abandon, fail, finish
from rltrack.training.writers import Writers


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
