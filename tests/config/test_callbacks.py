from pathlib import Path

import pytest

from rltrack import InputError
from rltrack.cli.flags import parse_flags
from rltrack.config.resolve import resolve
from rltrack.config.schema import RunConfig
from rltrack.config.settings import dotted, from_assignment, from_file
from rltrack.config.source_files import checksums
from rltrack.tuning.resolve import parse_settings

SOURCE = """
from rltrack import Callback, Options, option

class Harder(Callback):
    class Config(Options):
        level: int = option(1, "The first level", gt=0, search="int(1, 5)")
        door: str = option("", "Opens the door", secret=True)

class Watch(Callback):
    pass
"""


@pytest.fixture
def configured(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)

    def configured(text="", *assignments, added=()):
        (tmp_path / "run.yaml").write_text(f"agent: dqn\nenv: CartPole-v1\n{text}")
        flags = {"set": assignments, "logger": (), "callback": added}
        return resolve([*from_file(tmp_path / "run.yaml"), *parse_flags(flags)["overrides"]])

    return configured


def test_a_config_from_before_callbacks_has_none(configured):
    stored = configured().as_data()
    assert stored.pop("callbacks") == []
    assert RunConfig.from_stored(stored, {}, {}).callbacks == []


def test_callbacks_keep_their_order_and_get_their_defaults(configured, tmp_path):
    config = configured("", "callbacks.harder.level=3", added=["mine.py:Watch", "mine.py:Harder"])
    assert config.as_data()["callbacks"] == [
        {"name": f"{tmp_path / 'mine.py'}:Watch"},
        {"name": f"{tmp_path / 'mine.py'}:Harder", "level": 3, "door": ""},
    ]
    assert dotted(config.as_params())["callbacks.harder.level"] == 3
    assert list(checksums(config)) == ["mine.py"]


def test_the_flag_adds_to_the_list_and_a_list_replaces_it(configured):
    listed = "callbacks.harder.level: 2\ncallbacks: [./mine.py:Harder]"
    config = configured(listed, added=["mine.py:Watch", "mine.py:Harder"])
    assert [one.model_extra.get("level") for one in config.callbacks] == [2, None]
    assert configured(listed, "callbacks=[]").callbacks == []


def test_secrets_and_variables_are_stored_as_references(configured, monkeypatch):
    monkeypatch.setenv("LEVEL", "4")
    listed = "callbacks: [{name: ./mine.py:Harder, door: open-sesame}]"
    config = configured(listed, "callbacks.harder.level=${env:LEVEL}")
    (stored,) = config.as_data()["callbacks"]
    assert (stored["level"], stored["door"]) == ("${env:LEVEL}", "${secret:callbacks.0.door}")
    again = RunConfig.from_stored(config.as_data(), config.references.secrets, {})
    options = again.callbacks[0].load("callback")[1]
    assert (options.level, options.door) == (4, "open-sesame")


def test_a_study_searches_their_ranges_unless_a_flag_pins_them(configured):
    configured("callbacks: [{name: ./mine.py:Harder, level: 2, door: open-sesame}]")
    definition = parse_settings(from_file(Path("run.yaml"))).definition
    assert definition.tune.space["callbacks.harder.level"] == "int(1, 5)"
    assert definition.base_params()["callbacks.harder.level"] == 2
    (tried,) = definition.config_for({"callbacks.harder.level": 5}).callbacks
    assert tried.model_extra == {"level": 5, "door": "open-sesame"}
    assert "open-sesame" not in str(definition.as_stored())
    pin = from_assignment("callbacks.harder.level=3", "--set")
    pinned = parse_settings([*from_file(Path("run.yaml")), *pin]).definition
    assert "callbacks.harder.level" not in pinned.space


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("callbacks.harder.level=0", "callbacks.harder.level should be greater than 0"),
        ("callbacks.harder.levle=2", "no key callbacks.harder.levle. Did you mean 'level'"),
        ("callbacks.hardre.level=2", "no callback hardre. Did you mean 'harder'"),
        ("callbacks.rnd.lr=1", "no callback rnd. .* To add one, use --callback"),
        ("callbacks.harder=2", "no key callbacks.harder. Give a list"),
        ("callbacks.harder.name=mine.py:Watch", "cannot be changed"),
        ("callbacks=[{level: 2}]", "needs a name"),
        ("callbacks=[mine.py:Watch, mine.py:Watch]", "two callbacks called watch"),
        ("callbacks=[nothing]", "no callback 'nothing'"),
    ],
)
def test_mistakes_name_their_place(configured, assignment, message):
    with pytest.raises(InputError, match=f"^--set .*{message}"):
        configured("callbacks: [./mine.py:Harder]", assignment)
