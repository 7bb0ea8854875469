"""TQC, CrossQ and gSDE, against their equations."""

from copy import deepcopy
from itertools import product

import pytest
import torch
from torch.nn.functional import batch_norm, huber_loss

from rltrack import InputError, Task
from rltrack.core.agent import Random
from rltrack.nn import NetworkConfig, StateDependentActor
from rltrack_builtin.agents.crossq import BatchRenorm, CrossQ
from support.agents import N, assert_metrics, batch_for, make


def test_tqc():
    agent = make("tqc", n_critics=2, n_quantiles=3, dropped_quantiles=1)
    batch, old = batch_for(agent), deepcopy(agent)
    alpha, (action, log_prob) = old.log_temperature.exp(), old.sample(batch.next_obs)
    atoms, quantiles = (
        old.target_critics(batch.next_obs, action),
        old.critics(batch.obs, batch.action),
    )
    losses = []
    for row, critic, i in product(range(N), range(2), range(3)):
        for atom in sorted(atoms[:, row].flatten())[:4]:
            goal = batch.reward[row] + batch.discount[row] * (atom - alpha * log_prob[row])
            value, level = quantiles[critic, row, i], (i + 0.5) / 3
            side = level if goal >= value else 1 - level
            losses.append(batch.weight[row] * side * huber_loss(value, goal))
    update = agent.update(batch)
    action, log_prob = old.sample(batch.obs)
    actor_loss = alpha * log_prob.mean() - agent.critics(batch.obs, action).mean()
    assert_metrics(update, {"loss/critic": torch.stack(losses).mean(), "loss/actor": actor_loss})


def test_crossq_sees_both_steps_in_one_batch_and_its_actor_changes_no_statistics():
    agent = make("crossq")
    batch, old = batch_for(agent), deepcopy(agent)
    action, log_prob = old.sample(batch.next_obs)
    joined = torch.cat([batch.obs, batch.next_obs]), torch.cat([batch.action, action])
    values = old.values(*joined, learns=True)
    soft_value = values[:, N:].amin(0) - old.log_temperature.exp() * log_prob
    errors = values[:, :N] - batch.reward - batch.discount * soft_value
    assert_metrics(agent.update(batch), {"loss/critic": batch.weight @ (errors**2).mean(0) / N})
    assert torch.equal(agent.act(batch.obs), old.act(batch.obs))

    before = deepcopy(agent.critics.state_dict())
    agent.delayed_update(batch)
    torch.testing.assert_close(agent.critics.state_dict(), before, rtol=0, atol=0)
    assert not torch.equal(agent.act(batch.obs), old.act(batch.obs))


def test_renormalizing_is_batch_norm_at_first_and_then_follows_the_running_statistics():
    norm = BatchRenorm(3, CrossQ.Config(norm_warmup=1, norm_momentum=0.5))
    rows = torch.linspace(-2, 3, 24).view(8, 3)
    plain = batch_norm(rows, None, None, training=True, eps=1e-3)
    torch.testing.assert_close(norm(rows, learns=True), plain)
    torch.testing.assert_close(norm.mean, rows.mean(0) / 2)
    by_running = norm(rows, learns=False)
    torch.testing.assert_close(norm(rows, learns=True), by_running)


def test_state_dependent_noise_lasts_its_time_and_has_the_stated_spread():
    torch.manual_seed(0)
    task, random = Task((3,), "continuous", 2, n_streams=4000), Random(0)
    actor = StateDependentActor(task, NetworkConfig(hidden=[8]), -1.0, sample_freq=2)
    obs = torch.randn(3).expand(4000, 3)
    with torch.no_grad():
        (first, policy), (second, _), (third, _) = (actor.explore(obs, random) for _ in range(3))
        actor.expire()
        fourth, _ = actor.explore(obs, random)
    assert torch.equal(first, second)
    assert (third != second).all()
    assert (fourth != third).all()
    torch.testing.assert_close(first.std(0), policy.log_std[0].exp(), rtol=0.05, atol=0)


def test_state_dependent_noise_is_refused_for_discrete_actions():
    with pytest.raises(InputError, match=r"agent\.use_sde needs continuous"):
        make("ppo", "discrete", use_sde=True)
