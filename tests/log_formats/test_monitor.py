import pytest

from rltrack.errors import InputError
from rltrack.log_formats.monitor import read_monitor
from rltrack.log_formats.runs import find_runs
from rltrack.storage.monitor_writer import MonitorWriter


def write(path, *rows, t_start=100, header="r,l,t", env_id="Env-v0"):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [f'#{{"t_start": {t_start}, "env_id": "{env_id}"}}', header, *rows, ""]
    path.write_text("\n".join(lines))
    return path


def table(log):
    return log.episodes[["r", "l", "t", "step"]].to_numpy().tolist()


def test_workers_are_merged_on_one_clock(tmp_path):
    write(tmp_path / "0.monitor.csv", "4,40,9", "1,10,1", t_start=102)
    write(tmp_path / "1.monitor.csv", "2,20,2", "3,30,4")
    (tmp_path / "2.monitor.csv").touch()
    log = read_monitor(tmp_path)
    assert table(log) == [[2, 20, 2, 20], [1, 10, 3, 30], [3, 30, 4, 60], [4, 40, 11, 100]]
    assert (log.env_id, log.t_start, log.skipped) == ("Env-v0", 100, [])


def test_mixed_envs_show_in_the_id(tmp_path):
    write(tmp_path / "0.monitor.csv", "1,1,1", env_id="B")
    write(tmp_path / "1.monitor.csv", "1,1,1", env_id="A")
    assert read_monitor(tmp_path).env_id == "A+B"


def test_what_the_writer_wrote_comes_back_exactly(tmp_path):
    writer = MonitorWriter(tmp_path / "monitor.csv", 'é "x", y', 1.5)
    writer.write(0.1 + 0.2, 5, 2.0, 40, {"lowest": -1e-17})
    writer.write(-1e22, 7, 1.0, 56, {"lowest": 3.0})
    writer.close()
    log = read_monitor(tmp_path)
    assert table(log) == [[0.1 + 0.2, 5, 2, 40], [-1e22, 7, 1, 56]]
    assert (list(log.episodes["lowest"]), log.env_id) == ([-1e-17, 3], 'é "x", y')


def test_steps_of_several_workers_are_summed_anew(tmp_path):
    write(tmp_path / "0.monitor.csv", "1,10,1,10", header="r,l,t,step")
    write(tmp_path / "1.monitor.csv", "1,20,2,20", header="r,l,t,step")
    assert list(read_monitor(tmp_path).episodes["step"]) == [10, 30]


def test_lives_become_games_after_all_steps_are_counted(tmp_path):
    header = "r,l,t,lives,rrr"
    write(tmp_path / "0.monitor.csv", "1,10,1,1,50", "1,20,3,0,80", "1,5,5,0,7", header=header)
    write(tmp_path / "1.monitor.csv", "1,100,2,1,30", "1,200,4,0,90", "1,9,6,1,1", header=header)
    assert table(read_monitor(tmp_path)) == [[80, 30, 3, 130], [90, 300, 4, 330], [7, 5, 5, 335]]


@pytest.mark.parametrize(
    "text", ["", '#{"t_start": 1, "env_id": null}\n', '#{"t_start": 1}\nr,l,t\r\n']
)
def test_file_without_rows_is_an_empty_run(tmp_path, text):
    (tmp_path / "monitor.csv").write_text(text)
    log = read_monitor(tmp_path)
    assert (list(log.episodes), table(log)) == (["r", "l", "t", "step"], [])
    assert (log.env_id, log.skipped) == (None, [])


def test_foreign_file_is_refused_alone_and_named_among_workers(tmp_path):
    foreign = tmp_path / "gpu_monitor.csv"
    foreign.write_text("time,watts,heat\n1,2,3\n")
    for path in (foreign, tmp_path):
        with pytest.raises(InputError, match=r"gpu_monitor\.csv: not a monitor file"):
            read_monitor(path)
    write(tmp_path / "0.monitor.csv", "1,1,1")
    log = read_monitor(tmp_path)
    assert (len(log.episodes), [(s.path, s.line) for s in log.skipped]) == (1, [(foreign, None)])


def test_missing_input_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        read_monitor(tmp_path)
    with pytest.raises(InputError, match="No such file"):
        read_monitor(tmp_path / "gone")
    with pytest.raises(InputError, match="does not exist"):
        find_runs(tmp_path / "gone")


def test_tree_has_a_run_for_each_folder_of_workers(tmp_path):
    for folder in ["a", "b/0/train", "c", "c/train"]:
        file = write(tmp_path / folder / "0.monitor.csv", "1,1,1")
    write(tmp_path / "d" / "._0.monitor.csv")
    runs = list(find_runs(tmp_path))
    assert runs == [tmp_path / name for name in ["a", "b/0", "c", "c/train"]]
    assert [len(read_monitor(run).episodes) for run in runs] == [1, 1, 1, 1]
    assert list(find_runs(file)) == [file]
    assert list(find_runs(tmp_path / "b/0/train")) == [tmp_path / "b/0/train"]
