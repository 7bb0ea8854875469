import pytest

import rltrack
from rltrack import InputError
from rltrack.core.registry import Registry
from rltrack.policies.policy import Policy
from rltrack.storage.record import RunRecord
from support import config_of, train, weights_of
from support.studies import tune

HOOK = "import rltrack\n@rltrack.hookimpl\ndef {}():\n    return {{{!r}: 'some.module:Class'}}\n"
RIVAL = """
import rltrack

class Rival(rltrack.component("agent", "rltrack:dqn")):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.register_buffer("mark", self.clock.steps.clone())

@rltrack.hookimpl
def rltrack_agents():
    return {"dqn": Rival}
"""


def test_a_plugin_that_fails_is_reported_and_stops_no_other(install):
    install("a_broken", "raise ImportError('no such library')")
    install("b_misspelt", HOOK.format("rltrack_agent", "mine"))
    install("c_sound", HOOK.format("rltrack_noises", "pink"))
    found = Registry()
    assert (found.find("noise", "Pink").package, found.find("noise", "pink").version) == (
        "c_sound",
        "1.2",
    )
    assert found.find("agent", "dqn").package == "rltrack"
    assert "no such library" in found.failures["a_broken"]
    assert found.unknown_hooks == {"b_misspelt": ["rltrack_agent"]}


def test_a_hook_from_a_later_version_is_reported_and_disables_nothing(install, cli):
    later = "@rltrack.hookimpl\ndef rltrack_dreams(depth): raise SystemExit"
    install("ahead", HOOK.format("rltrack_noises", "pink") + later)
    listing = cli("plugins", "list", "--json").data
    assert listing["unknown_hooks"] == [{"package": "ahead", "hook": "rltrack_dreams"}]
    assert "pink" in [one["name"] for one in listing["plugins"]]
    assert not listing["failures"]
    assert "ignores: rltrack_dreams." in cli("plugins", "list").stdout


def test_two_components_of_one_name_are_an_error_that_names_both(install):
    install("first", HOOK.format("rltrack_agents", "dqn"))
    install("rival", HOOK.format("rltrack_agents", "dqn"))
    with pytest.raises(InputError, match="both first and rival"):
        Registry().find("agent", "dqn")


def test_a_plugin_keeps_a_name_that_a_built_in_has_too(install, cli):
    usual = config_of("dqn", "CartPole-v1")
    assert config_of("rltrack:dqn", "CartPole-v1").steps == usual.steps
    install("rival", RIVAL)
    assert rltrack.component("agent", "dqn").__module__ == "rival"
    assert issubclass(rltrack.component("agent", "dqn"), rltrack.component("agent", "rltrack:dqn"))
    built_in = config_of("rltrack:dqn", "CartPole-v1")
    assert (built_in.agent.name, built_in.steps) == ("rltrack:dqn", usual.steps)
    assert config_of("dqn", "CartPole-v1").steps == usual.steps  # it derives from the built-in
    listing = cli("plugins", "list", "--json").data
    packages = {one["name"]: one["package"] for one in listing["plugins"]}
    assert (packages["dqn"], packages["rltrack:dqn"]) == ("rival", "rltrack")
    assert not listing["clashes"]
    assert cli("plugins", "show", "rltrack:dqn", "--json").data["presets"]


def test_a_policy_is_loaded_with_the_agent_that_trained_it(install, tmp_path, no_plots):
    train("dqn", "support.envs:Dial", name="before", steps=5)
    install("rival", RIVAL)
    train("dqn", "support.envs:Dial", name="after", steps=5)
    paths = {
        name: tmp_path / f"home/runs/{name}/checkpoints/final.pt" for name in ("before", "after")
    }
    assert type(Policy.load(paths["before"]).agent).__name__ == "DQN"
    assert type(Policy.load(paths["after"]).agent).__name__ == "Rival"
    install("rival", "")
    with pytest.raises(InputError, match="came from the plugin rival"):
        rltrack.load("after")


def test_a_run_goes_on_with_the_agent_that_it_began_with(install, no_plots):
    before = train("dqn", "support.envs:Dial", name="before", steps=5)
    install("rival", RIVAL)
    after = train("dqn", "support.envs:Dial", name="after", steps=5)
    for run in (before, after):
        assert list(rltrack.resume(run.name, steps=10).runs.steps) == [10]
        assert ("mark" in weights_of(run.folder)) == (run is after)
        assert rltrack.evaluate(run.name).data["changed_files"] == []
    install("rival", "")
    with pytest.raises(InputError, match="came from the plugin rival"):
        rltrack.resume("after", steps=15)


@pytest.mark.slow
def test_a_studys_workers_go_on_with_the_agent_that_it_began_with(install, workers_skip_plots):
    study = tune(**{"tune.trials": 1, "seeds": 0})
    install("rival", RIVAL)
    assert list(rltrack.resume(study.name, trials=2).trials.state) == ["COMPLETE"] * 2
    assert "mark" not in weights_of(study.folder / "trial-1/seed-0")


def test_sync_sends_to_the_logger_that_a_run_had(install, cli, no_plots):
    train("dqn", "support.envs:Dial", name="before", steps=5, loggers=["console"])
    install("rival", HOOK.format("rltrack_loggers", "console"))
    assert "some.module" not in cli("sync", "before").output


