import stat
from pathlib import Path

import pytest

from rltrack.storage.files import write_atomically


@pytest.mark.posix
def test_a_private_file_is_made_in_a_private_folder_which_does_not_stay(tmp_path, monkeypatch):
    modes, replace = [], Path.replace

    def note_modes(draft, path):
        modes.extend(stat.S_IMODE(one.stat().st_mode) for one in (draft.parent, draft))
        replace(draft, path)

    monkeypatch.setattr(Path, "replace", note_modes)
    write_atomically(tmp_path / "run/secrets.json", b"key", private=True)
    assert modes == [0o700, 0o600]
    assert {path.name: path.read_bytes() for path in tmp_path.glob("run/*")} == {
        "secrets.json": b"key"
    }
