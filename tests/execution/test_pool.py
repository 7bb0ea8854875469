"""Pools run any kind of job, not only training."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from rltrack.execution.job import JobResult
from rltrack.execution.local import LocalPool
from rltrack.execution.pool import Assignment, dispatch

OTHER_JOB = """
import os, sys
from rltrack.errors import RunFailedError
from rltrack.execution.job import IntermediateResult, Job, JobResult

class Counting(Job, frozen=True):
    up_to: int

    def run(self, should_continue=None):
        assert "torch" not in sys.modules
        if self.up_to < 0:
            raise RunFailedError("It cannot count down.")
        if self.title == "dies once" and not self.folder.exists():
            self.folder.mkdir()
            os._exit(3)
        for n in range(1, self.up_to + 1):
            if not should_continue(IntermediateResult(number=n, evaluations=[[(n, n)]])):
                return JobResult(outcome="pruned", score=n)
        return JobResult(outcome="finished", score=self.up_to)

    def result(self):
        return JobResult(outcome="finished", score=7) if self.title == "done before" else None
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_the_local_pool_runs_another_kind_of_job(workers, tmp_path, monkeypatch):
    (tmp_path / "counting_job.py").write_text(OTHER_JOB)
    monkeypatch.syspath_prepend(tmp_path)
    counting = __import__("counting_job").Counting
    lengths = {"short": 2, "long": 9, "wrong": -1, "dies once": 3, "done before": 1}
    results, said = {}, []
    assignments = (
        Assignment(
            counting(folder=tmp_path / title, title=title, up_to=length),
            on_end=lambda result, title=title: results.update({title: result}),
            on_report=lambda report: report.evaluations[0][-1][1] < 5,
        )
        for title, length in lengths.items()
    )
    with closing(LocalPool(workers)) as pool:
        dispatch(assignments, pool, SimpleNamespace(say=said.append))
    assert results == {
        "short": JobResult(outcome="finished", score=2),
        "long": JobResult(outcome="pruned", score=5),
        "wrong": JobResult(outcome="failed", error="It cannot count down."),
        "dies once": JobResult(outcome="finished", score=3),
        "done before": JobResult(outcome="finished", score=7),
    }
    assert said == ["dies once is run again. Its worker process died (exit code 3)."]
