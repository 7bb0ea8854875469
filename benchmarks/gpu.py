"""Check the GPU path, then time it against the eager engine and Stable-Baselines3."""

import tempfile
from pathlib import Path
from typing import Any

import click
import torch
from contender import measure
from workloads import WORKLOADS

import rltrack
from rltrack.store.stored import StoredRun


def weights(result: rltrack.RunResult) -> torch.Tensor:
    """Of every seed's final policy."""
    files = sorted(result.folder.rglob("final.pt"))
    tensors = [tensor for file in files for tensor in torch.load(file)["weights"].values()]
    return torch.cat([tensor.flatten() for tensor in tensors])


def check(what: str, holds: bool) -> bool:
    click.echo(f"{'ok' if holds else 'FAILED'}: {what}")
    return holds


def check_workload(name: str, settings: dict[str, Any]) -> bool:
    work = WORKLOADS[name]
    warm_up = work.options.get("learning_starts", 0)

    def train(bursts: int, engine: str = "compiled") -> rltrack.RunResult:
        steps = max(warm_up + bursts * work.cycle - 1, 1) + (work.cycle > 1)
        return rltrack.train(**work.config(steps, n_seeds=2), **settings, engine=engine)

    untrained, eager, compiled = train(0, "eager"), train(4, "eager"), train(4)
    change, gap = (weights(one) - weights(eager) for one in (untrained, compiled))
    halfway = train(2)
    resumed = rltrack.resume(halfway.name, steps=int(eager.runs.steps[0]), home=settings["home"])
    results = [
        check(f"{name} stays compiled", set(compiled.runs.engine) == {"compiled"}),
        check(f"{name} agrees with eager", bool(gap.norm() < 0.05 * change.norm())),
        check(f"{name} resumes exactly", torch.equal(weights(resumed), weights(compiled))),
    ]
    return all(results)


def check_study(settings: dict[str, Any]) -> bool:
    search = {"trials": 2, "pruner": "none", "confirm": {"top": 0}}
    config = WORKLOADS["dqn"].config(1000, n_seeds=2)
    study = rltrack.tune(**config, **settings, engine="compiled", tune=search)
    trials = [
        (one.status, one.summary["engine"]) for one in StoredRun.read(study.folder).children()
    ]
    return check("a study completes, compiled", trials == [("FINISHED", "compiled")] * 2)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(["dqn", "td3", "ppo"]))
@click.option("--device", default="cuda", show_default=True, help="cpu tries the script itself.")
def main(names: tuple[str, ...], device: str) -> None:
    if device != "cpu" and not torch.cuda.is_available():
        raise click.ClickException("torch sees no GPU.")
    with tempfile.TemporaryDirectory() as home:
        settings = {"device": device, "home": Path(home), "loggers": [], "video.episodes": 0}
        passed = [check_workload(name, settings) for name in names or ("dqn", "td3", "ppo")]
        if not all([*passed, check_study(settings)]):
            raise SystemExit(1)

    cases = [("eager", 1), ("compiled", 1), ("compiled", 32)]
    ours = [("rltrack", {"device": device, "engine": e, "n_seeds": n}) for e, n in cases]
    rival, *timings = measure("dqn", [("stable_baselines3", {"device": device}), *ours])
    click.echo(f"| Stable-Baselines3 | 1 | {rival.rate:,.0f} | 1.0 |")
    for (engine, n_seeds), one in zip(cases, timings, strict=True):
        ratio = one.rate / rival.rate
        click.echo(f"| rltrack, {engine} | {n_seeds} | {one.rate:,.0f} | {ratio:.1f} |")


if __name__ == "__main__":
    main()
