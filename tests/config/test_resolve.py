import re
from pathlib import Path

import pytest

from rltrack import InputError
from rltrack.config.resolve import _say_unmeasured, resolve, with_preset
from rltrack.config.settings import from_assignment, from_file
from rltrack.config.yaml_io import dump_yaml
from support import config_of

START = "env: CartPole-v1\nagent:\n  name: dqn\n"


def load(content, *assignments):
    path = Path("my stüdy.yaml")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    flags = [setting for text in assignments for setting in from_assignment(text, "--set")]
    return resolve(with_preset([*from_file(path), *flags]))


def test_later_layers_win():
    preset, bare = config_of("dqn", "CartPole-v1"), config_of("dqn", "CartPole-v1", preset="none")
    config = load(f"{START}  lr: 0.5\n  tau: 0.5\n", "agent.tau=0.25")
    assert (config.agent.lr, config.agent.tau) == (0.5, 0.25)
    assert config.buffer.capacity == preset.buffer.capacity != bare.buffer.capacity


@pytest.mark.parametrize(
    ("more", "times"),
    [
        (["env=MountainCar-v0"], 1),
        (["env=MountainCar-v0", "preset=none"], 0),
        (["env=Acrobot-v1"], 0),
    ],
)
def test_an_unmeasured_preset_says_so_once(more, times, caplog):
    _say_unmeasured.cache_clear()
    settings = [one for text in ["agent=dqn", *more] for one in from_assignment(text, "--set")]
    with_preset(settings)
    with_preset(settings)
    assert caplog.text.count("for dqn on MountainCar-v0 has not been measured") == times
    assert len(caplog.records) == times


def test_a_presets_option_carries_over_only_to_a_component_that_has_it():
    preset = config_of("dqn", "CartPole-v1")
    config = config_of("dqn", "CartPole-v1", buffer="prioritized", noise="none")
    assert config.buffer.capacity == preset.buffer.capacity
    assert config.noise.model_dump() == {"name": "none"}


def test_a_resolved_config_resolves_to_itself():
    config = config_of("td3", "Pendulum-v1", seeds="1,5", buffer="prioritized")
    assert load(dump_yaml(config.as_data())) == config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_files_as_people_type_and_save_them(encoding):
    text = "Env: cartpole-V1\r\nagent: {name: DQN, lr: 1e-3, Activation: ELU, hidden: 32}\r\n"
    text += "steps: 5e4\r\nbuffer.capacity: 50k\r\neval: {every: 1_000}"
    config = load(f"\ufeff# é\r\n{text}".encode(encoding))
    assert (config.env.id, config.agent.name, config.agent.lr) == ("CartPole-v1", "dqn", 0.001)
    assert (config.agent.activation, config.agent.hidden) == ("elu", [32])
    assert (config.steps, config.buffer.capacity, config.eval.every) == (50_000, 50_000, 1000)


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)
)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"{START}  gama: 1", "line 4: There is no key agent.gama. Did you mean 'gamma'?"),
        (f"{START}  learning_rate: 1", "Did you mean 'agent.lr'?"),
        (f"{START}  lr: -1", "line 4: agent.lr should be greater than 0, not -1."),
        (f"{START}  lr: .nan", "agent.lr should be a finite number"),
        (f"{START}  lr: true", "agent.lr should be a number"),
        (f"{START}  batch_size: 1.5", "agent.batch_size should be a valid integer, not 1.5."),
        (f"{START}step: 5", "line 4: There is no key step. Did you mean 'steps'?"),
        (f"{START}eval:\n  evry: 5", "line 5: There is no key eval.evry. Did you mean 'every'?"),
        (f"{START}eval: 5", "line 4: eval should hold keys and values"),
        (f"{START}device: gpu", "device should be auto, cpu, cuda or cuda:N, not 'gpu'."),
        (f"{START}noise: {{name: none, end: 1}}", "no key noise.end. This component has no"),
        (f"{START}noise: {{start: 0.1, end: 0.5}}", "end (0.5) should not be above start"),
        (f"{START}loggers: [mlfow]", "line 4: There is no logger 'mlfow'. Did you mean 'mlflow'?"),
        (f"{START}  lr: 1\n  lr: 2", "line 5: agent.lr is already set on line 4."),
        (f"{START}  lr: 1\nagent.LR: 2", "line 5: agent.lr is already set in"),
        (f"{START}\tlr: 1", "Indent with spaces"),
        (f"{START}steps: !!python/object/apply:os.getpid []", "line 4: not valid YAML"),
        ("agnet: dqn\nenv: CartPole-v1", "There is no key agnet"),
        ("agent: dqn\nenv: LunarLander-v2", "line 2: There is no env 'LunarLander-v2'. Did you"),
        ("agent: ./nowhere.py:Agent\nenv: CartPole-v1", "There is no file"),
        ("agent: os:getpid\nenv: CartPole-v1", "not a subclass of rltrack.Agent"),
        (f"{START}# é".encode("cp1252"), "line 4: not UTF-8. Save the file as UTF-8."),
        (START.encode("utf-16-le"), "line 1: YAML cannot hold the character U+0000. Remove it, or"),
        ("", "should hold keys and values"),
        pytest.param("#" * 2**21, "too large", id="size"),
        pytest.param("a: " + "[" * 200 + "]" * 200, "nests deeper", id="depth"),
        ("a: &a [*a]", "nests deeper"),
        pytest.param(BOMB, "counting its aliases", id="aliases"),
    ],
)
def test_an_error_names_the_place_and_the_fix(text, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        load(text)


def test_a_file_reference_is_relative_to_its_config(tmp_path):
    (tmp_path / "a b").mkdir()
    (tmp_path / "a b/mine.py").write_text("from support.plugins import PlainAgent as Mine")
    (tmp_path / "a b/run.yaml").write_text("agent: ./mine.py:Mine\nenv: CartPole-v1")
    config = resolve(from_file(Path("a b/run.yaml")))
    assert config.agent.name == f"{tmp_path.resolve() / 'a b/mine.py'}:Mine"
