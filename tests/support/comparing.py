"""Whether two runs did the very same."""

import torch

from rltrack.storage.journal import Journal
from rltrack.storage.record import RunRecord
from support import weights_of


def points_of(folder):
    """Every point in the journal, doubles included, but for those that depend on the clock."""
    return sorted(
        (key, event["step"], value)
        for event, _ in Journal(folder).read()
        if event["event"] == "metrics"
        for key, value in event["values"].items()
        if not key.startswith("time/")
    )


def assert_same_run(folder, other):
    runs = RunRecord.read(folder), RunRecord.read(other)
    assert runs[0].status == runs[1].status == "FINISHED"
    assert points_of(folder) == points_of(other)
    for ours, theirs in zip(runs[0].seeds(), runs[1].seeds(), strict=True):
        for checkpoint in ("best", "final"):
            weights = weights_of(ours.folder, checkpoint), weights_of(theirs.folder, checkpoint)
            torch.testing.assert_close(*weights, rtol=0, atol=0)
        assert len(ours.episodes())
        assert ours.episodes()[["r", "l", "step"]].equals(theirs.episodes()[["r", "l", "step"]])
        assert points_of(ours.folder) == points_of(theirs.folder)
