"""Each agent's losses, against the equations worked out one row at a time."""

import math
from copy import deepcopy

import pytest
import torch
from torch import distributions

from rltrack import Batch
from support.agents import N, assert_metrics, batch_for, make


@pytest.mark.parametrize("loss", ["huber", "squared"])
@pytest.mark.parametrize("name", ["dqn", "ddqn"])
def test_dqn(name, loss):
    agent = make(name, "discrete", loss=loss)
    agent.target.network.layers[-1].weight.neg_()  # the two networks now prefer other actions
    batch, old, errors = batch_for(agent, next_obs=5 * torch.randn(N, 3)), deepcopy(agent), []
    old.target.follow(agent.config.tau)
    for i in range(N):
        best = (old.q if name == "ddqn" else old.target)(batch.next_obs[i]).argmax()
        goal = batch.reward[i] + batch.discount[i] * old.target(batch.next_obs[i])[best]
        errors.append(abs(old.q(batch.obs[i])[batch.action[i]] - goal))
    assert (old.q(batch.next_obs).argmax(1) != old.target(batch.next_obs).argmax(1)).any()
    losses = [e**2 if loss == "squared" else e - 0.5 if e > 1 else e**2 / 2 for e in errors]
    update = agent.update(batch)
    assert_metrics(update, {"loss/td": batch.weight @ torch.stack(losses) / N})
    torch.testing.assert_close(update.priority, torch.stack(errors))


def test_dueling_centres_the_advantages_on_the_value():
    q, obs = make("dqn", "discrete", dueling=True).q, torch.randn(N, 3)
    torch.testing.assert_close(q(obs).mean(1), q.value(q.shared(obs))[:, 0])


@pytest.mark.parametrize(("unit", "wanted"), [("steps", [0, 1, 0]), ("episodes", [0, 0, 1])])
def test_dqn_copies_its_target_by_step_or_by_episode(unit, wanted):
    agent = make("dqn", "discrete", tau=1, target_update_interval=5, target_update_unit=unit)
    batch, copied = batch_for(agent), []
    for counts in ([4, 1], [6, 4], [9, 5]):
        agent.clock.counts[:] = torch.tensor(counts)
        before = agent.q(batch.obs)
        agent.update(batch)
        copied.append(torch.equal(agent.target(batch.obs), before))
    assert copied == wanted


@pytest.mark.parametrize(
    ("tau", "interval", "wanted"), [(0.1, 1, [1, 1, 1]), (0.1, 4, [1, 0, 0]), (1, 1, [1, 0, 0])]
)
def test_only_a_soft_target_without_an_interval_moves_within_a_burst(tau, interval, wanted):
    agent = make("dqn", "discrete", tau=tau, target_update_interval=interval)
    batch = batch_for(agent)
    agent.update(batch)  # the two networks now differ
    agent.clock.counts[0] += 4
    for moves in wanted:
        target, online = (next(one.parameters()).clone() for one in (agent.target, agent.q))
        agent.update(batch)
        moved = target.lerp(online, tau * moves)
        torch.testing.assert_close(next(agent.target.parameters()), moved, rtol=0, atol=1e-7)


def test_ddpg():
    agent = make("ddpg", tau=0.25)
    batch, old = batch_for(agent), deepcopy(agent)
    next_value = old.target_critic(batch.next_obs, old.target_actor(batch.next_obs))[:, 0]
    error = old.critic(batch.obs, batch.action)[:, 0] - batch.reward - batch.discount * next_value
    update = agent.update(batch)
    actor_loss = -agent.critic(batch.obs, old.actor(batch.obs)).mean()
    assert_metrics(update, {"loss/critic": batch.weight @ error**2 / N, "loss/actor": actor_loss})
    for part in ("actor", "critic"):
        owners = [(agent, f"target_{part}"), (old, f"target_{part}"), (agent, part)]
        after, before, online = (next(getattr(*owner).parameters()) for owner in owners)
        torch.testing.assert_close(after, 0.75 * before + 0.25 * online)


def test_the_critic_has_its_own_sizes_and_decay():
    agent = make("ddpg", critic_hidden=[5], weight_decay=0.5, critic_weight_decay=0)
    assert agent.critic.layers[0].out_features == 5
    assert (agent.config.weight_decay, agent.config.for_critic().weight_decay) == (0.5, 0)


