"""The `rltrack` command."""

import click

from rltrack.cli.registered import RegisteredCommands


@click.group(
    "rltrack",
    cls=RegisteredCommands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="rltrack")
@click.option("--debug", is_flag=True, hidden=True)
def main(debug: bool) -> None:
    """Train and tune reinforcement-learning agents with Optuna, tracked in MLflow.

    Everything is kept under RLTRACK_HOME (default ./rltrack-runs). To begin:

    \b
      rltrack train dqn CartPole-v1
      rltrack ui
    """
