import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import rltrack
from rltrack import InputError, Task
from rltrack.config.resolve import resolve
from rltrack.config.settings import from_assignment, from_file
from rltrack.nn import ArchitectureConfig, Encoder, Flat, Network, NetworkConfig
from support import config_of, encoders, plan_of, train, weights_of
from support.engines import CASES

pytestmark = pytest.mark.usefixtures("no_plots")

WIDE = "support.encoders:Wide"
VECTOR, SCREEN = Task((4,), "discrete", 2), Task((1, 8, 8), "discrete", 2)
MIXED = Task((66,), "discrete", 2, image_parts=((2, (8, 8)),))
BRIEF = {"steps": 12, "agent.learning_starts": 8, "agent.batch_size": 4, "buffer.capacity": 20}


def encoder_from(file, *assignments):
    Path("run.yaml").write_text(f"env: CartPole-v1\nagent: {{name: dqn, encoder: {file}}}\n")
    flags = [one for text in assignments for one in from_assignment(text, "--set")]
    return resolve([*from_file(Path("run.yaml")), *flags]).as_data()["agent"]["encoder"]


@pytest.mark.parametrize(
    ("file", "flags", "wanted"),
    [
        ("null", [], None),
        ("FLAT", [], {"name": "flat"}),
        (f"'{WIDE}'", ["agent.encoder.width=1k"], {"name": WIDE, "width": 1000}),
        ("null", ["agent.encoder.width=3", f"agent.encoder={WIDE}"], {"name": WIDE, "width": 3}),
        (f"{{name: '{WIDE}', width: 3}}", [f"agent.encoder={WIDE}"], {"name": WIDE, "width": 3}),
        (f"{{name: '{WIDE}', width: 3}}", ["agent.encoder=flat"], {"name": "flat"}),
        (f"{{name: '{WIDE}', width: 3}}", ["agent.encoder=null"], None),
    ],
)
def test_an_encoder_is_chosen_by_name_or_with_options(file, flags, wanted):
    assert encoder_from(file, *flags) == (wanted | {"token": ""} if WIDE in str(wanted) else wanted)


@pytest.mark.parametrize(
    ("file", "complaint"),
    [
        ("cn", "run.yaml, line 2: There is no encoder 'cn'. Did you mean 'cnn'"),
        ("{width: 3}", "agent.encoder.name is missing"),
        ("5", "agent.encoder.name should be a valid string"),
        (f"{{name: '{WIDE}', widht: 3}}", "no key agent.encoder.widht. Did you mean 'width'"),
        (f"{{name: '{WIDE}', width: 0}}", "line 2: agent.encoder.width should be greater than 0"),
        ("'torch.nn:Linear'", "not a subclass of rltrack.nn.Encoder"),
    ],
)
def test_a_bad_choice_is_explained(file, complaint):
    with pytest.raises(InputError, match=complaint):
        encoder_from(file)


def test_an_encoders_secret_is_not_stored():
    config = config_of("dqn", "CartPole-v1", **{"agent.encoder": {"name": WIDE, "token": "hush"}})
    assert config.agent.encoder["token"] == "hush"
    assert "hush" not in str(config.as_data())


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("Miscounts", r"\(2, 6\). It gave .* \(2, 4\)"), ("Uncounted", "must set self.n_out")],
)
def test_a_wrong_count_of_features_is_explained(name, complaint):
    with pytest.raises(InputError, match=complaint):
        plan_of("dqn", "CartPole-v1", **{"agent.encoder": f"support.encoders:{name}"})


def test_an_encoder_that_is_not_traceable_keeps_its_agent_eager():
    config = {"agent.encoder": "support.encoders:Stock", "steps": 10**6}
    assert plan_of("dqn", "CartPole-v1", **config).engine() == "eager"
    assert plan_of("dqn", "CartPole-v1", **config | {"agent.encoder": WIDE}).engine() == "compiled"
    with pytest.raises(InputError, match="The encoder Stock is not traceable"):
        plan_of("dqn", "CartPole-v1", engine="compiled", **config)


@pytest.mark.parametrize("case", CASES)
def test_each_network_that_sees_observations_has_its_own_encoder(case):
    name, env, options, _ = CASES[case]
    plan = plan_of({"name": name, "encoder": WIDE, **options}, env)
    modules = list(plan.new_agent(0).modules())
    n_heads = {"dqn": 4, "crossq": 4, "memory": 2}.get(case, 0)  # which see other layers' features
    n_networks = sum(isinstance(one, Network) for one in modules)
    assert sum(isinstance(one, encoders.Wide) for one in modules) == n_networks - n_heads > 0


@pytest.mark.parametrize(
    ("task", "name", "first"),
    [
        (VECTOR, "flat", "layers.0.weight"),
        (SCREEN, "cnn", "convolutions.layers.0.weight"),
        (MIXED, "cnn", "convolutions.each.0.layers.0.weight"),
    ],
)
def test_the_default_is_a_built_in_encoder_with_the_weights_of_the_first_release(task, name, first):
    weights = []
    for config in (
        NetworkConfig(init="normal"),
        ArchitectureConfig(init="normal"),
        ArchitectureConfig(init="normal", encoder=name),
    ):
        torch.manual_seed(0)
        weights.append(Network(task, 2, config).state_dict())
    assert next(iter(weights[0])) == first
    assert not weights[0][first.replace("weight", "bias")].any()  # the agent's `init` applies
    torch.testing.assert_close(weights[1:], weights[:1] * 2, rtol=0, atol=0)


def test_flat_scales_pixels_alone():
    flat = Flat(Encoder.Config(), MIXED)
    assert flat(torch.full((1, 66), 255.0)).tolist() == [[255] * 2 + [1] * 64]
    assert Flat(Encoder.Config(), SCREEN)(torch.full((3, 1, 8, 8), 255).byte()).sum() == 3 * 64


def test_layer_norm_takes_the_scale_out_of_hidden_layers_and_renames_no_weight():
    network = Network(VECTOR, 2, ArchitectureConfig(layer_norm=True, init="orthogonal"))
    obs = torch.randn(5, 4)
    torch.testing.assert_close(network(100 * obs), network(1000 * obs))
    assert network.state_dict().keys() > Network(VECTOR, 2, NetworkConfig()).state_dict().keys()


def test_an_encoder_in_a_file_learns_and_is_found_and_checked_from_another_folder(
    caplog, monkeypatch
):
    file = Path(shutil.copy(encoders.__file__, "my_net.py")).resolve()
    run = train("dqn", "CartPole-v1", name="run", **BRIEF, **{"agent.encoder": "./my_net.py:Wide"})
    weights = weights_of(run.folder)
    assert not weights["q.encoder.affine.weight"].equal(
        weights["target.network.encoder.affine.weight"]
    )

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert rltrack.load("run")(np.zeros(4)) in (0, 1)
    rltrack.evaluate("run", episodes=1)
    assert "changed" not in caplog.text
    file.write_text(file.read_text() + "# edited\n")
    rltrack.evaluate("run", episodes=1)
    assert "my_net.py changed" in caplog.text


def test_a_plugins_own_options_of_the_same_names_mean_nothing_to_the_core():
    agent = "support.encoders:Namesakes"
    run = train(agent, "CartPole-v1", **BRIEF, **{"agent.encoder": "./a.py:B"})
    assert "encoder: ./a.py:B" in (run.folder / "config.yaml").read_text()
    assert not any("norm" in name for name in weights_of(run.folder))
