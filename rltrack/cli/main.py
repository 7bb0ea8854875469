"""The `rltrack` command."""

import click

from rltrack.cli.compare import compare
from rltrack.cli.doctor import doctor
from rltrack.cli.eval_ import eval_
from rltrack.cli.export import export
from rltrack.cli.import_ import import_
from rltrack.cli.plot import plot
from rltrack.cli.plugins import plugins
from rltrack.cli.resume import resume
from rltrack.cli.runs import runs
from rltrack.cli.sync import sync
from rltrack.cli.train import train
from rltrack.cli.tune import tune
from rltrack.cli.ui import ui


@click.group(
    "rltrack",
    commands=[
        train,
        tune,
        resume,
        runs,
        sync,
        eval_,
        plot,
        compare,
        import_,
        export,
        plugins,
        ui,
        doctor,
    ],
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
