"""Classes, functions and data that are passed from Python, within one process."""

import functools
import re
import sys
import threading

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch

import rltrack
from rltrack import InputError
from rltrack.config.ranges import parse_range
from rltrack.config.settings import from_values
from rltrack.core import objects
from rltrack.core.objects import fingerprint
from rltrack.core.references import load_reference
from rltrack.envs.arguments import fit_arguments
from rltrack.storage.record import RunRecord
from support import config_of, train
from support.envs import Dial
from support.studies import tune

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture(autouse=True)
def _nothing_held():
    objects.KNOWN_OBJECTS.clear()


def maker_of(factor):
    return lambda levels: Dial(level=factor * float(np.sum(levels)))


def local_agent():
    class Mine(rltrack.component("agent", "dqn")):
        pass

    return Mine


def test_every_part_of_a_run_may_be_an_object():
    seen = set()

    class Memory(rltrack.component("buffer", "uniform")):
        def add(self, rows):
            seen.add("buffer")
            super().add(rows)

    class Still(rltrack.component("noise", "none")):
        def apply(self, *arguments):
            seen.add("noise")
            return super().apply(*arguments)

    class Features(rltrack.component("encoder", "flat")):
        def forward(self, obs):
            seen.add("encoder")
            return super().forward(obs)

    class Watch(rltrack.Callback):
        class Config(rltrack.Options):
            word: str = "unset"

        def on_end(self, run):
            seen.add(self.config.word)

    class Listen(rltrack.Logger):
        def start(self):
            seen.add("logger")

    double = {"name": gymnasium.wrappers.TransformReward, "func": lambda reward: 2 * reward}
    parts = {
        "agent.encoder": Features,
        "buffer": Memory,
        "noise": Still,
        "callbacks": [functools.partial(Watch, word="callback")],
        "loggers": [Listen],
        "env.wrappers": [double, lambda env: gymnasium.wrappers.TimeLimit(env, 4)],
        "env.kwargs.levels": pd.Series([1.0, 2.0]),
    }
    run = train(local_agent(), maker_of(1), steps=10, **parts)
    assert seen == {"buffer", "noise", "encoder", "callback", "logger"}
    assert list(run.runs.final_return) == [4 * 2 * 3]
    origins = [
        text for key, text in RunRecord.read(run.folder).info.tags.items() if "object" in key
    ]
    assert len(origins) == 10
    assert sum(f"defined in {__file__}" in origin for origin in origins) == 9


def test_a_later_process_is_told_what_to_pass_again(cli, caplog):
    levels = np.array([1.0, 2.0])
    train(local_agent(), maker_of(1), steps=5, name="a", **{"env.kwargs.levels": levels})
    objects.KNOWN_OBJECTS.clear()
    for command in (["resume", "a"], ["eval", "a"]):
        error = cli(*command, code=2).stderr
        assert (
            f"env.kwargs.levels, of shape (2,), passed in {sys.modules['support'].__file__}"
            in error
        )
        assert ":Mine (agent, defined in" in error
    with pytest.raises(InputError, match=r"have it:\n.*:Mine \(agent.*\nPass it again"):
        rltrack.load("a")
    assert rltrack.load("a", objects=[local_agent()]).step == 5

    run = rltrack.resume("a", steps=10, objects=[maker_of(1), levels.copy()])
    assert (list(run.runs.steps), list(run.runs.final_return)) == ([10], [15])
    assert "not exact" not in (run.folder / "run.log").read_text()

    edited = rltrack.evaluate("a", objects=[maker_of(2)])
    assert edited.mean == 30
    assert "lambda changed since this policy was trained" in caplog.text


def test_data_that_is_changed_in_place_is_noticed():
    levels = np.array([1.0])
    train("dqn", maker_of(1), steps=5, name="a", **{"env.kwargs.levels": levels})
    levels += 1
    run = rltrack.resume("a", steps=10)
    assert re.search(r"not exact: .*:ndarray was", (run.folder / "run.log").read_text())


def test_edited_namesakes_are_passed_by_reference():
    config = {"env.wrappers": [lambda env: env], "env.kwargs.levels": [1]}
    run = train("dqn", maker_of(1), steps=5, name="a", **config)
    with pytest.raises(InputError, match="unclear which lambda is which"):
        rltrack.evaluate("a", objects=[maker_of(2)])
    reference = RunRecord.read(run.folder).info.params["env.id"]
    assert rltrack.evaluate("a", objects={reference: maker_of(2)}).mean == 10


