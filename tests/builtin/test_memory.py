"""Agents that remember their episode."""

import gymnasium
import numpy as np
import pytest
import torch

import rltrack
from rltrack import InputError, Task
from rltrack.nn import NetworkConfig, Recurrent
from support import plan_of, train

pytestmark = pytest.mark.usefixtures("no_plots")


class Cue(gymnasium.Env):
    """It shows a side once, and pays for naming it two steps later. The third action is illegal."""

    observation_space, action_space = (
        gymnasium.spaces.Box(-1, 1, (1,)),
        gymnasium.spaces.Discrete(3),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.tick = self.np_random.integers(2), 0
        return np.array([2 * self.side - 1], np.float32), {}

    def step(self, action):
        assert action != 2
        self.tick += 1
        is_over = self.tick == 3
        return np.zeros(1, np.float32), float(is_over and action == self.side), is_over, False, {}

    def action_masks(self):
        return np.array([True, True, False])


@pytest.mark.parametrize(("cell", "kind"), [("gru", torch.nn.GRUCell), ("lstm", torch.nn.LSTMCell)])
def test_a_step_is_that_of_torch_s_cell(cell, kind):
    torch.manual_seed(0)
    ours, theirs = Recurrent(Task((3,), "discrete", 2), NetworkConfig(), cell, 4), kind(3, 4)
    theirs.weight_ih, theirs.bias_ih = ours.from_input.parameters()
    theirs.weight_hh, theirs.bias_hh = ours.from_memory.parameters()
    obs, memory = torch.randn(5, 3), torch.randn(5, ours.memory_size)
    wanted = theirs(obs, memory) if cell == "gru" else torch.cat(theirs(obs, memory.chunk(2, 1)), 1)
    torch.testing.assert_close(ours(obs, memory), (wanted[:, :4], wanted))


@pytest.mark.slow
def test_it_learns_under_masks_and_remembers_wherever_it_plays(cli):
    agent = {"memory": "gru", "memory_width": 8, "hidden": [16], "lr": 0.01, "sequence_length": 4}
    agent |= {"n_steps": 16, "batch_size": 64, "n_epochs": 4}
    config = {f"agent.{key}": value for key, value in agent.items()}
    config |= {"env.n_envs": 4, "eval.test_episodes": 30, "engine": "eager"}
    result = train("ppo", Cue, steps=1600, name="run", **config)
    assert result.runs.final_return[0] == 1

    policy, masks = rltrack.load("run"), np.array([[True, True, False]] * 2)
    episode = np.array([[[-1], [1]], [[0], [0]], [[0], [0]]], np.float32)
    assert [policy(obs, masks) for obs in episode][-1].tolist() == [0, 1]
    with pytest.raises(InputError, match=r"remembers 2 episodes.*reset"):
        policy(episode[0, 0], masks[0])
    policy.reset()
    assert [policy(obs, masks[0]) for obs in episode[:, 1]][-1] == 1

    policy.export("p.pt2")
    program, memory = torch.export.load("p.pt2").module(), torch.zeros(2, 8)
    for obs in episode:
        action, memory = program(torch.tensor(obs), torch.tensor(masks), memory)
    assert action.tolist() == [0, 1]


def test_the_first_update_replays_each_row_with_the_memory_that_it_acted_on():
    config = {"agent.memory": "lstm", "agent.sequence_length": 8, "agent.n_steps": 32}
    config |= {"agent.batch_size": 96, "agent.n_epochs": 1, "env.n_envs": 3}
    metrics = train("ppo", "CartPole-v1", steps=96, **config, **{"agent.init": "normal"}).metrics()
    assert metrics[metrics.key == "policy/kl"].value.tolist() == pytest.approx([0], abs=1e-7)


def test_sequences_must_divide_the_rollout():
    with pytest.raises(InputError, match=r"multiples of agent\.sequence_length \(5\)"):
        plan_of("ppo", "CartPole-v1", **{"agent.memory": "gru", "agent.sequence_length": 5})
