"""Where a step of a real run goes: its Python calls, and the shares of its time."""

import ctypes
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from io import StringIO
from types import FrameType
from typing import Any, NamedTuple
from unittest.mock import patch

from contender import STEPS
from workloads import Workload

PARTS = "Env", "Matrix products", "Other compiled code", "The rest"
_SECONDS = 2
_STOPWATCH = """
double product_seconds;
int clock_gettime(int, long *);
static double now(void) { long time[2]; clock_gettime(1, time); return time[0] + time[1] * 1e-9; }
"""


class StepProfile(NamedTuple):
    calls: float
    """Of Python's functions and built-in ones, as cProfile counts them."""
    env_calls: float
    microseconds: float
    shares: list[float]


def profile_step(work: Workload) -> StepProfile:
    import rltrack
    from rltrack.engines.cpu import lowering
    from rltrack.engines.cpu.program import Program
    from rltrack.system import compiler
    from rltrack.training.trainer import Trainer

    profiler = _Profiler(work, Trainer.train)
    multiply, build, bind = lowering.multiply, compiler.build, Program.bind
    patches = [
        (lowering, "multiply", lambda *args: [_with_stopwatch(one) for one in multiply(*args)]),
        (
            compiler,
            "build",
            lambda c, *args, **kw: profiler.watch(build(_STOPWATCH + c, *args, **kw)),
        ),
        (Program, "bind", lambda *args: profiler.timed(bind(*args), "code")),
        (Trainer, "train", lambda trainer, until: profiler.profile(trainer)),
    ]
    with ExitStack() as stack:
        for one in patches:
            stack.enter_context(patch.object(*one))
        stack.enter_context(patch.dict(os.environ, OMP_NUM_THREADS="1"))
        home = stack.enter_context(tempfile.TemporaryDirectory())
        settings = {"eval.every": 0, "checkpoint.every": STEPS, "loggers": [], "device": "cpu"}
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()), suppress(KeyboardInterrupt):
            rltrack.train(**work.config(STEPS), **settings, home=home)
    return profiler.result


def _with_stopwatch(step: Any) -> Any:
    """A product's transposes count with it, as they would in a BLAS."""
    if not hasattr(step, "body"):
        return step
    return replace(step, body=f"double t = now();\n{step.body}\nproduct_seconds += now() - t;")


class _Profiler:
    result: StepProfile

    def __init__(self, work: Workload, train: Callable[..., None]) -> None:
        self._period, self._train = max(work.cycle, 100), train
        self._spent: Counter[str] = Counter()
        self._stopwatches: list[ctypes.c_double] = []

    def watch(self, library: ctypes.CDLL) -> ctypes.CDLL:
        self._stopwatches.append(ctypes.c_double.in_dll(library, "product_seconds"))
        return library

    def timed(self, function: Callable[..., Any], account: str) -> Callable[..., Any]:
        spent, now = self._spent, time.perf_counter

        def timed_call(*args: Any, **kwargs: Any) -> Any:
            began = now()
            result = function(*args, **kwargs)
            spent[account] += now() - began
            return result

        return timed_call

    def profile(self, trainer: Any) -> None:
        self._trainer, [self._member] = trainer, trainer._members
        self._run(_SECONDS)
        calls, env_calls = self._count_calls()
        for env in (adapter._env for adapter in self._member.envs._adapters):
            env.step, env.reset = self.timed(env.step, "env"), self.timed(env.reset, "env")
        self._spent.clear()
        for stopwatch in self._stopwatches:
            stopwatch.value = 0
        steps, whole = self._run(_SECONDS)
        products = sum(stopwatch.value for stopwatch in self._stopwatches)
        parts = [self._spent["env"], products, self._spent["code"] - products]
        shares = [part / whole for part in (*parts, whole - sum(parts))]
        self.result = StepProfile(calls, env_calls, 1e6 * whole / steps, shares)
        raise KeyboardInterrupt

    def _run(self, seconds: float) -> tuple[int, float]:
        """Train for whole periods, until there have been updates. Returns the steps and seconds."""
        member, first, began = self._member, self._member.step, time.perf_counter()
        while (
            member.step == first or member.n_updates < 10 or time.perf_counter() < began + seconds
        ):
            goal = (member.step // self._period + 1) * self._period
            self._train(self._trainer, lambda goal=goal: member.step >= goal)
        return member.step - first, time.perf_counter() - began

    def _count_calls(self) -> tuple[float, float]:
        counts: Counter[bool] = Counter()

        def count(frame: FrameType | None, event: str, _: Any) -> None:
            is_stopwatch = frame and frame.f_code.co_name == "timed_call"
            if event in ("call", "c_call") and not is_stopwatch:
                while frame and not frame.f_globals.get("__name__", "").startswith("gymnasium"):
                    frame = frame.f_back
                counts[frame is not None] += 1

        sys.setprofile(count)
        steps, _ = self._run(_SECONDS / 2)
        sys.setprofile(None)
        return counts.total() / steps, counts[True] / steps
