from pathlib import Path

import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import FILE, RUN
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
    return Output(data, lines, [f"rltrack import {quote(output.name)}"])
