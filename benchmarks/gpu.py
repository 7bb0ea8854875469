"""Speed on a GPU. `rltrack doctor` checks that it works there."""

import tempfile
import time

import click
from contender import measure
from workloads import WORKLOADS

import rltrack
from rltrack.config.resolve import resolve
from rltrack.config.settings import from_values
from rltrack.training.placement import work_of_a_step
from rltrack.training.plan import Plan

_ROW = click.Choice(list(WORKLOADS))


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
    """One seed on a core and on the GPU, beside the work from which `auto` chooses."""
    for name in names or WORKLOADS:
        plan = Plan(resolve(from_values(WORKLOADS[name].config(10**6), "")))
        entries = [("rltrack", {"device": device, "loggers": []}) for device in ("cpu", "cuda")]
        cpu, gpu = measure(name, entries, seconds=0.5)
        work = work_of_a_step(plan) / 1e6
        click.echo(f"| `{name}` | {work:.1f} | {cpu.rate:,.0f} | {gpu.rate:,.0f} |")


@main.command()
@click.argument("counts", type=int, nargs=-1, required=True)
def workers(counts: tuple[int, ...]) -> None:
    """A whole study of sac-wide, with COUNTS workers on one GPU."""
    search = {"trials": 8, "sampler": "random", "pruner": "none", "confirm": {"top": 0}}
    search |= {"space": {"agent.actor_lr": "log(1e-4, 1e-3)"}}
    config = WORKLOADS["sac-wide"].config(3000) | {"video.episodes": 0, "engine": "compiled"}
    for count in counts:
        with tempfile.TemporaryDirectory() as home:
            began = time.monotonic()
            rltrack.tune(**config, device="cuda:0", home=home, tune=search | {"workers": count})
            click.echo(f"| {count} | {time.monotonic() - began:.0f} |")


if __name__ == "__main__":
    main()
