import shutil
from pathlib import Path

import pytest

from rltrack import InputError
from rltrack.config.settings import from_file, from_values
from rltrack.storage.home import Home
from rltrack.tuning.resolve import define_study
from rltrack.tuning.sampling import grid, queued_params
from support import encoders

WIDE = "support.encoders:Wide"
SMALL = {"agent": "dqn", "env": "CartPole-v1", "preset": "none", "buffer.capacity": 100}


def define(**config):
    return define_study(from_values(SMALL | config, "", "keyword"), Home())


def test_an_encoders_own_ranges_are_searched_with_the_agents():
    definition = define(**{"agent.encoder": WIDE})
    assert definition.tune.space["agent.encoder.width"] == "int(2, 9)"
    assert "agent.lr" in definition.tune.space
    assert definition.config_for({"agent.encoder.width": 3}).agent.encoder["width"] == 3


@pytest.mark.parametrize("chooser", ["agent.encoder", "agent.encoder.name"])
def test_an_option_is_searched_only_for_the_encoders_that_have_it(chooser):
    space = {"agent.encoder.width": "int(5, 6)", chooser: f"choice(flat, '{WIDE}')"}
    definition = define(**{"agent.encoder": WIDE, "tune.space": space})
    chosen = [definition.config_for(point).agent.encoder for point in grid(definition)]
    assert sorted(one.get("width", 0) for one in chosen) == [0, 5, 6]
    assert queued_params(definition) == [{chooser: WIDE, "agent.encoder.width": 6}]


def test_files_among_the_choices_are_found_from_any_folder(monkeypatch):
    Path("study").mkdir()
    file = Path(shutil.copy(encoders.__file__, "study/my_net.py")).resolve()
    Path("study/study.yaml").write_text(
        "agent: dqn\nenv: CartPole-v1\ntune:\n  space:\n"
        "    agent.encoder: 'choice(null, ./my_net.py:Wide, {name: ./my_net.py:Wide, width: 2})'"
    )
    definition = define_study(from_file(Path("study/study.yaml")), Home())
    monkeypatch.chdir("/")
    chosen = [definition.config_for(point).agent.encoder for point in grid(definition)]
    assert {one and (one["name"], one["width"]) for one in chosen} == {
        None,
        (f"{file}:Wide", 6),
        (f"{file}:Wide", 2),
    }


def test_an_option_that_no_encoder_has_is_refused():
    with pytest.raises(InputError, match=r"no key agent\.encoder\.depth"):
        define(**{"agent.encoder": WIDE, "tune.space": {"agent.encoder.depth": "int(1, 2)"}})
