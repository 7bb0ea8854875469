"""Speed on a GPU. `rltrack doctor` checks that it works there."""

import tempfile
import time
from typing import Any

import click
from contender import measure
from workloads import WORKLOADS

import rltrack
from rltrack.config.resolve import resolve
from rltrack.config.settings import from_values
from rltrack.storage.record import RunRecord
from rltrack.training.gpu_placement import seconds_on_a_core, seconds_on_a_gpu
from rltrack.training.plan import Plan

_ROW = click.Choice(list(WORKLOADS))
_DEVICE = "cuda:0"
_STEPS_A_TRIAL = 3000


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("name", type=_ROW, default="sac-wide")
def steps(name: str) -> None:
    """One seed and 32 together, against Stable-Baselines3 on the same card."""
    counts = (1, 32)
    ours = [("rltrack", {"device": "cuda", "n_seeds": n}) for n in counts]
    rival, *timings = measure(name, [("stable_baselines3", {"device": "cuda"}), *ours])
    click.echo(f"| Stable-Baselines3 | 1 | {rival.rate:,.0f} | 1.0 |")
    for n_seeds, one in zip(counts, timings, strict=True):
        click.echo(f"| rltrack | {n_seeds} | {one.rate:,.0f} | {one.rate / rival.rate:.1f} |")


@main.command()
@click.argument("names", type=_ROW, nargs=-1)
def devices(names: tuple[str, ...]) -> None:
    """The µs of a step on a core and on the GPU: measured, and as `auto` expects them."""
    for name in names or WORKLOADS:
        plan = Plan(resolve(from_values(WORKLOADS[name].config(10**6), "")))
        entries = [("rltrack", {"device": device, "loggers": []}) for device in ("cpu", "cuda")]
        cpu, gpu = measure(name, entries, seconds=0.5)
        cells = [1e6 / cpu.rate, seconds_on_a_core(plan), 1e6 / gpu.rate, seconds_on_a_gpu(plan)]
        click.echo(f"| `{name}` | {' | '.join(f'{one:,.0f}' for one in cells)} |")


@main.command()
@click.argument("counts", type=int, nargs=-1, required=True)
def workers(counts: tuple[int, ...]) -> None:
    """A whole study of sac-wide, with COUNTS workers on one GPU."""
    for count in counts:
        seconds, _ = _time_study("sac-wide", trials=8, workers=count, together=1)
        click.echo(f"| {count} | {seconds:.0f} |")


@main.command()
@click.argument("counts", type=int, nargs=-1, required=True)
@click.option("--name", type=_ROW, default="sac-wide")
def together(counts: tuple[int, ...], name: str) -> None:
    """COUNTS trials in one graph: steps a second as they train, and seconds for the whole study."""
    for count in counts:
        seconds, training = _time_study(name, trials=count, workers=1, together=count)
        click.echo(f"| {count} | {count * _STEPS_A_TRIAL / training:,.0f} | {seconds:.0f} |")


def _time_study(name: str, **search: Any) -> tuple[float, float]:
    """The seconds that it takes, and those for which its slowest trial trains."""
    search |= {"sampler": "random", "pruner": "none", "confirm": {"top": 0}}
    search |= {"space": {"agent.gamma": "log1m(0.95, 0.999)"}}
    config = WORKLOADS[name].config(_STEPS_A_TRIAL) | {"engine": "compiled", "device": _DEVICE}
    config |= {"video.episodes": 0, "eval.every": 0}
    with tempfile.TemporaryDirectory() as home:
        began = time.monotonic()
        study = rltrack.tune(**config, home=home, tune=search)
        trials = RunRecord.read(study.folder).children()
        return time.monotonic() - began, max(one.seeds()[0].summary.seconds for one in trials)


if __name__ == "__main__":
    main()
