import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import support

PYTHON = shlex.quote(sys.executable)


@pytest.fixture
def script(tmp_path, no_plots):
    """The start of a command that runs `support/script.py` from the working folder."""
    shutil.copy(Path(support.__file__).with_name("script.py"), tmp_path)
    return f"{PYTHON} script.py --seed {{seed}}"


@pytest.fixture
def starts(tmp_path):
    """What the script was given, each time that it has started."""
    return lambda: list(map(json.loads, (tmp_path / "starts.jsonl").read_text().splitlines()))
