"""Machines on which the usual compiler or cache is there, but of no use."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from rltrack.system import compiler


def build_and_call():
    source = "int answer(void) { return 42; }"
    command, target = compiler.find_compiler(), compiler.find_target()
    return compiler.build(source, command, target, announce=lambda: None).answer()


@pytest.fixture
def stubs(monkeypatch, tmp_path):
    """As on a Mac without the developer tools."""
    if os.name == "nt" or not find_spec("ziglang"):
        pytest.skip("needs sh and zig")
    for name in ("gcc", "clang"):
        (tmp_path / name).write_text("#!/bin/sh\nexit 1\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)


@pytest.fixture
def no_cache(monkeypatch, tmp_path):
    """Under a file, where even root cannot write."""
    (tmp_path / "file").touch()
    for name in ("RLTRACK_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "file" / "cache"))


def test_a_gcc_that_fails_does_not_hide_zig(stubs):
    assert "ziglang" in compiler.find_compiler()


def test_code_is_compiled_though_the_cache_cannot_be_written(no_cache):
    assert build_and_call() == 42


def test_a_cache_to_which_access_is_denied_is_given_up_at_once(tmp_path, monkeypatch):
    denied = []

    def deny(path, *_, **__):
        denied.append(path)
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", deny)
        folder = compiler.writable(tmp_path / "cache")
    assert (len(denied), folder.is_dir(), folder.is_relative_to(tmp_path)) == (1, True, False)


@pytest.mark.slow
def test_zig_compiles_though_its_own_cache_cannot_be_written(stubs, no_cache):
    assert build_and_call() == 42