def test_sync_passes_over_a_logger_that_only_python_has(cli):
    class Listen(rltrack.Logger):
        pass

    train("dqn", Dial, steps=5, name="a", loggers=[Listen])
    objects.KNOWN_OBJECTS.clear()
    assert "only Python can send to it" in cli("sync", "a").output


def test_what_is_in_a_module_is_found_from_any_folder(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/my_agents.py").write_text(
        "import rltrack\nclass Mine(rltrack.component('agent', 'dqn')): pass"
    )
    monkeypatch.syspath_prepend(tmp_path / "code")
    run = train(__import__("my_agents").Mine, Dial, steps=5, name="a")
    params = RunRecord.read(run.folder).info.params
    assert (params["agent.name"], params["env.id"]) == ("my_agents:Mine", "support.envs:Dial")
    for later in (rltrack.load, rltrack.evaluate, functools.partial(rltrack.resume, steps=10)):
        sys.path.remove(str(tmp_path / "code"))
        del sys.modules["my_agents"]
        later("a")
    del sys.modules["my_agents"]


def test_arguments_arrive_as_they_were_passed():
    given = {
        "frame": pd.DataFrame({"a": [1]}),
        "space": gymnasium.spaces.Dict(a=gymnasium.spaces.Discrete(2)),
        "kind": Dial,
    }
    plain = {"rate": np.float32(0.5), "text": "support.envs:Dial"}
    kwargs = {**given, **plain, "nested": [{"weights": (weights := torch.ones(2))}]}
    config = config_of("dqn", Dial, seeds=np.arange(2), **{"env.kwargs": kwargs})
    arrived = fit_arguments(dict, config.env.kwargs)
    assert all(arrived[name] is value for name, value in given.items())
    assert {name: arrived[name] for name in plain} == plain
    assert arrived["nested"][0]["weights"] is weights
    assert config.seeds == [0, 1]


def test_a_list_of_objects_is_a_choice():
    kinds = [local_agent(), Dial]
    [setting] = from_values({"tune": {"space": {"agent.encoder": kinds}}}, "")
    assert list(map(load_reference, parse_range(setting.value).values)) == kinds


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"env.id": Dial()}, "env.id takes a class or a function, not an instance of Dial"),
        ({"callbacks": [print]}, "callbacks.0 takes a class, not"),
        ({"noise": Dial}, "is not a subclass of rltrack.Noise"),
        ({"agent.lr": lambda: 1}, "agent.lr should be a valid number"),
    ],
)
def test_an_object_of_the_wrong_kind_is_refused(config, complaint):
    with pytest.raises(InputError, match=complaint):
        config_of("dqn", "CartPole-v1", **config)


def test_what_cannot_be_sent_is_refused_before_anything_is_created(home):
    lock = threading.Lock()

    def guarded(level=1):
        with lock:
            return Dial(level=level)

    with pytest.raises(InputError, match=r"guarded \(env, defined in .* cannot be sent"):
        tune(env=guarded)
    with pytest.raises(InputError, match="cannot be sent"):
        train("dqn", guarded, **{"env.subprocesses": True})
    assert not home.exists()
    assert train("dqn", guarded, steps=5).status == "FINISHED"


def test_a_fingerprint_goes_by_contents():
    def samples():
        return [
            *(maker_of(factor) for factor in (1, 2)),
            *(np.zeros(4, dtype).reshape(shape) for dtype in "if" for shape in (4, (2, 2))),
            *(pd.DataFrame({name: [text]}) for name in "ab" for text in "xy"),
            *(torch.full((1,), value, requires_grad=True) for value in (1.0, 2.0)),
            *(gymnasium.spaces.Discrete(size) for size in (2, 3)),
            *(np.random.default_rng(seed) for seed in (0, 1)),
            *(functools.partial(Dial, level=level) for level in (1, 2)),
            local_agent(),
        ]

    marks = list(map(fingerprint, samples()))
    assert marks == list(map(fingerprint, samples()))
    assert len(set(marks)) == len(marks)
