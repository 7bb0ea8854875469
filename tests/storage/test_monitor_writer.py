import subprocess
import sys

import numpy as np
import pytest

from rltrack.errors import InputError
from rltrack.storage.monitor_writer import MonitorWriter, check_length

HEADER = '#{"t_start": 5.0, "env_id": "Env-v0"}\n'


def test_rows_are_plain_and_exact(tmp_path):
    path = tmp_path / "run" / "episodes.monitor.csv"
    writer = MonitorWriter(path, "Env-v0", 5)
    writer.write(
        np.float64(0.1) + 0.2, np.int64(7), 1 / 3, np.int64(28), {"lowest": np.float32(-1.5)}
    )
    assert writer.flush() == path.stat().st_size
    writer.close()
    assert (
        path.read_text() == HEADER + "r,l,t,step,lowest\n0.30000000000000004,7,0.333333,28,-1.5\n"
    )


def test_resuming_drops_the_rows_after_the_checkpoint(tmp_path):
    path = tmp_path / "monitor.csv"
    writer = MonitorWriter(path, "Env-v0", 5)
    writer.write(1, 10, 1, 10)
    size = writer.flush()
    writer.write(-999, 10, 2, 20)
    writer.close()

    writer = MonitorWriter(path, "Env-v0", 6, keep_rows=1)
    assert writer.flush() == size
    writer.write(2, 10, 3, 20)
    writer.close()
    assert path.read_text() == HEADER + "r,l,t,step\n1.0,10,1.0,10\n2.0,10,3.0,20\n"


def test_resuming_a_file_that_shrank_is_refused(tmp_path):
    path = tmp_path / "monitor.csv"
    path.write_text(HEADER)
    with pytest.raises(InputError, match="lost episodes"):
        check_length(path, 500)
    assert path.read_text() == HEADER


def test_columns_may_come_late_even_after_the_checkpoint(tmp_path):
    path = tmp_path / "monitor.csv"
    writer = MonitorWriter(path, "Env-v0", 5)
    writer.write(1, 1, 1, 1)
    writer.write(2, 1, 2, 2, {"t": 7})
    writer.write(9, 1, 3, 3, {"=a,\nb": 9})
    writer.close()
    writer = MonitorWriter(path, "Env-v0", 5, keep_rows=2)
    writer.write(3, 1, 3, 3, {"=a,\nb": 8})
    writer.close()
    rows = "1.0,1,1.0,1,,\n2.0,1,2.0,2,7.0,\n3.0,1,3.0,3,,8.0\n"
    assert path.read_text() == HEADER + "r,l,t,step,info_t,info__a__b\n" + rows


def test_writing_needs_no_pandas():
    code = "import sys, rltrack.storage.monitor_writer; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
