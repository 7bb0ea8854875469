from pathlib import Path

import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import FILE, RUN
from rltrack.media.text import cell
from rltrack.store.home import quote


@click.command(cls=Command)
@click.argument("name", type=RUN)
@click.option("-o", "--output", type=FILE, metavar="OUT.zip", required=True, help="The archive.")
def pack(name: str, output: Path) -> Output:
    """Write a run or a study to one archive, which `import` opens in another home."""
    from rich.filesize import decimal

    from rltrack.notebook import packing

    data = packing.pack(name, output)
    lines = [f"Wrote {output} ({decimal(data['bytes'])})."]
    if data["source_files"]:
        lines.append("It includes these source files. Check them for secrets before you share it:")
        lines += [f"  {cell(file)}" for file in data["source_files"]]
    lines.append("Data files are not included, nor are the uncommitted diff and secrets.json.")
    return Output(data, lines, [f"rltrack import {quote(output.name)}"])
