"""Gates raises at an illegal action, so a run that finishes has taken none."""

from collections import Counter

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rltrack
from rltrack import Batch, InputError, RunFailedError, Task
from rltrack.config.schema import RunConfig
from rltrack.envs.actions import Actions, make_legal
from rltrack.nn import Categorical, MultiCategorical, masked
from rltrack.training.member import Member
from support import plan_of, train
from support.masked import Gates
from support.probe_envs import Shaped

GATES = "support.masked:Gates"
SMALL = {
    "dqn": {"agent.learning_starts": 10, "agent.batch_size": 4, "agent.train_freq": 5},
    "ppo": {"agent.n_steps": 10, "agent.batch_size": 10, "agent.n_epochs": 1},
    "a2c": {"noise": "epsilon"},
}


class Blind(rltrack.component("agent", "dqn")):
    def act(self, obs):
        return self.q(obs).argmax(-1)


def switchboard():
    return Shaped(spaces.Discrete(2), spaces.MultiBinary(70))


def run_on(agent, actions="many", source="method", **config):
    usual = {"env.kwargs": {"actions": actions, "source": source}, "agent.hidden": [8], "steps": 40}
    return train(agent, GATES, **(usual | SMALL[agent] | config))


def test_actions_by_branch_and_by_combination_are_the_same():
    actions = Actions(spaces.MultiDiscrete([3, 2], start=[5, -1]))
    assert actions.decode(np.array([2, 0])).tolist() == actions.decode(4).tolist() == [7, -1]
    legal = actions.combine(np.array([[1, 0, 1, 0, 1]], bool))
    assert np.flatnonzero(legal).tolist() == [1, 5]


def test_branches_sum_their_log_probabilities_and_entropies():
    logits = masked(torch.arange(5.0)[None], torch.tensor([[True, False, True, True, True]]))
    joint = MultiCategorical(logits, (3, 2))
    first, second = Categorical(torch.tensor([0.0, 2])), Categorical(torch.tensor([3.0, 4]))
    expected = first.log_probs[1] + second.log_probs[0]
    assert joint.log_prob(torch.tensor([[2, 0]])).item() == pytest.approx(expected.item())
    assert joint.entropy().item() == pytest.approx((first.entropy() + second.entropy()).item())
    assert joint.mode().tolist() == [[2, 1]]


def test_a_uniform_action_stays_uniform_among_the_legal_ones():
    task, rng = Task((1,), "discrete", 4, n_streams=3000), np.random.default_rng(0)
    masks = np.tile([True, False, True, True], (3000, 1))
    counts = Counter(make_legal(task.random_actions(rng), masks, task, rng).tolist())
    assert counts == pytest.approx({0: 1000, 2: 1000, 3: 1000}, abs=100)


@pytest.mark.parametrize(
    ("agent", "actions", "source"),
    [
        ("dqn", "one", "info"),
        ("dqn", "many", "tuple"),
        ("a2c", "bits", "method"),
        ("ppo", "many", "action_mask"),
        ("ppo", "bits", "none"),
    ],
)
def test_no_illegal_action_is_taken(agent, actions, source):
    assert run_on(agent, actions, source).status == "FINISHED"


def test_a_part_of_any_name_can_be_the_mask():
    assert run_on("ppo", source="free", **{"env.action_mask": "free"}).status == "FINISHED"
    with pytest.raises(InputError, match=r"no part 'fre'\. Did you mean 'free'"):
        run_on("ppo", source="free", **{"env.action_mask": "fre"})


@pytest.mark.parametrize("source", ["info", "action_mask"])
def test_each_agent_of_a_pettingzoo_env_has_its_own_mask(source):
    config = SMALL["dqn"] | {"env.kwargs.source": source, "steps": 40}
    assert train("dqn", "support.masked:TwoGates", **config).status == "FINISHED"


def test_ppo_updates_with_the_mask_that_it_acted_with():
    points = run_on("ppo", **{"agent.lr": 1e-12}).metrics()
    assert points[points.key == "policy/kl"].value.abs().max() < 1e-6


