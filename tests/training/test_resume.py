import errno
import inspect
import random
import signal
import sys
from itertools import count
from pathlib import Path

import pytest

import rltrack
from rltrack.storage.home import Home
from rltrack.storage.journal import Journal
from rltrack.training import checkpoints
from rltrack.training.member import Member
from support import plugins, quick_flags, train
from support.comparing import assert_same_run
from support.processes import env_that_first_runs, finish, start, wait_until

pytestmark = pytest.mark.usefixtures("no_plots")

SMALL = {"steps": 300, "agent.hidden": [8], "checkpoint.every": 100, "eval.every": 150}
REPLAY = SMALL | {"agent.learning_starts": 50, "agent.batch_size": 8, "agent.train_freq": 3}
NORMALIZED = {"env.normalize_obs": True, "env.normalize_reward": True}
SHORT = {"env.kwargs.max_episode_steps": 45}
PRIORITIZED = {"buffer": {"name": "prioritized", "n_step": 3, "capacity": 120}}
CURIOUS = {"callbacks": ["support.callbacks:Curious"]}
BIT_FLIP = f"{Path(__file__).parents[2]}/examples/bit_flip.py:BitFlip"
CASES = {
    "dqn": ("dqn", "CartPole-v1", REPLAY | PRIORITIZED | {"seeds": "0-1", "env.n_envs": 2}),
    "ddqn": ("ddqn", "LunarLander-v3", REPLAY | SHORT | {"noise.episode_decay": 0.8}),
    "ddpg": ("ddpg", "Pendulum-v1", REPLAY | SHORT | {"noise": "ou", "env.n_envs": 2}),
    "td3": ("td3", "BipedalWalker-v3", REPLAY | SHORT | PRIORITIZED),
    "sac": ("sac", "Hopper-v5", REPLAY | NORMALIZED),
    "gac": ("gac", "InvertedPendulum-v5", REPLAY | {"agent.actor_samples": 2}),
    "a2c": ("a2c", "CartPole-v1", SMALL | {"noise": "epsilon", "env.n_envs": 3}),
    "ppo": ("ppo", "Hopper-v5", SMALL | NORMALIZED | {"agent.n_steps": 36, "agent.batch_size": 12}),
    "crossq": ("crossq", "Pendulum-v1", REPLAY | {"agent.use_sde": True, "agent.norm_warmup": 60}),
    "memory": ("a2c", "CartPole-v1", SMALL | {"agent.memory": "gru", "env.n_envs": 2}),
    "her": ("dqn", BIT_FLIP, REPLAY | {"buffer": {"name": "her", "capacity": 120}}),
    "callback": ("dqn", "CartPole-v1", REPLAY | CURIOUS | {"seeds": "0-1"}),
    "plugin": (
        "support.plugins:PlainAgent",
        "CartPole-v1",
        {k: v for k, v in REPLAY.items() if k != "agent.hidden"} | {"seeds": "0-1"},
    ),
}


def run(case, name, **more):
    agent, env, config = CASES[case]
    if env in ("LunarLander-v3", "BipedalWalker-v3"):
        pytest.importorskip("Box2D")
    return train(agent, env, name=name, **(config | more))


def stop_at(monkeypatch, step, how):
    """Call `how` once, in the middle of training."""
    act = Member.act

    def act_then_stop(member, choice):
        episodes = act(member, choice)
        if member.step >= step:
            monkeypatch.setattr(Member, "act", act)
            how()
        return episodes

    monkeypatch.setattr(Member, "act", act_then_stop)


def crash():
    raise MemoryError("so no checkpoint is written")


def crashed_run(monkeypatch, case, name="broken", step=245, **more):
    stop_at(monkeypatch, step, crash)
    with pytest.raises(rltrack.RunFailedError):
        run(case, name, **more)


def events(folder, kind):
    return [event for event, _ in Journal(folder).read() if event["event"] == kind]


@pytest.mark.parametrize("engine", ["eager", pytest.param("compiled", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "case",
    [pytest.param(one, marks=() if one in ("dqn", "ppo") else pytest.mark.slow) for one in CASES],
)
def test_a_crashed_run_resumes_bit_for_bit(case, engine, monkeypatch, no_compiler):
    engine = "auto" if case == "plugin" else engine
    whole = run(case, "whole", engine=engine)
    crashed_run(monkeypatch, case, engine=engine)
    resumed = rltrack.resume("broken")
    assert_same_run(resumed.folder, whole.folder)
    assert "Resuming from step 20" in (log := (resumed.folder / "run.log").read_text())
    assert "not exact" not in log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_very_step(number, monkeypatch, cli):
    whole = run("ddqn", "whole")
    stop_at(monkeypatch, 133, lambda: signal.raise_signal(number))
    with pytest.raises(KeyboardInterrupt):
        run("ddqn", "stopped")
    [seed] = cli("runs", "stopped", "--json").data["runs"]
    assert (seed["status"], seed["steps"]) == ("KILLED", 133)
    assert_same_run(rltrack.resume("stopped").folder, whole.folder)


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:-9], lambda raw: raw[:999] + b"?" + raw[1000:]]
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, monkeypatch, home):
    whole = run("dqn", "whole")
    crashed_run(monkeypatch, "dqn")
    latest = max((home / "runs/broken/state").glob("*.pt"))
    latest.write_bytes(damage(latest.read_bytes()))
    resumed = rltrack.resume("broken")
    said = [event["text"] for event in events(resumed.folder, "message")]
    assert "is damaged" in said[0]
    assert said[1] == "Resuming from step 100."
    assert_same_run(resumed.folder, whole.folder)


