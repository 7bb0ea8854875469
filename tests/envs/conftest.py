import pytest

import rltrack
from rltrack.training import trainer
from support import train
from support.comparing import assert_same_run


@pytest.fixture(autouse=True)
def _no_plots(no_plots):
    pass


@pytest.fixture
def crash_and_resume(monkeypatch, no_compiler):
    """Train, crash some steps after the first checkpoint, and resume."""

    def run(agent, env, **config):
        advance, period = trainer.advance, config["checkpoint.every"]

        def advance_or_crash(members, *rest):
            if members[0] and members[0].step > 1.3 * period:
                raise MemoryError
            return advance(members, *rest)

        with monkeypatch.context() as patch:
            patch.setattr(trainer, "advance", advance_or_crash)
            with pytest.raises(rltrack.RunFailedError, match="MemoryError"):
                train(agent, env, name="broken", **config)
        return rltrack.resume("broken")

    return run


@pytest.fixture
def assert_resumes_exactly(crash_and_resume):
    def check(agent, env, **config):
        schedule = (
            {"agent.n_steps": 7, "agent.batch_size": 7, "agent.n_epochs": 1}
            if agent == "ppo"
            else {"agent.learning_starts": 10, "agent.batch_size": 4, "agent.train_freq": 5}
            | {"buffer": {"n_step": 2, "capacity": 30}}
        )
        config = {"steps": 90, "checkpoint.every": 40, "agent.hidden": [8]} | schedule | config
        resumed = crash_and_resume(agent, env, **config)
        assert_same_run(resumed.folder, train(agent, env, **config).folder)
        log = (resumed.folder / "run.log").read_text()
        assert "Resuming from step" in log
        assert "not exact" not in log
        assert set(resumed.runs.engine) == {config.get("engine", "eager")}

    return check
