"""A job's folder on its way from a worker to the coordinator."""

import io
import pickle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rltrack import RunFailedError
from rltrack.execution.transfer import FolderChanges, apply_changes
from rltrack.training.checkpoints import Checkpoints

NAMES = st.sampled_from(["record.json", "journal.jsonl", "seed-0/run.log", "state/chunks/a"])
EDITS = st.tuples(NAMES, st.sampled_from(["wb", "ab", "delete"]), st.binary(max_size=3))


def sent(changes):
    changes.write(stream := io.BytesIO())
    return stream


def contents(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder): path.read_bytes() for path in files}


@given(st.lists(st.lists(EDITS, max_size=4), max_size=5))
def test_the_copy_follows_any_edits(rounds):
    with TemporaryDirectory() as scratch:
        worker, copy = Path(scratch, "worker"), Path(scratch, "copy")
        changes = FolderChanges(worker)
        for edits in rounds:
            for name, mode, content in edits:
                (path := worker / name).parent.mkdir(parents=True, exist_ok=True)
                if mode == "delete":
                    path.unlink(missing_ok=True)
                else:
                    with path.open(mode) as file:
                        file.write(content)
            apply_changes(sent(changes), copy)
            assert contents(copy) == contents(worker)


def test_a_copy_that_is_cut_off_anywhere_has_a_whole_checkpoint(tmp_path):
    worker, copy = tmp_path / "worker", tmp_path / "copy"
    checkpoints, changes, buffer = Checkpoints(worker), FolderChanges(worker), np.ones(2**18)
    checkpoints.save({"step": 1, "buffer": buffer}, 1)
    assert apply_changes(sent(changes), copy)
    for step in (2, 3):
        buffer[-1] = step
        checkpoints.save({"step": step, "buffer": buffer}, step)

    stream = sent(changes)
    size = stream.tell()
    assert size < buffer.nbytes / 2
    stream.seek(0)
    while stream.tell() < size:
        apply_changes(io.BytesIO(pickle.dumps(pickle.load(stream))), copy)
        state = Checkpoints(copy).load(torch.device("cpu"), pytest.fail)
        assert state["buffer"][-1] == state["step"]
    assert state["step"] == 3


def test_a_worker_cannot_write_outside_its_folder(tmp_path):
    with pytest.raises(RunFailedError, match="outside"):
        apply_changes(io.BytesIO(pickle.dumps(("../other", b"", False))), tmp_path / "own")
