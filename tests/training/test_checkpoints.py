import logging
import random
from collections import deque, namedtuple
from dataclasses import dataclass
from enum import Enum, IntEnum

import numpy as np
import pytest
import torch

import rltrack
from rltrack import InputError
from rltrack.training import checkpoints
from rltrack.training.callbacks import checkpointing
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.state import capture, restore

CPU = torch.device("cpu")


class Helper:
    def __init__(self):
        self.total = 0

    def __call__(self):
        return self.total


Phase = Enum("Phase", "EARLY LATE")
Level = IntEnum("Level", "LOW HIGH")

Step = namedtuple("Step", "obs reward")


@dataclass(frozen=True, slots=True)
class Note:
    steps: list


class Component:
    def __init__(self):
        self.ring = np.zeros((500_000, 2))
        self.recent = deque(maxlen=2)
        self.by_key = {}
        self.helpers = [Helper()]
        self.rngs = (np.random.default_rng(0), random.Random(0), torch.Generator())
        self.function = len
        self.itself = self
        self.log = logging.getLogger("component")
        self.phase = Phase.EARLY
        self.by_weight = {torch.nn.Parameter(torch.ones(2)): 0}

    def draw(self):
        numpy_rng, python_rng, torch_rng = self.rngs
        return numpy_rng.random(), python_rng.random(), torch.rand((), generator=torch_rng)


def load(folder):
    return Checkpoints(folder).load(CPU, pytest.fail)


def test_whatever_a_component_holds_comes_back(tmp_path):
    old = Component()
    old.ring[-1] = 7
    old.recent.extend([np.float32(1), (2, "b"), b"c"])
    old.by_key[3, "a"] = {"flags": np.array([True]), "tensor": torch.ones(2), "set": {1}, "$": None}
    old.by_key["notes"] = [Note([Step(np.ones(2), 3)])] * 2
    old.by_key |= {tuple(np.ones(2)): Level.HIGH, Phase.LATE: frozenset([1])}
    old.by_weight, old.phase = dict.fromkeys(old.by_weight, 5), Phase.LATE
    old.helpers[0].total = 2**100
    old.draw()
    Checkpoints(tmp_path).save(capture(old), 0)

    new = Component()
    (weight,) = new.by_weight
    assert restore(new, load(tmp_path)) is new
    assert (new.by_weight[weight], new.phase, Phase.EARLY.value) == (5, Phase.LATE, 1)
    assert np.array_equal(new.ring, old.ring)
    assert (new.recent, new.recent.maxlen) == (old.recent, 2)
    assert repr(new.by_key) == repr(old.by_key)
    assert (new.helpers[0].total, new.function, new.itself) == (2**100, len, new)
    assert new.draw() == old.draw()


def test_keys_that_cannot_be_found_again_are_refused():
    with pytest.raises(TypeError, match="objects as keys"):
        restore({}, capture({Helper(): 1}))


def test_an_object_that_cannot_be_rebuilt_is_named():
    old = Component()
    old.helpers.append(Helper())
    with pytest.raises(TypeError, match="A Helper that was made after"):
        restore(Component(), capture(old))


def test_only_the_new_part_of_a_buffer_is_written_and_the_old_is_cleared_away(tmp_path):
    ring, store, rng = np.zeros(2**20), Checkpoints(tmp_path), np.random.default_rng(0)

    def save():
        store.save(capture(ring), 0)
        return {path.name: path.stat().st_ino for path in tmp_path.glob("state/chunks/*")}

    ring[: 2**19] = rng.random(2**19)
    first = save()
    assert len(first) == 16  # of 32: zeros take no room
    ring[5] = 1
    assert len(save().items() - first.items()) == 1
    for _ in range(4):
        ring[5] += 1
        assert len(save()) == 17
    assert len(list(tmp_path.glob("state/*.pt"))) == 2
    assert np.array_equal(load(tmp_path), ring)


def test_a_damaged_chunk_is_noticed(tmp_path):
    Checkpoints(tmp_path).save(capture(np.arange(2.0**16)), 0)
    next(tmp_path.glob("state/chunks/*")).write_bytes(b"garbage")
    warnings = []
    assert Checkpoints(tmp_path).load(CPU, warnings.append) is None
    assert "checksum" in warnings[0]


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT", 99)
    Checkpoints(tmp_path).save(capture(1), 0)
    with pytest.raises(InputError, match="format 99"):
        load(tmp_path)


class Payload:
    def __reduce__(self):
        return (pytest.fail, ("code in a checkpoint was run",))


def test_loading_runs_no_code(tmp_path):
    Checkpoints(tmp_path).save(Payload(), 0)
    with pytest.raises(InputError, match="refused"):
        load(tmp_path)


def test_a_class_that_says_what_it_saves_can_rename_it():
    @rltrack.saves("count")
    class Before:
        def __init__(self):
            self.count, self.cache = 3, "stale"

    @rltrack.saves(count="n_steps")
    class After:
        def __init__(self):
            self.n_steps, self.cache = 0, "fresh"

    class Derived(After):
        def __init__(self, own):
            super().__init__()
            self.own = own

    assert vars(restore(After(), capture(Before()))) == {"n_steps": 3, "cache": "fresh"}
    assert restore(Derived(1), capture(Before())).n_steps == 3
    assert restore(Derived(1), capture(Derived(2))).own == 2


@pytest.mark.parametrize(
    ("every", "seconds", "saved"),
    [(None, 0, [20, 40, 60]), (None, 1000, [20, 60]), (30, 1000, [30, 60])],
)
@pytest.mark.usefixtures("no_plots")
def test_only_the_default_checkpoints_wait_for_some_seconds(every, seconds, saved, monkeypatch):
    monkeypatch.setattr(checkpointing, "_USUAL_STEPS", 20)
    monkeypatch.setattr(checkpointing, "_FEWEST_SECONDS", seconds)
    steps = []
    monkeypatch.setattr(Checkpoints, "save", lambda _, state, step: steps.append(step))
    settings = {"checkpoint.every": every, "video.episodes": 0, "loggers": []}
    rltrack.train(agent="random", env="CartPole-v1", steps=60, **settings)
    assert steps == saved
