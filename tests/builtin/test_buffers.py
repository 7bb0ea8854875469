import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltrack import OffPolicyConfig, OnPolicyConfig, Options, SumTree, Task
from rltrack_builtin.buffers.prioritized import Prioritized
from rltrack_builtin.buffers.rollout import Rollout
from rltrack_builtin.buffers.uniform import Uniform

GAMMA = 0.5


def replay(kind=Uniform, horizon=100, schedule=None, **options):
    agent = OffPolicyConfig(**({"gamma": GAMMA, "batch_size": 200} | (schedule or {})))
    task = Task((1,), "discrete", 2, n_streams=3, horizon=horizon)
    return kind(kind.Config(**options), agent, task, np.random.default_rng(0))


def transition(number, stream=0, ending=None):
    """Its observation is its number, so a sampled row says which one it is."""
    return {
        "stream": np.array([stream]),
        "obs": np.float32([[number]]),
        "action": np.array([number % 2]),
        "extra": np.float32([-number]),
        "reward": np.float32([number + 1]),
        "next_obs": np.float32([[number + 0.5]]),
        "terminated": np.array([ending in ("terminated", "both")]),
        "truncated": np.array([ending in ("truncated", "both")]),
    }


histories = st.lists(
    st.tuples(st.integers(0, 2), st.sampled_from([None] * 4 + ["terminated", "truncated", "both"])),
    min_size=1,
    max_size=40,
)


@pytest.mark.parametrize("kind", [Uniform, Prioritized])
@given(history=histories, capacity=st.integers(1, 12), n_step=st.integers(1, 5))
def test_windows_match_a_walk_through_the_history(kind, history, capacity, n_step):
    buffer = replay(kind, capacity=capacity, n_step=n_step)
    for number, (stream, ending) in enumerate(history):
        buffer.add(transition(number, stream, ending))
    batch = buffer.sample()

    numbers = batch["obs"][:, 0].astype(int)
    assert set(numbers) == set(range(len(history))[-capacity:])
    for row, first in enumerate(numbers):
        window = []
        for number in range(first, len(history)):
            if history[number][0] == history[first][0]:
                window.append(number)
                if history[number][1] or len(window) == n_step:
                    break
        is_terminal = history[window[-1]][1] in ("terminated", "both")
        assert batch["reward"][row] == sum(GAMMA**i * (n + 1) for i, n in enumerate(window))
        assert batch["discount"][row] == (0 if is_terminal else GAMMA ** len(window))
        assert batch["next_obs"][row, 0] == window[-1] + 0.5
        assert (batch["action"][row], batch["extra"][row]) == (first % 2, -first)


@pytest.mark.parametrize(
    ("schedule", "wanted"),
    [
        ({"learning_starts": 3}, [0, 0, 1, 1, 1, 1, 1, 1]),
        ({"learning_starts": 3, "train_freq": 2, "gradient_steps": 5}, [0, 0, 0, 5, 0, 5, 0, 5]),
        ({"learning_starts": 0, "train_freq_unit": "episodes"}, [0, 0, 1, 0, 0, 1, 0, 0]),
    ],
)
def test_updates_come_due_on_schedule(schedule, wanted):
    buffer, due = replay(schedule=schedule), []
    for number in range(8):
        buffer.add(transition(number, ending="truncated" if number % 3 == 2 else None))
        due.append(buffer.take_due_updates())
    assert due == wanted


@given(
    st.lists(st.sampled_from([0, 0, 1e-9, 0.1, 3, 1e6]), min_size=1, max_size=600).filter(any),
    st.lists(st.floats(0, 1), min_size=1),
)
def test_the_sum_tree_finds_the_leaf_that_spans_each_fraction(weights, fractions):
    tree, weights = SumTree(len(weights)), np.array(weights, float)
    tree[np.arange(len(weights))] = weights
    leaves, ends = tree.find(np.array(fractions)), weights.cumsum() / weights.sum()
    assert (weights[leaves] > 0).all()
    assert (np.append(0, ends)[leaves] - 1e-12 <= fractions).all()
    assert (fractions <= ends[leaves] + 1e-12).all()


