import runpy

import pytest

from support.manual import ROOT

BROKEN = """\
These parts of the public interface have been removed or changed:
{}
A program that follows the docs must keep working (docs/reference/compatibility.md). Put them back.
If users gain from the change, add its upgrade step to CHANGELOG.md, and then run
`python scripts/public_interface.py`."""

NEW = """\
These are new in the public interface, and later releases will have to keep them:
{}
If that is meant, run `python scripts/public_interface.py`. If not, make them private."""


@pytest.mark.parametrize(
    "section",
    [
        "Python",
        "Hooks",
        "Commands",
        "Config keys",
        pytest.param("JSON keys", marks=pytest.mark.slow),  # runs a study
    ],
)
@pytest.mark.usefixtures("no_plots", "workers_skip_plots")
def test_the_public_interface_is_as_promised(section, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    script = runpy.run_module("public_interface")
    promised, present = set(script["stored"](section)), set(script["render"](section))
    for message, lines in [(BROKEN, promised - present), (NEW, present - promised)]:
        if lines:
            pytest.fail(message.format("\n".join(f"  {line}" for line in sorted(lines))), False)
