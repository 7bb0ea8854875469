import os
import sys

import pytest

from support.installing import forget_plugins


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay a distribution down as pip would, for this process and those that it starts."""

    def lay(package, source):
        info = tmp_path / f"{package}-1.2.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(f"[rltrack]\nsame-name = {package}\n")
        (tmp_path / f"{package}.py").write_text(source)
        sys.modules.pop(package, None)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        forget_plugins()

    yield lay
    forget_plugins()
