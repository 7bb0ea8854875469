"""Every preset starts on every env that it matches."""

import gymnasium
import pytest

from rltrack.config.env_names import find_spec
from rltrack.config.presets import all_presets, find_preset
from rltrack.core.options import parse_number
from rltrack.core.registry import load_component
from support import train

AGENTS = sorted({agent for preset in all_presets() for agent in preset.agents} - {"*"})
PACKAGES = tuple(f"gymnasium.envs.{name}." for name in ("classic_control", "box2d", "mujoco"))
# Loading all 352 of Atari's ids would take minutes. These are each kind of id, and the games
# that have no action for doing nothing.
GAMES = [
    "ALE/Pong-v5",
    "PongNoFrameskip-v4",
    "Pong-v0",
    "ALE/Backgammon-v5",
    "ALE/VideoCheckers-v5",
]
CANNOT_BE_MADE = {"Pusher-v4"}  # Gymnasium refuses it on MuJoCo 3 and later


def envs_of(packages):
    specs = gymnasium.registry.values()
    found = {spec.id for spec in specs if str(spec.entry_point).startswith(packages)}
    return sorted(found - CANNOT_BE_MADE)


def agents_with_a_preset(env):
    """A pattern may also match envs whose kind of action the agent cannot take."""
    with gymnasium.make(find_spec(env)) as made:
        is_discrete = isinstance(made.action_space, gymnasium.spaces.Discrete)
    kind = "discrete" if is_discrete else "continuous"
    able = [agent for agent in AGENTS if kind in load_component("agent", agent).actions]
    return [agent for agent in able if not find_preset(agent, env).fallback]


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize(
    "env", [*envs_of(PACKAGES), *(pytest.param(game, marks=pytest.mark.slow) for game in GAMES)]
)
def test_each_preset_starts(env, cli):
    if env in envs_of("gymnasium.envs.box2d."):
        pytest.importorskip("Box2D")
    agents = agents_with_a_preset(env)
    assert agents
    for agent in agents:
        planned = cli("train", agent, env, "--dry-run", "--json").data
        assert planned["steps"] == parse_number(find_preset(agent, env).config["steps"])


def test_no_preset_matches_envs_that_are_not_tried():
    for preset in all_presets():
        for pattern in () if preset.fallback else preset.envs:
            assert pattern in gymnasium.registry or pattern.startswith((*PACKAGES, "ale_py."))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "soon"),
    [
        ("ppo", {"agent.n_steps": 4, "agent.batch_size": 4, "agent.n_epochs": 1}),
        ("a2c", {}),
        ("sac", {"agent.learning_starts": 4, "agent.batch_size": 2}),
    ],
)
def test_car_racing_is_learned_from_pixels(agent, soon, no_plots):
    pytest.importorskip("Box2D")
    short = {"preset": "auto", "steps": 12, "env.n_envs": 1, "env.kwargs.max_episode_steps": 20}
    run = train(agent, "CarRacing-v3", **short, **soon)
    assert run.status == "FINISHED"
    assert run.metrics().key.str.startswith("loss/").any()