@pytest.mark.parametrize("double", [False, True])
def test_q_learning_maximizes_over_the_next_legal_actions(double):
    plan = plan_of("dqn", GATES, **{"env.kwargs.actions": "one", "agent.double": double})
    agent, obs = plan.new_agent(0), torch.ones(1, 4)
    values = agent.q(obs).detach()[0]
    columns = {"obs": obs, "next_obs": obs, "action": values.argmax()[None]}
    columns |= {"reward": torch.zeros(1), "discount": torch.ones(1), "weight": torch.ones(1)}
    update = agent.update(Batch(**columns, next_action_mask=(values == values.min())[None]))
    assert update.priority.item() == pytest.approx((values.max() - values.min()).item())


def test_an_n_step_row_has_the_mask_of_its_last_observation(monkeypatch):
    seen, sample = [], Member.sample

    def sample_and_keep(member):
        seen.append({name: column.copy() for name, column in sample(member).items()})
        return seen[-1]

    monkeypatch.setattr(Member, "sample", sample_and_keep)
    run_on("dqn", "one", buffer={"n_step": 3})
    rows = {name: np.concatenate([one[name] for one in seen]) for name in seen[0]}
    goes_on = rows["discount"] > 0
    assert goes_on.any()
    np.testing.assert_array_equal(rows["action_mask"], rows["obs"])
    np.testing.assert_array_equal(rows["next_action_mask"][goes_on], rows["next_obs"][goes_on])


def test_only_a_terminal_state_may_have_no_legal_action():
    with pytest.raises(RunFailedError, match=r"Gates failed at step 3 .* no action in branch 0"):
        run_on("ppo", **{"env.kwargs.jams_at": 3})


def test_a_plugin_that_knows_no_masks_is_warned_and_still_trains(caplog):
    run = train(f"{__file__}:Blind", "Taxi-v4", steps=30, **SMALL["dqn"])
    assert run.status == "FINISHED"
    assert caplog.text.count("Taxi-v4 has action masks, but the agent Blind knows none") == 1


def test_a_run_that_was_stored_before_masks_goes_on_without_them():
    stored = plan_of("dqn", "Taxi-v4").config.as_data()
    del stored["env"]["action_mask"]
    assert RunConfig.from_stored(stored, {}, {}).env.action_mask is False


def test_too_many_combinations_are_refused_but_suit_branches():
    env = f"{__file__}:switchboard"
    with pytest.raises(InputError, match=r"at most 1,024 are supported\. Use ppo"):
        plan_of("dqn", env)
    assert train("a2c", env, steps=10).status == "FINISHED"


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", "ppo"])
def test_masked_runs_resume_exactly_when_compiled(agent, assert_resumes_exactly):
    assert_resumes_exactly(agent, GATES, engine="compiled")


@pytest.mark.parametrize(
    ("agent", "source", "suffix"),
    [
        ("dqn", "method", "pt2"),
        pytest.param("ppo", "action_mask", "pt2", marks=pytest.mark.slow),
        pytest.param("dqn", "method", "onnx", marks=pytest.mark.slow),
        pytest.param("ppo", "method", "onnx", marks=pytest.mark.slow),
    ],
)
def test_loaded_and_exported_policies_obey_masks(agent, source, suffix):
    policy, env = rltrack.load(run_on(agent, source=source).name), Gates(source=source)
    policy.export(f"policy.{suffix}")
    if suffix == "onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession("policy.onnx")
    else:
        module = torch.export.load("policy.pt2").module()
    for seed in range(20):
        obs, _ = env.reset(seed=seed)
        inputs = {f"obs.{env.key}": np.float32(obs[env.key][None])}
        if source == "method":
            inputs["action_mask"] = env.action_masks()[None]
        if suffix == "onnx":
            [[action]] = session.run(None, inputs)
        else:
            [action] = module(*map(torch.from_numpy, inputs.values())).numpy()
        mask = env.action_masks() if source == "method" else None
        np.testing.assert_array_equal(policy(obs, mask), action)
        env.step(action)


@pytest.mark.slow
def test_masks_reach_subprocesses_and_videos():
    run = run_on("ppo", **{"env.subprocesses": True, "video.episodes": 3})
    assert (run.folder / "videos/best.mp4").exists()
