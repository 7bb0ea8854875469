"""Up to 0.2.0 a class was stored with the private module that defined it, and those have moved."""

from typing import ClassVar

import rltrack
from rltrack.config.python_objects import as_text
from rltrack.core.objects import fingerprint
from rltrack.core.references import load_reference
from rltrack.storage.migrations import _OLD_MODULE
from rltrack.training import state
from support import train


class KeepsEpisodes(rltrack.Callback):
    at_the_end: ClassVar[list] = []

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.episodes = []

    def on_episode(self, run, episode):
        self.episodes.append(episode)

    def on_end(self, run):
        self.at_the_end[:] = self.episodes


def test_a_callback_that_kept_episodes_in_0_2_0_resumes_with_them(monkeypatch, no_plots):
    with monkeypatch.context() as patch:
        patch.setattr(state, "stored_module", lambda kind: _OLD_MODULE[kind.__name__])
        run = train("random", "CartPole-v1", steps=100, callbacks=[KeepsEpisodes], name="old")
    assert any(
        b"rltrack.plugin.episode" in one.read_bytes() for one in run.folder.glob("state/*.pt")
    )
    before = list(run.episodes()["l"])

    after = list(rltrack.resume("old", steps=200, objects=[KeepsEpisodes]).episodes()["l"])
    assert 0 < len(before) < len(after)
    assert [one.length for one in KeepsEpisodes.at_the_end] == after
    assert {type(one) for one in KeepsEpisodes.at_the_end} == {rltrack.Episode}


def test_a_reference_from_0_2_0_finds_its_class():
    assert load_reference("rltrack.nn.encoder:Encoder") is rltrack.nn.Encoder
    assert load_reference("rltrack.plugin.schedule:OnPolicyConfig") is rltrack.OnPolicyConfig
    for package in (rltrack, rltrack.nn):
        for name in _OLD_MODULE.keys() & package.__all__:
            assert load_reference(f"{_OLD_MODULE[name]}:{name}") is getattr(package, name)


def test_a_private_class_from_0_2_0_is_found():
    assert load_reference("rltrack.plugin.buffer:EnvAccess").__module__ == "rltrack.core.buffer"


def test_public_classes_are_stored_by_their_public_names():
    assert state.capture(rltrack.Episode([1.0], 1))["class"] == ["rltrack", "Episode"]
    assert as_text(rltrack.nn.Flat, "agent.encoder") == "rltrack.nn:Flat"
    assert load_reference(as_text(rltrack.Callback, "callbacks.0")) is rltrack.Callback


def test_a_scripts_class_has_the_fingerprint_that_0_2_0_gave_it():
    """Otherwise a resume would not recognize it, or would say that it has changed."""
    mine = type("Mine", (rltrack.Callback,), {"limit": 3, "kept": rltrack.Episode})
    assert fingerprint(mine) == "dbed08e02340"
