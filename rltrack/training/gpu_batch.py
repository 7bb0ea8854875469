"""Only for a GPU: jobs that share graphs step together, so that one call serves them all."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from rltrack.engines.compiled import GraphSet
from rltrack.engines.gpu.joint import JointEngine
from rltrack.training.loop import advance
from rltrack.training.plan import Plan

if TYPE_CHECKING:
    from rltrack.training.concurrent import IsolatedRunner


class GpuBatch:
    def __init__(self, plan: Plan, graphs: GraphSet) -> None:
        self._graphs = graphs
        self._n_seeds, self._n_streams = len(plan.config.seeds), plan.task.n_streams
        self._update_period = plan.ticks_between_bursts()
        self._capacity = 1
        self._in_phase: set[IsolatedRunner] = set()
        self._ticks = 0

    def grow(self, n_jobs: int) -> bool:
        """Make room for so many jobs. Whether that took new graphs."""
        if n_jobs <= self._capacity:
            return False
        self._capacity = 1 << (n_jobs - 1).bit_length()  # few sizes, as each is captured anew
        self._graphs.resize(self._capacity * self._n_seeds)
        return True

    def remove(self, runner: "IsolatedRunner") -> None:
        self._in_phase.discard(runner)

    def train(
        self, runners: Sequence["IsolatedRunner"], until: Callable[[], object]
    ) -> list["IsolatedRunner"]:
        """Step those that are still compiled, until one of them stops. Returns them."""
        batch = _batchable(runners)
        with ExitStack() as turns:
            for runner in reversed(batch):  # all draw from the oldest's global generators
                turns.enter_context(runner.turn())
            while batch:
                # Updates share a call only if they fall on the same step. A new job waits for that.
                self._in_phase.update(filter(self._is_in_phase, batch))
                self._step([one for one in batch if one in self._in_phase])
                self._ticks += 1
                if until() or _batchable(runners) != batch:
                    break
        return batch

    def _is_in_phase(self, runner: "IsolatedRunner") -> bool:
        ticks = runner.training.group.step // self._n_streams
        return (ticks - self._ticks) % self._update_period == 0

    def _step(self, runners: Sequence["IsolatedRunner"]) -> None:
        members = [member for one in runners for member in one.training.members]
        for member in members:
            member.episode_log.share_time(len(members))
        ended = advance(members, JointEngine({one.engine: one.guard for one in runners}))
        compiling = sum(one.engine.setup_seconds for one in runners)
        for number, runner in enumerate(runners):
            runner.engine.setup_seconds = compiling  # all have waited for it
            if not runner.error:
                with runner.guard():
                    own = ended[number * self._n_seeds : (number + 1) * self._n_seeds]
                    runner.training.trainer.follow_step(own)


def _batchable(runners: Sequence["IsolatedRunner"]) -> list["IsolatedRunner"]:
    return [one for one in runners if one.is_running and one.engine.name == "compiled"]