def test_td3():
    agent = make("td3", target_policy_noise=2, target_noise_clip=0.7)
    batch, old = batch_for(agent), deepcopy(agent)
    noise = (2 * old.random.normal(N, 2)).clamp(-0.7, 0.7)
    action = (old.target_actor(batch.next_obs) + noise).clamp(-1, 1)
    goal = batch.reward + batch.discount * torch.min(*old.target_critics(batch.next_obs, action))
    q1, q2 = old.critics(batch.obs, batch.action)
    loss = batch.weight @ ((q1 - goal) ** 2 + (q2 - goal) ** 2) / N
    assert_metrics(agent.update(batch), {"loss/critic": loss})
    assert torch.equal(agent.act(batch.obs), old.act(batch.obs))
    actor_loss = -agent.critics(batch.obs, old.act(batch.obs))[0].mean()
    assert_metrics(agent.delayed_update(batch), {"loss/actor": actor_loss})
    assert not torch.equal(agent.act(batch.obs), old.act(batch.obs))


@pytest.mark.parametrize(("target_entropy", "direction"), [(-50, -1), (50, 1)])
def test_sac(target_entropy, direction):
    agent = make("sac", target_entropy=target_entropy)
    batch, old = batch_for(agent), deepcopy(agent)
    alpha = old.log_temperature.exp()

    def sample(obs):
        mean, log_std = old.actor(obs).double().chunk(2, -1)
        action = (mean + log_std.exp() * old.random.normal(N, 2)).tanh()
        normal = distributions.Normal(mean, log_std.exp())
        squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
        return action.float(), squashed.log_prob(action).sum(1).float()

    action, log_prob = sample(batch.next_obs)
    soft_value = torch.min(*old.target_critics(batch.next_obs, action)) - alpha * log_prob
    errors = old.critics(batch.obs, batch.action) - batch.reward - batch.discount * soft_value
    update = agent.update(batch)
    action, log_prob = sample(batch.obs)
    wanted = {
        "loss/critic": batch.weight @ (errors**2).mean(0) / N,
        "loss/actor": (alpha * log_prob - torch.min(*agent.critics(batch.obs, action))).mean(),
    }
    assert_metrics(update, wanted)
    assert (agent.log_temperature - old.log_temperature).sign() == direction


@pytest.mark.parametrize(
    ("gae_lambda", "wanted"),
    [
        # Row 1 terminates, row 3 is truncated, and row 4 ends the rollout. V(s) is s, and γ 0.5.
        (1, [1 + 0.5 * 2, 2, 3 + 0.5 * (4 + 0.5 * 100), 4 + 0.5 * 100, 5 + 0.5 * 60]),
        (0, [1 + 0.5 * 20, 2, 3 + 0.5 * 40, 4 + 0.5 * 100, 5 + 0.5 * 60]),
        (0.5, [1 + 0.5 * (20 + 2) / 2, 2, 3 + 0.5 * (40 + 54) / 2, 54, 35]),
    ],
)
def test_returns_across_termination_and_truncation(gae_lambda, wanted):
    agent = make("a2c", gae_lambda=gae_lambda)
    agent.value = lambda obs: obs
    rollout = Batch(
        obs=torch.tensor([10.0, 20, 30, 40, 50]),
        next_obs=torch.tensor([20.0, 99, 40, 100, 60]),
        reward=torch.tensor([1.0, 2, 3, 4, 5]),
        discount=torch.tensor([0.5, 0, 0.5, 0.5, 0.5]),
        episode_end=torch.tensor([False, True, False, True, True]),
    )
    prepared = agent.prepare(rollout)
    assert prepared["value_goal"].tolist() == wanted
    assert torch.equal(prepared["advantage"], prepared["value_goal"] - rollout.obs)


def assert_steps_down(agent, old, batch, policy_loss, entropy):
    """With plain SGD at rate 1, the step is the gradient of the whole loss."""
    value_loss = (batch.value_goal - old.critic(batch.obs)[:, 0]).square().mean()
    (policy_loss + 0.3 * value_loss - 0.2 * entropy.mean()).backward()
    assert_metrics(agent.update(batch), {"loss/policy": policy_loss, "loss/value": value_loss})
    for after, before in zip(agent.parameters(), old.parameters(), strict=True):
        torch.testing.assert_close(after, before - before.grad, rtol=1e-4, atol=1e-5)


