import numpy as np
import pytest

from rltrack import RunFailedError
from support import train
from support.comparing import assert_same_run
from support.probe_envs import collect, env_config, named
from support.processes import ended_by

COUNTER = named("Counter")


@pytest.mark.parametrize("subprocesses", [False, True])
def test_last_observations_are_true_and_resets_are_no_transitions(subprocesses):
    steps, episodes = collect(env_config("Counter", n_envs=2, subprocesses=subprocesses), 30)
    np.testing.assert_array_equal(steps["next_obs"], steps["obs"] + 1)
    np.testing.assert_array_equal(steps["reward"], steps["next_obs"][:, 0])
    endings = [steps["terminated"][steps["stream"] == stream] for stream in range(2)]
    assert (endings[0] != endings[1]).any()
    for stream, ended in enumerate(endings):
        np.testing.assert_array_equal(
            steps["obs"][steps["stream"] == stream][1:, 0] == 0, ended[:-1]
        )
    lengths = steps["next_obs"][steps["terminated"], 0]
    assert [episode.length for episode in episodes] == lengths.tolist()
    assert [episode.score for episode in episodes] == (lengths * (lengths + 1) / 2).tolist()


def test_subprocesses_change_no_result():
    config = {"steps": 120, "env.n_envs": 2, "agent.hidden": [8]}
    here, apart = (
        train("a2c", "CartPole-v1", **config, **{"env.subprocesses": one}) for one in (False, True)
    )
    assert_same_run(here.folder, apart.folder)


@pytest.mark.slow
def test_resume_is_exact_in_subprocesses(assert_resumes_exactly):
    assert_resumes_exactly("dqn", named("Relay"), **{"env.subprocesses": True})


def test_a_subprocess_seeds_the_global_generators():
    first, second = (collect(env_config("Gambler", subprocesses=True), 9)[0] for _ in range(2))
    np.testing.assert_array_equal(first["reward"], second["reward"])
    assert len(set(first["reward"])) == 9


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "raise",
            "failed: .* step 2 .* RuntimeError: the motor is on fire .*probe_envs.py, line",
        ),
        ("die", f"lost its process {ended_by('SIGKILL')}"),
    ],
)
def test_a_subprocess_that_fails_fails_the_run(fault, message, home):
    with pytest.raises(RunFailedError, match=f"^A copy of Counter {message}"):
        train(
            "dqn",
            COUNTER,
            name="run",
            steps=10,
            **{"env.subprocesses": True, "env.kwargs.fault": fault},
        )
    has_its_traceback = "probe_envs.py" in (home / "runs/run/run.log").read_text()
    assert has_its_traceback == (fault == "raise")
