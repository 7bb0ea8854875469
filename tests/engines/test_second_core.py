"""Wide products and loops are done in parts, by one thread or by two."""

import ctypes
import sys
import threading
from itertools import count

import pytest
import torch

from rltrack.engines.cpu import second_core
from rltrack.engines.cpu.program import Program
from rltrack.engines.cpu.second_core import BOARD
from rltrack.engines.tape import record


def wide(a, b):
    return [(a @ b + b[0]).tanh(), (a * 2).relu()]


@pytest.fixture(scope="module")
def program():
    """Sizes that leave a short last part, and rows that fill no tile."""
    generator = torch.Generator().manual_seed(0)
    given = [torch.randn(shape, generator=generator) / 4 for shape in ([203, 170], [170, 170])]
    outputs = [torch.zeros_like(one) for one in wide(*given)]
    return Program(record(lambda: wide(*given), given)).bind([*given, *outputs]), given, outputs


def test_the_parts_make_up_the_whole(program):
    run, given, outputs = program
    before = BOARD.n_offered
    run()
    assert BOARD.n_offered - before > 16
    torch.testing.assert_close(outputs, wide(*given))


def test_a_second_thread_changes_no_bit(program):
    run, _, outputs = program
    run()
    alone, is_over, BOARD.must_stop = [one.clone() for one in outputs], threading.Event(), False

    def help_until_over():
        while not is_over.is_set():
            BOARD.help(ctypes.byref(BOARD))

    thread = threading.Thread(target=help_until_over)
    thread.start()
    try:
        for _ in range(100):
            for one in outputs:
                one.zero_()
            run()
            assert all(map(torch.equal, outputs, alone))
    finally:
        is_over.set()
        BOARD.must_stop = True
        thread.join()


def test_denormals_are_flushed_only_inside_a_program(program):
    run, tiny = program[0], sys.float_info.min
    run()
    assert (tiny / 4) * 4 == tiny
    BOARD.must_stop = True
    BOARD.help(ctypes.byref(BOARD))
    assert (tiny / 4) * 4 == tiny


@pytest.mark.parametrize(
    ("cores", "parts", "helps"), [(2, 10_000, True), (1.3, 10_000, False), (2, 100, False)]
)
def test_it_helps_only_with_much_work_and_an_idle_core(cores, parts, helps, monkeypatch):
    seconds, calls = count(), []

    class ThreeLooks:
        def is_set(self):
            return len(calls) == 3

        def wait(self, _, what="wait"):
            calls.append(what)
            BOARD.n_offered += parts

    monkeypatch.setattr(second_core, "monotonic", lambda: next(seconds))
    monkeypatch.setattr(second_core, "_core_seconds", lambda: cores * len(calls))
    monkeypatch.setattr(BOARD, "help", lambda _: ThreeLooks().wait(0, "help"))
    second_core._help(ThreeLooks())
    assert calls == ["wait", *["help" if helps else "wait"] * 2]


@pytest.mark.parametrize(("limit", "n_threads"), [("", 1), ("1", 0)])
def test_the_thread_lasts_as_long_as_training_and_workers_have_none(limit, n_threads, monkeypatch):
    def helpers():
        return sum(one.name == "second core" for one in threading.enumerate())

    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    monkeypatch.setattr(second_core, "n_cores", lambda: 2)
    with second_core.helping(), second_core.helping():
        assert helpers() == n_threads
    assert not helpers()


def test_wide_products_are_right_in_every_layout():
    def products(a, b):
        return [a @ b[:, :128], a @ b[:128].T, a[:20] @ b[7:135].T, a[:, ::2] @ b[::2, 3:259]]

    generator = torch.Generator().manual_seed(0)
    given = [torch.randn(shape, generator=generator) / 8 for shape in ([131, 262], [262, 262])]
    outputs = [torch.zeros_like(one) for one in products(*given)]
    Program(record(lambda: products(*given), given)).bind([*given, *outputs])()
    torch.testing.assert_close(outputs, products(*given))
