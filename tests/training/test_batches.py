import numpy as np
import pytest
import torch

from rltrack import Noise, Rows
from rltrack.engines.learner import CLOCK
from rltrack.training.batches import Batches
from rltrack_builtin.buffers.rollout import Rollout
from rltrack_builtin.buffers.uniform import Uniform
from support.engines import advance, start


def columns(seed):
    rng = np.random.default_rng(seed)
    shapes = {"4": (), "8": (2,), "16": (2, 2), "12": (3,), "replaced": ()}
    made = {name: rng.random((9, *shape), np.float32) for name, shape in shapes.items()}
    return made | {"flag": rng.random(9) < 0.5}


def filled(batches, rows):
    batch = dict(batches.fill(rows, 7, 3))
    assert batch.pop(CLOCK).tolist() == [7, 3]
    return batch


def test_rows_arrive_as_numpy_takes_them_however_the_columns_change():
    places, given = np.array([8, 0, 3, 3]), {"replaced": np.ones(4, np.float32)}
    batches = Batches(None)
    for rows in (
        Rows(columns(0), places, given),
        Rows(columns(1), places[::-1], given),
        Rows(columns(2), places - 4, given),
        Rows(columns(3), places.astype(np.int32), given),
        Rows(columns(4) | {"12": np.asfortranarray(columns(4)["12"])}, places, given),
        Rows(columns(5) | {"4": np.arange(9.0)}, places, given),
        Rows(columns(6), places[:2], {}),
    ):
        np.testing.assert_equal(filled(batches, rows), dict(rows))
    assert batches._take_rows


def test_rows_of_every_short_length_arrive_whole():
    rng = np.random.default_rng(0)
    of_bytes = {str(n): rng.integers(1, 256, (9, n), np.uint8) for n in range(1, 70)}
    rows = Rows(of_bytes, np.array([8, 0, 3, 3]), {})
    np.testing.assert_equal(filled(Batches(None), rows), dict(rows))


def test_a_place_beyond_the_columns_raises():
    with pytest.raises(IndexError):
        filled(Batches(None), Rows(columns(0), np.array([0, 9]), {}))


def test_changes_to_a_batch_reach_the_inputs_and_not_the_buffer():
    stored, places = {"a": np.arange(9.0), "b": np.arange(9.0)}, np.array([4, 2])
    rows = Rows(stored | {"extra": np.arange(9)}, places, {})
    rows["a"][0] = -1
    del rows["extra"]
    np.testing.assert_equal(filled(Batches(None), rows), {"a": [-1, 2], "b": [4, 2]})
    assert stored["a"][4] == 4
    assert (rows | {"c": places}).keys() == {"a", "b", "c"}


class SamplesItself(Uniform):
    def sample(self):
        self.n_samples = getattr(self, "n_samples", 0) + 1
        return super().sample()


def test_a_buffer_with_its_own_sample_is_asked_and_learns_the_same():
    own = f"{__file__}:SamplesItself"
    pairs = [start("dqn", True, [0], buffer=one, gradient_steps=3) for one in ("uniform", own)]
    for runs, engine in pairs:
        advance(runs, engine, 12)
    (usual,), (plugin,) = (runs for runs, _ in pairs)
    assert plugin.buffer.n_samples == plugin.n_updates == 15
    assert torch.equal(usual.weights, plugin.weights)


class KeepsItsRows(Rollout):
    def add(self, transitions):
        self.kept = [*getattr(self, "kept", []), transitions]
        super().add(transitions)


def test_a_buffer_may_keep_the_arrays_that_it_is_given(no_compiler):
    [run], engine = start("a2c", True, [0], buffer=f"{__file__}:KeepsItsRows")
    advance([run], engine, 3)
    assert engine.name == "compiled"
    for name, column in run.buffer.incoming.items():
        np.testing.assert_equal(np.concatenate([one[name] for one in run.buffer.kept]), column[:3])


class Sticky(Noise):
    def apply(self, action, step):
        before, self.latest = getattr(self, "latest", action), action
        return {"action": before}


def test_a_noise_may_keep_the_action_that_it_is_given():
    [run], _ = start("dqn", False, [0], learning_starts=0)
    run.noise, output = Sticky(run.noise.config, run.task, run.noise.rng), np.zeros(1, int)
    for action in (0, 1, 0):
        output[0] = action
        run.act({"action": output})
    assert run.buffer._columns["action"][:3].tolist() == [0, 0, 1]
