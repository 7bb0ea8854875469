import pandas as pd

from rltrack.text import csv_text


def test_formulas_are_defused_and_numbers_are_not():
    table = pd.DataFrame({"=name": ["=1+1", "\t@x", "-x", "ok", None], "n": [-1, 2, 3, 4, 5]})
    table["mixed"] = [-1.5, "+a", True, None, "a\r=b"]
    assert csv_text(table).splitlines() == [
        "'=name,n,mixed",
        "'=1+1,-1,-1.5",
        "' @x,2,'+a",
        "'-x,3,True",
        "ok,4,",
        ",5,a =b",
    ]
