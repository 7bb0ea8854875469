"""The artifacts of a sweep: its table, and a report."""

from contextlib import suppress

from rltrack.errors import InputError
from rltrack.tracking.writer import RunWriter


def log_report(writer: RunWriter) -> None:
    # pandas and SciPy would put off the first step by two seconds.
    from rltrack.analysis.paper_table import as_csv
    from rltrack.analysis.verbs import compare

    with suppress(InputError):  # every cell has failed
        report = compare(writer.folder.name, home=writer.reader().info.home)
        writer.artifact("table.csv", as_csv(report))
        writer.artifact("report.html", report.html())