SGD = {"optimizer": "sgd", "lr": 1, "max_grad_norm": None, "value_coef": 0.3, "ent_coef": 0.2}


@pytest.mark.parametrize("epsilon", [None, 0.4])
def test_a2c(epsilon):
    agent = make("a2c", "discrete", **SGD)
    noise = {"epsilon": torch.full((N,), epsilon)} if epsilon else {}
    batch = batch_for(agent, advantage=torch.randn(N), value_goal=torch.randn(N), **noise)
    old = deepcopy(agent)
    policy = distributions.Categorical(logits=old.actor.network(batch.obs))
    pi = policy.log_prob(batch.action).exp().detach()
    weight = pi / (0.6 * pi + 0.4 / 2) if epsilon else 1
    loss = -(weight * batch.advantage * policy.log_prob(batch.action)).mean()
    assert_steps_down(agent, old, batch, loss, policy.entropy())


def test_ppo():
    agent = make("ppo", normalize_advantage=False, **SGD)
    old, obs, unclipped = deepcopy(agent), torch.randn(N, 3), 2 * torch.randn(N, 2)
    policy = distributions.Normal(old.actor.network(obs), old.actor.log_std.exp())
    log_prob = policy.log_prob(unclipped).sum(1)
    batch = batch_for(
        agent,
        obs=obs,
        unclipped=unclipped,
        log_prob=log_prob.detach() - torch.tensor([0.5, 1.1, 2, 0.5, 1.1, 2]).log(),
        advantage=torch.tensor([1.0, 1, 1, -2, -2, -2]),
        value_goal=torch.randn(N),
    )
    r = (log_prob - batch.log_prob).exp()
    loss = -(r[0] + r[1] + 1.2 - 2 * (0.8 + r[4] + r[5])) / N
    assert_steps_down(agent, old, batch, loss, policy.entropy().sum(1))


E1, E2 = math.exp(0.5), math.exp(2)


@pytest.mark.parametrize(
    ("target_policy", "wanted"),
    [
        ("exponential", [math.e, 0, 20, 0]),
        ("linear", [2 * 1 / 5, 0, 2 * 4 / 5, 0]),
        ("boltzmann", [2 * E1 / (E1 + E2), 0, 2 * E2 / (E1 + E2), 0]),
        ("uniform", [1, 0, 1, 0]),
    ],
)
def test_gac_weighs_each_states_candidates(target_policy, wanted):
    advantage = torch.tensor([[1.0, -1, 4, 0], [-1, -2, 0, -300], [900, 0, 0, 0]]).T
    weights = make("gac", target_policy=target_policy, temp=2).weigh(advantage).T.tolist()
    assert weights[0] == pytest.approx(wanted)
    assert weights[1] == [0, 0, 0, 0]
    assert weights[2] == pytest.approx([20 if target_policy == "exponential" else 1, 0, 0, 0])


