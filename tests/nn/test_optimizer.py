from copy import deepcopy

import pytest
import torch
from torch import nn, optim

from rltrack.core.agent import Clock
from rltrack.nn import NetworkConfig, Optimizer

RULES = [
    ("adam", {}, optim.Adam, {}),
    ("adam", {"betas": (0.5, 0.9), "eps": 1e-3}, optim.Adam, {"betas": (0.5, 0.9), "eps": 1e-3}),
    ("adamw", {}, optim.AdamW, {}),
    ("sgd", {}, optim.SGD, {}),
    ("sgd", {"momentum": 0.9}, optim.SGD, {"momentum": 0.9}),
    ("adagrad", {}, optim.Adagrad, {"eps": 1e-8}),
    ("rmsprop", {}, optim.RMSprop, {}),
    ("rmsprop", {"alpha": 0.9, "momentum": 0.5}, optim.RMSprop, {"alpha": 0.9, "momentum": 0.5}),
]


@pytest.mark.parametrize("is_plain", [True, False])
@pytest.mark.parametrize(("rule", "options", "stock", "stock_options"), RULES)
def test_it_follows_torch_optim(rule, options, stock, stock_options, is_plain):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
    theirs, clock, lr = deepcopy(ours), Clock(horizon=20), 0.01
    extras = {} if is_plain else {"weight_decay": 0.1, "max_grad_norm": 0.3, "lr_decay": True}
    config = NetworkConfig(optimizer=rule, **options, **extras)
    optimizer = Optimizer(ours.parameters(), lr, config, clock)
    reference = stock(theirs.parameters(), lr, weight_decay=config.weight_decay, **stock_options)

    for step in range(15):
        x, y = torch.randn(8, 3), torch.randn(8, 1)
        clock.counts[0] = step
        optimizer.minimize((ours(x) - y).square().mean())
        reference.zero_grad()
        (theirs(x) - y).square().mean().backward()
        if not is_plain:
            nn.utils.clip_grad_norm_(theirs.parameters(), 0.3)
            reference.param_groups[0]["lr"] = lr * (1 - step / 20)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)


def test_it_keeps_the_gradients_from_before_clipping_only_when_asked():
    weight = torch.nn.Parameter(torch.zeros(2, 3))
    optimizer = Optimizer([weight], 0.1, NetworkConfig(max_grad_norm=0.01), Clock(1))
    optimizer.minimize(weight.sum())
    assert optimizer.gradients() == {}
    optimizer.keep_gradients()
    assert optimizer.gradients() == {}
    optimizer.minimize(7 * weight.sum())
    assert optimizer.gradients()[weight].equal(torch.full((2, 3), 7.0))
