import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rltrack.errors import InputError
from rltrack.log_formats.monitor_parser import parse_file

META = '#{"t_start": 100.5, "env_id": "Env-v0"}\n'
FIRST, LAST = "-1234.5,1200,0.25\n", "7.0,30,12.125\n"
CLEAN = META + "r,l,t\n" + FIRST + LAST
ROWS = [[-1234.5, 1200, 0.25], [7, 30, 12.125]]


@pytest.fixture(scope="module")
def parse(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitor")

    def parse(content, name="monitor.csv"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return parse_file(folder / name)

    return parse


def rows(log):
    return log.episodes[["r", "l", "t"]].to_numpy().tolist()


def skipped_lines(log):
    return [row.line for row in log.skipped]


SPELLINGS = {
    "space after hash": CLEAN.replace("#", "# "),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "CR": CLEAN.replace("\n", "\r"),
    "no final line break": CLEAN.rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "header fused with a row": CLEAN.replace("r,l,t\n", "r,l,t"),
    "metadata fused with the header": CLEAN.replace("}\n", "}"),
    "header lost": CLEAN.replace("r,l,t\n", ""),
    "quoted first line": '"#{""t_start"": 100.5"," ""env_id"": ""Env-v0""}",\nr,l,t\n'
    + FIRST
    + LAST,
    "semicolons and decimal commas": 'sep=;\n"#{""t_start"": 100.5";" ""env_id"": ""Env-v0""}";;\n'
    "R;L;T;\n-1.234,5;1.200;0,25;\n;;;\n7;30;12,125;\n",
    "quoted decimal commas": META + 'r,l,t\n"-1234,5",1200,"0,25"\n7,30,"12,125"\n',
    "thousands": META + 'r,l,t\n"-1,234.5","1,200",0.25\n' + LAST,
    "a cell a line": META + '"r,l,t"\n"-1234.5,1200,0.25"\n"7.0,30,12.125"\n',
    "index and reordered columns": META + ",t,r,l\n0,0.25,-1234.5,1200.0\n1,12.125,7,30.0\n",
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_spelling_changes_nothing(parse, content):
    log = parse(content)
    assert (rows(log), log.env_id, log.t_start, log.skipped) == (ROWS, "Env-v0", 100.5, [])


def test_missing_first_line_loses_only_its_facts(parse):
    log = parse(CLEAN.removeprefix(META))
    assert (rows(log), log.env_id, log.t_start, log.skipped) == (ROWS, None, None, [])


@pytest.mark.parametrize("line_end", ["\n", "\r\r\n"])
@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("\0" * 50, "NUL"),
        ("1.0,20,1.\0\0\0003.0,20,2.5", "NUL"),
        ("1.0,2-3.0,20,2.5", "found 4"),
        ("1.-3.0,20,2.5", "r is not"),
        ("731", "found 1"),
        (".5,20,2.5", "r is not"),
        ('"1.0,20', "found 2"),
        ("nan,20,2.5", "r has no value"),
        ("1e999,20,2.5", "finite"),
        ("1.0,-20,2.5", "count of steps"),
        ("1.0,20.5,2.5", "count of steps"),
        ("-998.407.617,20,2.5", "-998.407.617"),
    ],
)
def test_damaged_row_is_reported_by_line(parse, damage, reason, line_end):
    log = parse(CLEAN.replace(LAST, f"{damage}\n{LAST}").replace("\n", line_end))
    [skipped] = log.skipped
    assert rows(log) == ROWS
    assert "monitor.csv:4: " in str(skipped)
    assert reason in skipped.reason


def test_another_encoding_is_reported_once_and_costs_no_row(parse):
    log = parse((META + "r,l,t,note\n1,1,1,a\n2,1,2,é\n3,1,3,é\n").encode("cp1252"))
    assert (list(log.episodes["r"]), skipped_lines(log)) == ([1, 2, 3], [4])
    assert "not UTF-8" in log.skipped[0].reason


def test_whole_row_after_nul_bytes_is_kept(parse):
    log = parse(CLEAN.replace(LAST, "\0" * 9 + LAST))
    assert (rows(log), skipped_lines(log)) == (ROWS, [4])


@pytest.mark.parametrize("tail", ["8.", "8.0,30", "8.0,30,", "8.0,30,1", "8.0,30,13."])
def test_half_written_last_row_is_skipped(parse, tail):
    log = parse(CLEAN + tail)
    assert (rows(log), skipped_lines(log)) == (ROWS, [5])


def test_joined_files_share_the_first_clock(parse):
    log = parse(CLEAN + CLEAN.replace("100.5", "200.5"))
    assert (list(log.episodes["t"]), log.skipped) == ([0.25, 12.125, 100.25, 112.125], [])


def test_further_columns_keep_their_kinds(parse):
    log = parse(META + "r,l,t,is_success,note5.0,1,1,True,é\n2,1,2,False,\n")
    assert log.episodes.iloc[0].tolist() == [5, 1, 1, True, "é"]
    assert log.episodes["is_success"].dtype == bool


def test_json_lines(parse):
    text = META[1:] + '{"r": -1234.5, "l": 1200, "t": 0.25}\n[]\n{"r": "7", "l": 30, "t": 12.125}\n'
    log = parse(text + '{"r": 1, "l"', "0.monitor.json")
    assert (rows(log), log.env_id, skipped_lines(log)) == (ROWS, "Env-v0", [3, 5])


def test_bad_start_time_is_reported(parse):
    log = parse(CLEAN.replace("100.5", "NaN"))
    assert (rows(log), log.t_start, skipped_lines(log)) == (ROWS, None, [1])


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("r;l;t\n1,234;20;2,500\n", "monitor.csv", "'1,234' may have decimals or thousands"),
        ("r,l,t,r\n1,2,3,4\n", "monitor.csv", "'r' twice"),
        (META + "time,reward,length\n1,2,3\n", "monitor.csv", "no header"),
        (b"\x89PNG\r\n\x1a\n\xff\x00\x81", "monitor.csv", "not a monitor file"),
        ('{"cpu": 3}\n', "monitor.json", "not a monitor file"),
    ],
)
def test_unusable_file_names_the_cause(parse, content, name, cause):
    with pytest.raises(InputError, match=cause):
        parse(content, name)


