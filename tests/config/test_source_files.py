import json

import pytest

from rltrack.config.source_files import is_installed


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (json.__file__, True),
        (pytest.__file__, True),
        ("/home/me/.local/lib/python3.11/site-packages/numpy/__init__.py", True),
        ("/usr/lib/python3/dist-packages/scipy/stats.py", True),
        ("/home/me/project/maze.py", False),
    ],
)
def test_a_library_is_known_wherever_it_is_installed(file, expected):
    assert is_installed(file) is expected
