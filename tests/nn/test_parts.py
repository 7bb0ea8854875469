import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions, nn

from rltrack import Task
from rltrack.core.agent import Random
from rltrack.nn import (
    Categorical,
    Every,
    Gaussian,
    Network,
    NetworkConfig,
    Target,
    advantages,
    huber,
)

TASK = Task((50,), "continuous", 2)


@given(st.lists(st.tuples(st.floats(-5, 5), st.sampled_from([0, 0.5, 0.95, 1])), min_size=1))
def test_advantages_match_the_backward_recursion(rows):
    wanted, following = [], 0
    for error, decay in reversed(rows):
        following = error + decay * following
        wanted.insert(0, following)
    errors, decays = torch.tensor(rows, dtype=torch.float64).T
    assert advantages(errors, decays).tolist() == pytest.approx(wanted, abs=1e-9)


def test_huber_matches_torch():
    error = torch.linspace(-3, 3, 25)
    wanted = nn.functional.huber_loss(error, 0 * error, reduction="none", delta=0.7)
    torch.testing.assert_close(huber(error, 0.7), wanted)


def test_distributions_match_torch():
    torch.manual_seed(0)
    x, log_std, action = torch.randn(4, 3), torch.randn(3), torch.randn(4, 3)
    normal = distributions.Independent(distributions.Normal(x, log_std.exp()), 1)
    pairs = [
        (Gaussian(x, log_std), normal, action),
        (Categorical(x), distributions.Categorical(logits=x), torch.tensor([0, 2, 1, 2])),
    ]
    for ours, theirs, value in pairs:
        torch.testing.assert_close(ours.log_prob(value), theirs.log_prob(value))
        torch.testing.assert_close(ours.entropy(), theirs.entropy())


def test_categorical_samples_come_at_their_probabilities():
    probabilities = torch.tensor([0.1, 0.6, 0.3])
    samples = Categorical(probabilities.log().expand(20_000, 3)).sample(Random(0))
    torch.testing.assert_close(samples.bincount() / 20_000, probabilities, atol=0.01, rtol=0)


def test_a_target_starts_as_a_copy_and_follows():
    network = nn.Linear(1, 1, bias=False)
    nn.init.constant_(network.weight, 2)
    target, one = Target(network), torch.ones(1)
    nn.init.constant_(network.weight, 10)
    assert not target(one).requires_grad
    for tau, wanted in [(0.0, 2), (0.25, 4), (1.0, 10)]:
        target.follow(tau)
        assert target(one).item() == wanted


def test_every_fires_once_for_each_multiple_passed():
    every = Every(5)
    assert [every(torch.tensor(n)).item() for n in (1, 5, 5, 9, 17, 19)] == [0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "elu", "tanh", "sigmoid"])
def test_activations_follow_hidden_layers_only(activation):
    layers = Network(TASK, 3, NetworkConfig(hidden=[7, 5], activation=activation)).layers
    names = [type(layer).__name__.lower() for layer in layers]
    assert names == ["linear", activation.replace("_", "")] * 2 + ["linear"]
    assert [layer.out_features for layer in layers[::2]] == [7, 5, 3]


@pytest.mark.parametrize(
    ("init", "variance"),
    [
        ("torch", 1 / 150),
        ("xavier_uniform", 2 / 250),
        ("xavier_normal", 2 / 250),
        ("orthogonal", 2 / 200),
        ("uniform", 0.3**2 / 3),
        ("normal", 0.3**2),
    ],
)
def test_initial_weights_have_the_right_spread(init, variance):
    torch.manual_seed(0)
    network = Network(TASK, 1, NetworkConfig(hidden=[200], init=init, init_scale=0.3))
    assert network.layers[0].weight.var().item() == pytest.approx(variance, rel=0.05)