@settings(deadline=None, database=None, derandomize=True)
@given(st.text('0123456789.,;-e"\0{}#rlt '))
def test_one_bad_line_costs_no_other_row(parse, junk):
    kept = rows(parse(CLEAN.replace(LAST, f"{junk}\n{LAST}")))
    assert [kept[0], kept[-1]] == ROWS


def test_long_file_keeps_every_row_and_its_line_numbers(parse):
    log = parse(META + "r,l,t\n" + "".join(f"{n},1,{n}.5\n" for n in range(25_000)) + "7\n")
    assert (list(log.episodes["r"]), skipped_lines(log)) == (list(range(25_000)), [25_003])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_reading_in_bulk_gives_what_reading_by_row_does(tmp_path, end):
    rows = ["r,l,t,is_success", "0.1,3,0.30000000000000004,1", "-2e-05,4,1.5,0.0", ""]
    text = '#{"t_start": 5.5, "env_id": "A-v0"}\n' + end.join(rows)
    (tmp_path / "bulk.csv").write_bytes(text.encode())
    (tmp_path / "by_row.csv").write_bytes(f"{text}\n".encode())  # a blank line is a flaw
    bulk, by_row = parse_file(tmp_path / "bulk.csv"), parse_file(tmp_path / "by_row.csv")
    assert bulk.episodes.equals(by_row.episodes)
    assert (bulk.env_id, bulk.t_start, bulk.skipped) == ("A-v0", 5.5, [])