@pytest.mark.parametrize("size", [1, 16, 17, 5000])
def test_the_sum_tree_has_the_same_bits_without_a_compiler(size, monkeypatch):
    trees, rng = [SumTree(size)], np.random.default_rng(size)
    monkeypatch.setenv("CXX", "no-such-compiler")
    trees.append(SumTree(size))
    for _ in range(20):
        leaves, weights = rng.integers(size, size=50), rng.lognormal(0, 5, 50)
        for tree in trees:
            tree[leaves] = weights
        fractions = np.append(rng.random(50), [0, 1])
        np.testing.assert_equal(*([tree.find(fractions), tree.levels] for tree in trees))
        drawn = [tree.sample(9, 0.4, np.random.default_rng(0)) for tree in trees]
        np.testing.assert_equal(*drawn)
        errors = np.float32(weights[:9])
        largest = [tree.put_errors(drawn[0][0], errors, 0.01, 0.7) for tree in trees]
        assert largest[0] == largest[1] == pytest.approx((errors.max() + 0.01) ** 0.7)
    for tree, leaf in zip(trees * 2, [-1, -1, size, size], strict=True):
        with pytest.raises(IndexError, match="only the leaves"):
            tree[np.array([leaf])] = 1


def prioritized_with(errors, **options):
    buffer = replay(Prioritized, capacity=300, alpha=0.7, eps=0.01, **options)
    for number in range(len(errors)):
        buffer.add(transition(number))
    buffer.reprioritize(errors[buffer.sample()["obs"][:, 0].astype(int)])
    return buffer


def test_prioritized_frequencies_and_weights_follow_the_formulas():
    errors = np.linspace(0, 4, 20)
    buffer = prioritized_with(errors, beta=0.4, horizon=40)
    probability = (errors + 0.01) ** 0.7 / ((errors + 0.01) ** 0.7).sum()
    batches = [buffer.sample() for _ in range(100)]
    numbers = np.concatenate([batch["obs"][:, 0] for batch in batches]).astype(int)
    assert np.bincount(numbers) / len(numbers) == pytest.approx(probability, abs=0.002)

    weights = (20 * probability[numbers[:200]]) ** -0.7  # β is halfway from 0.4 to 1
    assert batches[0]["weight"] == pytest.approx(weights / weights.max(), rel=1e-5)


def test_a_new_transition_takes_the_largest_priority():
    buffer = prioritized_with(np.array([0.0, 9.0]), anneal_beta=False)
    buffer.add(transition(2))
    counts = np.bincount(buffer.sample()["obs"][:, 0].astype(int), minlength=3)
    assert abs(counts[2] - counts[1]) <= 2
    assert buffer.beta() == 0.4


def rollout(n_streams=2, **schedule):
    task = Task((1,), "discrete", 2, n_streams=n_streams)
    return Rollout(
        Options(), OnPolicyConfig(gamma=GAMMA, **schedule), task, np.random.default_rng(0)
    )


def test_a_rollout_runs_through_each_stream_and_marks_the_cuts():
    buffer = rollout(n_steps=3)
    for number, ending in enumerate([None, "truncated", "terminated", None, None, None]):
        assert buffer.rollout() is None
        buffer.add(transition(number, number % 2, ending))
    made = buffer.rollout()
    assert made["obs"][:, 0].tolist() == [0, 2, 4, 1, 3, 5]
    assert made["discount"].tolist() == [GAMMA, 0, GAMMA, GAMMA, GAMMA, GAMMA]
    assert made["episode_end"].tolist() == [False, True, True, True, False, True]
    assert buffer.rollout() is None


def test_each_epoch_deals_every_row_once_with_its_annotation():
    buffer = rollout(n_steps=4, n_epochs=3, batch_size=2)
    for number in range(9):
        buffer.add(transition(number, number % 2))
    buffer.annotate({"twice": 2 * buffer.rollout()["obs"][:, 0]})
    batches = [buffer.sample() for _ in range(buffer.take_due_updates())]
    epochs = np.concatenate([batch["obs"][:, 0] for batch in batches]).reshape(3, 8)
    assert (np.sort(epochs) == np.arange(8)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 3
    assert all((batch["twice"] == 2 * batch["obs"][:, 0]).all() for batch in batches)
    assert buffer.take_due_updates() == 0

    for number in range(9, 16):  # the ninth transition was kept for the next rollout
        buffer.add(transition(number, number % 2))
    assert sorted(buffer.rollout()["obs"][:, 0]) == list(range(8, 16))


def test_nothing_is_joined_across_a_cut():
    ring, latest = replay(capacity=2, n_step=2), rollout(n_streams=1, n_steps=3)
    for buffer in (ring, latest):
        buffer.add(transition(0))
        buffer.cut_episodes()
        buffer.add(transition(1))
    assert set(ring.sample()["discount"]) == {GAMMA}
    latest.add(transition(2))
    assert latest.rollout()["episode_end"].tolist() == [True, False, True]