@pytest.mark.parametrize("autoregressive", [True, False])
@pytest.mark.parametrize(
    ("rule", "combine"),
    [("min", min), ("max", max), ("mean", lambda a, b: (a + b) / 2), ("none", lambda a, b: a)],
)
def test_gac(rule, combine, autoregressive):
    options = {"target_policy_q": rule, "autoregressive": autoregressive, "actor_samples": 10}
    agent = make("gac", huber_threshold=0.2, q_normalization=0.3, **options)
    with torch.no_grad():  # so that some candidates, but not all, are kept
        centre = combine(*agent.target_critics(torch.zeros(3), torch.zeros(2)))
        agent.target_value.network.layers[-1].bias += centre - agent.target_value(torch.zeros(3))
    batch, old = batch_for(agent), deepcopy(agent)
    random, size = old.random, 2 if autoregressive else 1
    proposals = old.target_actor(batch.obs, random.uniform(10, N, size))
    jittered = (batch.action + 0.3 * (2 * random.uniform(N, 2) - 1)).clamp(-1, 1)
    nearby = (proposals + 0.01 * random.normal(10, N, 2)).clamp(-1, 1)
    candidates = torch.cat([nearby, 2 * random.uniform(10, N, 2) - 1])
    u = random.uniform(20, N, size)
    predicted = old.actor(batch.obs, u, candidates)

    value_loss, critic_loss, terms = 0, 0, []
    for i, s in enumerate(batch.obs):
        tops = [sum(sorted(q)[-7:]) / 7 for q in old.target_critics(s, proposals[:, i])]
        value_loss += batch.weight[i] * (old.value(s) - combine(*tops)) ** 2 / N
        goal = batch.reward[i] + batch.discount[i] * old.target_value(batch.next_obs[i])
        critic_loss += batch.weight[i] * ((old.critics(s, jittered[i]) - goal) ** 2).sum() / N
        for k, candidate in enumerate(candidates[:, i]):
            advantage = combine(*old.target_critics(s, candidate)) - old.target_value(s)[0]
            for j in range(2 * (advantage > 0)):
                delta = candidate[j] - predicted[k, i, j]
                huber = delta**2 / 2 if abs(delta) < 0.2 else 0.2 * (abs(delta) - 0.1)
                slope = abs(u[k, i, j % size] - float(delta < 0))
                terms.append(min(advantage.exp(), 20) * slope * huber)
    assert 0 < len(terms) < 2 * 20 * N
    wanted = {"loss/value": value_loss, "loss/critic": critic_loss}
    assert_metrics(agent.update(batch), wanted | {"loss/actor": sum(terms) / len(terms)})


def test_the_autoregressive_actor_is_the_papers_gru():
    actor, leaky = make("gac").actor, torch.nn.functional.leaky_relu
    gru = torch.nn.GRUCell(16, 8)
    gru.weight_ih.data = torch.cat([actor.state_gates.weight, actor.previous_gates.weight], 1)
    gru.bias_ih.data = actor.state_gates.bias + actor.previous_gates.bias
    gru.weight_hh, gru.bias_hh = actor.memory_gates.weight, actor.memory_gates.bias
    obs, u, teacher = torch.randn(3), torch.rand(2), torch.tensor([-0.4, 0.9])

    def c(x):
        return torch.tensor([math.cos(math.pi * i * x) for i in range(1, 65)])

    h, wanted = torch.zeros(8), []
    for previous, level in zip([0, -0.4], u.tolist(), strict=True):
        embedded = leaky(actor.previous.affine(c((previous + 1) / 2)))
        h = gru(torch.cat([leaky(actor.state(obs)), embedded]), h)
        wanted.append(actor.head(h * actor.quantile.affine(c(level))).tanh())
    got = actor(obs[None], u[None, None], teacher[None, None])[0, 0]
    torch.testing.assert_close(got, torch.cat(wanted), atol=1e-4, rtol=0)


def test_ppo_lowers_its_clip_range_with_the_run():
    agent = make("ppo", "discrete", clip_range_decay=True, lr=1e-9)
    batch = batch_for(agent, advantage=torch.randn(N), value_goal=torch.randn(N))
    ratios = torch.tensor([1, 1.02, 1.07, 1.15, 0.85, 1.3])
    batch.log_prob = agent.actor(batch.obs).log_prob(batch.action).detach() - ratios.log()
    agent.clock.horizon.fill_(100)
    for step, n_clipped in [(0, 1), (50, 3), (75, 4)]:
        agent.clock.counts[0] = step
        assert agent.update(batch).metrics["policy/clip_fraction"] == pytest.approx(n_clipped / N)


def test_pqn_mixes_returns_until_an_episode_or_the_rollout_ends():
    agent = make("pqn", "discrete", q_lambda=0.5)
    agent.q.forward = lambda obs: torch.stack([obs, obs + 1000], -1)
    rollout = Batch(
        next_obs=torch.tensor([20.0, 99, 40, 100, 60]),
        next_action_mask=torch.tensor([[True, False]] * 5),
        reward=torch.tensor([1.0, 2, 3, 4, 5]),
        discount=torch.tensor([0.5, 0, 0.5, 0.5, 0.5]),
        episode_end=torch.tensor([False, True, False, True, True]),
    )
    wanted = [1 + 0.5 * (2 + 20) / 2, 2, 3 + 0.5 * (54 + 40) / 2, 4 + 0.5 * 100, 5 + 0.5 * 60]
    assert agent.prepare(rollout)["goal"].tolist() == wanted
