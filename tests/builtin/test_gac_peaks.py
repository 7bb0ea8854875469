"""GAC on a task with two best actions, (0.5, 0.5) and (-0.5, -0.5)."""

import pytest
import torch

from rltrack import Batch, Task
from rltrack.policies.policy import Policy
from rltrack_builtin.agents.gac import GAC
from support import train
from support.envs import TwoPeaks

pytestmark = pytest.mark.slow

OPTIONS = {"hidden": [32, 32], "actor_lr": 3e-3, "batch_size": 16}
POINTS = torch.tensor([(0.5, 0.5), (-0.5, -0.5), (0, 0), (0.5, -0.5), (-0.5, 0.5)])


def shares(agent):
    """Of its actions: near each peak, and near their average or a mix of their coordinates."""
    actions = agent.explore(torch.zeros(2000, 1))["action"]
    high, low, *between = (torch.cdist(actions, POINTS) < 0.25).float().mean(0).tolist()
    print(f"{high:.3f} {low:.3f} {sum(between):.3f}")
    return high, low, sum(between)


def fit_to_exact_critics(seed, huber_threshold):
    """Learned critics always rate one peak a little higher, and the actor rightly follows them."""
    torch.manual_seed(seed)
    config = GAC.Config(huber_threshold=huber_threshold, lr_decay=True, **OPTIONS)
    agent = GAC(config, Task((1,), "continuous", 2, horizon=1500))
    # It proposes half the candidates, so once it favours a peak, that peak grows. Hold it still.
    agent.target_actor.follow = lambda tau: None
    agent.target_critics.forward = lambda obs, a: torch.stack([TwoPeaks.reward(a)] * 2)
    agent.target_value.forward = lambda obs: torch.full_like(obs, 0.6)
    zeros, ones = torch.zeros(16, 1), torch.ones(16)
    columns = {"reward": ones, "discount": 0 * ones, "weight": ones, "action": zeros.expand(16, 2)}
    for step in range(agent.task.horizon):
        agent.clock.steps.fill_(step)
        agent.update(Batch(obs=zeros, next_obs=zeros, **columns))
    return agent


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_actor_keeps_both_peaks_and_nothing_between(seed):
    high, low, between = shares(fit_to_exact_critics(seed, huber_threshold=0.01))
    assert min(high, low) > 0.2
    assert high + low > 0.85
    assert between < 0.05


def test_a_large_huber_threshold_blurs_them():
    high, low, _ = shares(fit_to_exact_critics(0, huber_threshold=1))
    assert high + low < 0.85


def test_a_whole_run_ends_on_the_peaks(no_plots):
    options = OPTIONS | {"batch_size": 32, "critic_lr": 0.01, "tau": 0.02, "huber_threshold": 0.01}
    dotted = {f"agent.{key}": value for key, value in options.items()}
    result = train("gac", "support.envs:TwoPeaks", steps=1500, **dotted)
    high, low, between = shares(Policy.load(result.folder / "checkpoints/final.pt").agent)
    assert high + low > 0.85
    assert between < 0.05
