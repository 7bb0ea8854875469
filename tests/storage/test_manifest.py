import json
import tarfile
from pathlib import Path

import pytest

from rltrack.storage.files import DamagedFileError, read_json
from rltrack.storage.manifest import MANIFEST, Manifest

OLD_HOMES = sorted((Path(__file__).parents[1] / "compatibility").glob("home-*.tar.xz"))


@pytest.mark.parametrize("archive", OLD_HOMES, ids=lambda path: path.name)
def test_an_old_manifest_is_written_back_as_it_was(archive):
    with tarfile.open(archive) as home:
        texts = [home.extractfile(one).read() for one in home if one.name.endswith(MANIFEST)]
    assert len(texts) >= 10
    for text in texts:
        Path(MANIFEST).write_bytes(text)
        before = json.dumps(read_json(Path(MANIFEST)))
        Manifest.read(Path()).write(Path())
        assert json.dumps(read_json(Path(MANIFEST))) == before


def test_a_damaged_manifest_names_its_file_and_key():
    Path(MANIFEST).write_text('{"format": 2, "kind": "run", "total_steps": "many"}')
    with pytest.raises(DamagedFileError, match=r"manifest\.json is damaged: total_steps"):
        Manifest.read(Path())
