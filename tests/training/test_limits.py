"""What could only exhaust the machine is refused at once, by its key, and nothing is created."""

import psutil
import pytest

import rltrack
from rltrack.engines.devices import n_cores
from support import train
from support.studies import tune

MEMORY = psutil.virtual_memory().total


def capacity(share):
    """Of a CartPole buffer that takes this share of the machine's memory."""
    return int(share * MEMORY / 56)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("train dqn --set eval.episodes=1e9", "eval.episodes should be at most"),
        ("tune dqn --set eval.test_episodes=1e9", "eval.test_episodes should be at most"),
        ("train dqn --set video.episodes=1e6", "video.episodes should be at most"),
        ("train ppo --set agent.n_epochs=1e9", "agent.n_epochs should be at most"),
        ("tune dqn --space agent.gradient_steps=logint(1,1e9)", "agent.gradient_steps should be"),
        (
            "train dqn --seeds 0-99 --set agent.hidden=[65536,65536]",
            "agent.hidden ([65536, 65536])",
        ),
        ("tune dqn --seeds 0-99 --space agent.hidden=choice([8],[65536,65536])", "agent.hidden"),
        ("train dqn --set buffer.capacity=1e12", "Lower buffer.capacity (1,000,000,000,000)."),
        ("train ppo --set agent.n_steps=1e12", "Lower agent.n_steps"),
        (
            f"train dqn --set buffer.capacity={capacity(0.2)} "
            f"--set agent.batch_size={capacity(0.2)}",
            "Lower agent.batch_size",
        ),
        ("train dqn --seeds 0-99 --set env={n_envs:\t4096,subprocesses:\ttrue}", "env.n_envs"),
        ("tune dqn --workers 1000", "tune.workers (--workers) should be from 1 to"),
        (f"tune dqn --seeds 0 --set buffer.capacity={capacity(0.3)}", "tune.confirm.n_seeds (5)"),
        (
            f"tune dqn --seeds 0 --space buffer.capacity=int(1000,{capacity(0.3)}) "
            "--set tune.confirm.n_seeds=1",
            f"buffer.capacity ({capacity(0.3):,}) or tune.confirm.n_test_seeds (10)",
        ),
        (
            f"tune dqn --seeds 0-2 --workers 4 --set buffer.capacity={capacity(0.1)}",
            "tune.workers (4)",
        ),
        (  # each range fits with the other key's untuned value
            f"tune ppo --space agent.n_steps=int(64,{MEMORY // 20_000}) "
            "--space env.n_envs=int(1,512)",
            "env.n_envs (512)",
        ),
    ],
)
def test_it_is_refused_by_its_key(line, complaint, cli):
    verb, agent, *flags = f"{line} --dry-run".split(" ")  # a miss must not exhaust this machine
    result = cli(verb, agent, "CartPole-v1", "--set=preset=none", "--device=cpu", *flags, code=2)
    assert complaint in result.stderr


def test_a_layer_that_is_a_multiple_of_an_option_is_traced_to_it(cli):
    flags = ["--seeds=0-99", "--set=agent.hidden=[65536,64]", "--dry-run"]
    assert "Lower agent.hidden" in cli("train", "gac", "Pendulum-v1", *flags, code=2).stderr


def test_a_refusal_creates_nothing(tmp_path):
    with pytest.raises(rltrack.InputError, match=r"tune\.workers"):
        tune(**{"tune.workers": 1000})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "flags",
    [
        f"--set buffer.capacity={capacity(0.05)} --workers 1",  # half, for ten test seeds
        f"--set buffer.capacity={capacity(0.3)} --seeds 0 --set tune.confirm.top=0",
        "--workers 100 --trials 2 --set eval.episodes=1e5",
    ],
)
def test_what_would_fit_is_not_refused(flags, cli):
    cli("tune", "dqn", "CartPole-v1", "--device=cpu", *flags.split(), "--dry-run")


def test_eval_refuses_as_many_episodes_as_train_does(cli, no_plots):
    train("dqn", "support.envs:Dial", name="run", steps=1)
    assert "episodes should be at most" in cli("eval", "run", "--episodes=2e6", code=2).stderr


@pytest.mark.slow
def test_a_study_has_the_workers_that_fit_and_no_more(cli, workers_skip_plots, caplog):
    small = {"seeds": 0, "tune.trials": 2, "tune.workers": None, "steps": 5, "checkpoint.every": 0}
    study = tune(name="study", device="cpu", **small, **{"buffer.capacity": int(0.6 * MEMORY / 32)})
    assert list(study.trials.state) == ["COMPLETE"] * 2
    assert ("memory for only 1 of" in caplog.text) == (n_cores() > 1)

    def files():
        return {path: path.read_bytes() for path in study.folder.rglob("*") if path.is_file()}

    before = files()
    for flags, complaint in [
        (["--trials=3", "--workers=1000"], "tune.workers (--workers) should be"),
        (["--trials=3", "--workers=2"], "Lower buffer.capacity"),
        (["--trials=1e9"], "tune.trials should be less than or equal to 1000000"),
    ]:
        assert complaint in cli("resume", "study", *flags, code=2).stderr
    with pytest.raises(rltrack.InputError, match="workers"):
        rltrack.resume("study", trials=3, workers=-1)
    assert files() == before
