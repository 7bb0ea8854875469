"""The built-in agents' C under AddressSanitizer, with an allocation of its own for each block."""

import shutil
import subprocess

import pytest

from rltrack.engines.cpu import program
from rltrack.engines.cpu.program import print_source
from rltrack.system import compiler
from support.engines import CASES, advance, start

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc"),
]

# Zeros first, and then bytes that make every index from data wild.
MAIN = """
int main(void) {{
    static char *table[{count}];
    static i64 board[8];
    i64 sizes[] = {{{sizes}}};
    for (int byte = 0; byte < 100; byte += 77) {{
        for (int n = 0; n < {count}; n++)
            table[n] = __builtin_memset(__builtin_realloc(table[n], sizes[n]), byte, sizes[n]);
        {calls}
    }}
    return 0;
}}
"""


def segments_of(case, monkeypatch, hidden=(35, 21)):
    """Those of all its methods, at sizes that leave a rest in every loop."""
    found = []

    def note(segments, *rest):
        found.extend(segments)
        return print_source(segments, *rest)

    monkeypatch.setattr(program, "print_source", note)
    on_policy = {"n_steps": 19, **({"batch_size": 17} if case == "ppo" else {})}
    on_policy |= {"sequence_length": 19, "batch_size": 19} if case == "memory" else {}
    options = on_policy if CASES[case][3] == "rollout" else {"batch_size": 17}
    runs, engine = start(case, True, [0], hidden=list(hidden), **options)
    advance(runs, engine, 20)
    assert engine.name == "compiled", engine.notices
    return found


def sanitize(segments, folder, bytes_short=0):
    slots = {}
    lanes = compiler.find_target().lanes
    source = print_source(segments, lambda b: f"table[{slots.setdefault(b, len(slots))}]", lanes)
    source += MAIN.format(
        count=len(slots),
        sizes=", ".join(str(max(block.nbytes - bytes_short, 1)) for block in slots),
        calls=" ".join(f"segment{n}(table, board);" for n in range(len(segments))),
    )
    (folder / "main.c").write_text(source)
    command = ["gcc", "-w", "-Wno-psabi", "-fsanitize=address", "main.c", "-o", "main", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    options = {"ASAN_OPTIONS": "detect_leaks=0"}
    return subprocess.run([folder / "main"], capture_output=True, text=True, env=options)


@pytest.mark.parametrize("case", CASES)
def test_no_routine_leaves_its_blocks(case, monkeypatch, tmp_path):
    done = sanitize(segments_of(case, monkeypatch), tmp_path)
    assert done.returncode == 0, done.stderr


def test_nor_does_one_that_is_done_in_parts(monkeypatch, tmp_path):
    segments = segments_of("ddpg", monkeypatch, hidden=(400, 330))
    assert any(routine.n_parts > 1 for segment in segments for routine in segment)
    done = sanitize(segments, tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_block_that_is_too_short_would_be_noticed(monkeypatch, tmp_path):
    done = sanitize(segments_of("dqn", monkeypatch)[:1], tmp_path, bytes_short=4)
    assert "heap-buffer-overflow" in done.stderr