def test_a_file_derives_from_a_built_in(tmp_path, no_plots):
    (tmp_path / "mine.py").write_text(
        "import rltrack\n"
        "class Mine(rltrack.component('agent', 'sac')):\n"
        "    def update(self, batch):\n"
        "        update = super().update(batch)\n"
        "        update.metrics['mine/reward'] = batch.reward.mean()\n"
        "        return update\n"
    )
    options = {"agent.learning_starts": 5, "agent.hidden": 4, "agent.batch_size": 4}
    run = train("./mine.py:Mine", "Pendulum-v1", steps=10, **options)
    assert RunRecord.read(run.folder).metric("mine/reward").iloc[-1] < 0
    with pytest.raises(InputError, match="Did you mean 'agent'"):
        rltrack.component("agents", "sac")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import sys; sys.exit('no licence')", "no licence"),
        ("def broken(:", "SyntaxError"),
        ("import rltrack\n@rltrack.hookimpl\ndef rltrack_agents(): return ['a']", "AttributeError"),
    ],
)
def test_commands_report_a_failed_plugin_and_go_on(source, reason, install, cli):
    install("wreck", source)
    assert reason in cli("plugins", "list", "--json").data["failures"]["wreck"]
    assert "wreck failed to load" in cli("plugins", "list").stdout
    for command in (["train", "mine", "CartPole-v1"], ["plugins", "check", "mine"]):
        assert reason in cli(*command, code=2).stderr
    cli("train", "dqn", "CartPole-v1", "--dry-run")


def test_a_component_that_fails_at_import_spoils_only_itself(install, cli):
    install("lazy", HOOK.format("rltrack_agents", "mine"))
    assert "Importing some.module failed" in cli("train", "mine", "CartPole-v1", code=2).stderr
    assert "Use one of: a2c" in cli("train", "sac", "CartPole-v1", code=2).stderr


def test_a_clash_is_listed_and_spoils_only_its_name(install, cli):
    install("first", HOOK.format("rltrack_agents", "dqn"))
    install("rival", HOOK.format("rltrack_agents", "dqn"))
    assert "both first and rival" in cli("plugins", "list").stdout
    assert "both first and rival" in cli("plugins", "check", "dqn", code=2).stderr
    cli("train", "rltrack_builtin.agents.dqn:DQN", "CartPole-v1", "--dry-run")


def test_kinds_may_share_a_name(install, cli):
    install("namesake", HOOK.format("rltrack_noises", "dqn"))
    cli("train", "dqn", "CartPole-v1", "--dry-run")
    assert "some.module:Class (the noise)" in cli("plugins", "show", "dqn", code=2).stderr


def test_a_run_records_its_plugins_versions(install, home, no_plots):
    install("parts", HOOK.format("rltrack_noises", "mine"))
    install("only_presets", "import rltrack\n@rltrack.hookimpl\ndef rltrack_presets(): return []")
    train("dqn", "support.envs:Dial", name="first", steps=5)
    tags = RunRecord.read(home / "runs/first").info.tags
    assert tags["rltrack.version.parts"] == tags["rltrack.version.only_presets"] == "1.2"


@pytest.mark.parametrize(
    ("base", "body", "complaint"),
    [
        ("Noise", "pass", "must define apply"),
        ("Logger", "class Config: pass", "a Config that derives from Options"),
        ("Agent", "Config = rltrack.Options; act = update = print", "from OffPolicyConfig or"),
    ],
)
def test_an_incomplete_component_is_told_what_it_lacks(base, body, complaint, cli, tmp_path):
    (tmp_path / "mine.py").write_text(f"import rltrack\nclass Mine(rltrack.{base}):\n    {body}")
    assert complaint in cli("plugins", "show", "./mine.py:Mine", code=2).stderr


def test_a_plugins_presets_fill_gaps_and_a_broken_file_is_reported(install, cli, tmp_path):
    (tmp_path / "good.yaml").write_text(
        "- {agents: [dqn], envs: [CartPole-v1, FrozenLake-v1], config: {steps: 77}}"
    )
    (tmp_path / "bad.yaml").write_text("- {agent: dqn}")
    hook = "def rltrack_presets(): return ['bad.yaml', 'good.yaml']"
    install("a_presets", f"import rltrack\n@rltrack.hookimpl\n{hook}")
    assert list(cli("plugins", "list", "--json").data["failures"]) == ["bad.yaml"]
    assert config_of("dqn", "FrozenLake-v1").steps == 77 != config_of("dqn", "CartPole-v1").steps


def test_callbacks_are_registered_like_any_component(install, cli):
    hook = "@rltrack.hookimpl\ndef rltrack_callbacks(): return {'watch': Watch}"
    install("watcher", f"import rltrack\nclass Watch(rltrack.Callback): 'Looks on.'\n{hook}")
    listed = cli("plugins", "list", "--json").data["plugins"]
    assert {"kind": "callback", "name": "watch", "package": "watcher", "version": "1.2"} in listed
    assert "watch (callback): Looks on." in cli("plugins", "show", "watch").stdout