def test_a_full_disk_stops_the_run_and_it_resumes(monkeypatch):
    whole, write, calls = run("dqn", "whole"), checkpoints.write_atomically, count()

    def write_until_full(path, content):
        if path.suffix == ".pt" and next(calls) == 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    monkeypatch.setattr(checkpoints, "write_atomically", write_until_full)
    with pytest.raises(rltrack.RunFailedError, match="The disk is full"):
        run("dqn", "full")
    assert_same_run(rltrack.resume("full").folder, whole.folder)


def test_an_env_that_does_not_replay_goes_on_and_says_so(monkeypatch):
    stop_at(monkeypatch, 245, crash)
    with pytest.raises(rltrack.RunFailedError):
        train("dqn", "support.envs:Unrepeatable", name="loose", **REPLAY)
    resumed = rltrack.resume("loose")
    assert resumed.runs.steps[0] == 300
    assert any(
        "rltrack.inexact_resume" in event["tags"] for event in events(resumed.folder, "tags")
    )
    assert "not exact: the env did not replay" in (resumed.folder / "run.log").read_text()


def test_a_resume_says_so_if_its_graphs_no_longer_compile(monkeypatch, no_compiler):
    def refuse(*_):
        raise OSError("the cache is read-only")

    crashed_run(monkeypatch, "dqn", engine="compiled")
    monkeypatch.setattr("rltrack.engines.compiled.NativeKernel", refuse)
    resumed = rltrack.resume("broken")
    assert resumed.status == "FINISHED"
    reasons = [one["tags"].get("rltrack.inexact_resume") for one in events(resumed.folder, "tags")]
    assert list(filter(None, reasons)) == ["the engine was compiled and is eager"]


def test_a_resume_says_so_if_the_agents_file_has_changed(tmp_path, cli):
    def edit(old, new):
        file.write_text(file.read_text().replace(old, new))
        imported = [name for name in sys.modules if name.startswith("rltrack_file_")]
        for name in imported:  # as in a new process
            del sys.modules[name]

    file = tmp_path / "mine.py"
    file.write_text(inspect.getsource(plugins))
    train(f"{file}:PlainAgent", "CartPole-v1", name="mine", steps=20)
    edit("**0.5", "**0.25")
    log = rltrack.resume("mine", steps=30).folder / "run.log"
    assert "not exact: the checksum of mine.py was" in log.read_text()
    edit("8", "16")
    assert "size mismatch for q.0.weight" in cli("eval", "mine", code=1).stderr
    with pytest.raises(rltrack.RunFailedError, match=r"shape \(8, 4\) was saved.*\(16, 4\)"):
        rltrack.resume("mine", steps=40)


def test_a_run_whose_gpu_is_gone_goes_on(monkeypatch, home):
    crashed_run(monkeypatch, "a2c")
    manifest = Home().manifest("broken")
    manifest.config["device"] = "cuda:99"
    manifest.write(Home().find("broken"))
    assert rltrack.resume("broken").status == "FINISHED"


def test_an_extended_run_keeps_its_past_and_cannot_shrink():
    episodes = run("dqn", "run", seeds=0).episodes()
    after = rltrack.resume("run", steps=500)
    assert (after.status, after.runs.steps[0]) == ("FINISHED", 500)
    assert after.episodes().iloc[: len(episodes)].equals(episodes)
    with pytest.raises(rltrack.InputError, match="already set to 500"):
        rltrack.resume("run", steps=400)


def test_resuming_a_finished_run_changes_nothing():
    journal = Journal(run("a2c", "done").folder)
    size = journal.size()
    assert rltrack.resume("done").status == "FINISHED"
    assert journal.size() == size


# Dies inside the second checkpoint's write: its draft is on disk, but is not yet renamed.
DIE_WHILE_SAVING = """
import os, pathlib, signal
replace, saved = pathlib.Path.replace, []
def replace_or_die(self, target):
    saved.extend([target] if target.parent.name == "state" else [])
    if len(saved) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)
pathlib.Path.replace = replace_or_die
"""


@pytest.mark.slow
@pytest.mark.parametrize(("case", "engine"), [("dqn", "compiled"), ("sac", "eager")])
def test_real_kills_lose_and_double_nothing(case, engine, home, mlflow, cli, tmp_path):
    agent, env, config = CASES[case]
    config = config | {"engine": engine, "eval.every": 500, "loggers": ["mlflow"]}
    config["steps"] = 6000 if engine == "compiled" else 2500
    config |= CURIOUS
    whole = train(agent, env, name="whole", **config)

    dying = env_that_first_runs(DIE_WHILE_SAVING, tmp_path / "site")
    finish(start("train", agent, env, "--name=killed", *quick_flags(**config), env=dying), -9)
    assert list((home / "runs/killed/state").glob("*.draft"))

    rng, journal = random.Random(case), Journal(home / "runs/killed")
    full_size = Journal(whole.folder).size()
    for number, code in [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        size = journal.size() + rng.uniform(0.08, 0.2) * full_size
        process = start("resume", "killed")
        wait_until(lambda size=size: journal.size() > size, process)
        process.send_signal(number)
        finish(process, code)
        assert cli("runs", "killed", "--json").data["status"] == "KILLED"
    finish(start("resume", "killed"))

    killed = rltrack.resume("killed")
    assert_same_run(killed.folder, whole.folder)
    assert len(mlflow.search_runs([mlflow.get_run(whole.run_id).info.experiment_id])) == 2 * len(
        {whole.run_id, *whole.runs.run_id}
    )
    for ids in zip(killed.runs.run_id, whole.runs.run_id, strict=True):
        for key in ("train/episode_return", "eval/return_mean", "value/q", "bonus"):
            ours, theirs = (
                [(m.step, m.value) for m in mlflow.get_metric_history(one, key)] for one in ids
            )
            assert ours == theirs
        assert mlflow.get_run(ids[0]).info.status == "FINISHED"
