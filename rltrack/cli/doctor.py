"""`doctor`."""

from dataclasses import asdict

import click

from rltrack.cli.command import Command, Output


@click.command(cls=Command)
@click.option("--device", default="auto", help="cpu, cuda or cuda:N; a GPU if there is one.")
def doctor(device: str) -> Output:
    """Check this machine, and that training works on it. Exits with 1 if it does not.

    Paste the output into any bug report.
    """
    from rltrack.diagnostics import findings

    checks = []
    for finding in findings(device):
        click.echo(f"Checked: {finding.name}", err=True)
        checks.append(asdict(finding))
    has_failed = any(one["status"] == "failed" for one in checks)
    lines = ["{name:<10}  {status:<7}  {message}".format(**one) for one in checks]
    return Output({"passed": not has_failed, "checks": checks}, lines, has_failed=has_failed)
