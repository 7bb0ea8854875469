import pytest

from rltrack import InputError
from rltrack.plugin.registry import Registry

HOOK = "import rltrack\n@rltrack.hookimpl\ndef {}():\n    return {{{!r}: 'some.module:Class'}}\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay a distribution down as pip would."""

    def lay(package, source):
        info = tmp_path / f"{package}-1.2.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(f"[rltrack]\nsame-name = {package}\n")
        (tmp_path / f"{package}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    return lay


def test_a_plugin_that_fails_is_reported_and_stops_no_other(install):
    install("a_broken", "raise ImportError('no such library')")
    install("b_misspelt", HOOK.format("rltrack_agent", "mine"))
    install("c_sound", HOOK.format("rltrack_noises", "pink"))
    registry = Registry()
    assert (registry.find("noise", "Pink").package, registry.find("noise", "pink").version) == (
        "c_sound",
        "1.2",
    )
    assert registry.find("agent", "dqn").package == "rltrack"
    assert "no such library" in registry.failures["a_broken"]
    assert "rltrack_agent" in registry.failures["b_misspelt"]


def test_two_components_of_one_name_are_an_error_that_names_both(install):
    install("rival", HOOK.format("rltrack_agents", "dqn"))
    with pytest.raises(InputError, match="both rival and rltrack"):
        Registry().find("agent", "dqn")
