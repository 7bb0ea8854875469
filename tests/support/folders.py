"""Showing that a command has changed nothing."""

from contextlib import contextmanager


@contextmanager
def unchanged(folder):
    def contents():
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path: hash(path.read_bytes()) for path in files if not path.name.endswith("lock")}

    before = contents()
    yield
    assert contents() == before
