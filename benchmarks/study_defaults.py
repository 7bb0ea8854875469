"""Compare one seed a trial against three, with and without pruning, at an equal budget of steps.

Prints the table in docs/tuning.md. It uses rltrack's sampler, pruner and training, but counts the
steps itself, and draws no plots. Finished searches are kept in a file, so it can be restarted.
"""

import json
import tempfile
from collections.abc import Sequence
from itertools import count, product
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import click
import optuna

from rltrack.config.schema import RunConfig
from rltrack.config.settings import from_values
from rltrack.store.home import Home
from rltrack.store.reader import RunReader
from rltrack.training.callbacks import plots
from rltrack.training.callbacks.stopping import Judge
from rltrack.training.job import Job
from rltrack.training.member import Member
from rltrack.training.run import run_job
from rltrack.tuning.checks import define_study
from rltrack.tuning.definition import Definition
from rltrack.tuning.samplers import draw_params, pruner_for, sampler_for

BUDGET = 24  # in whole runs of one seed
TASKS = [("ppo", "CartPole-v1", 7_680), ("ddpg", "Pendulum-v1", 5_000)]
HELD_OUT = ([900, 901, 902], [903, 904, 905])  # in threes, to share the search's compiled graphs


def train(config: RunConfig, judge: Judge | None = None) -> list[RunReader]:
    with tempfile.TemporaryDirectory() as folder:
        place = {"folder": Path(folder), "title": "", "kind": "trial", "tags": {}}
        run_job(Job(config=config, total_steps=config.steps, keeps_state=False, **place), judge)
        return RunReader.read(Path(folder)).seeds()


def run_trial(trial: optuna.Trial, definition: Definition) -> int:
    """Returns the steps that it took."""
    config = definition.config_for(draw_params(trial, definition))

    def judge(number: int, seeds: Sequence[Member]) -> bool:
        trial.report(fmean(seed.evaluations[-1][1] for seed in seeds), number)
        return number * config.eval.every >= config.steps or not trial.should_prune()

    seeds = train(config, judge)
    if all(seed.status == "FINISHED" for seed in seeds):
        trial.study.tell(trial, fmean(seed.summary["final_return"] for seed in seeds))
    else:
        trial.study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    return sum(seed.summary["steps"] for seed in seeds)


def search(agent: str, env: str, steps: int, n_seeds: int, pruner: str, repeat: int) -> Any:
    config = {
        "agent": agent,
        "env": env,
        "steps": steps,
        "seeds": list(range(10 * repeat, 10 * repeat + n_seeds)),
        "engine": "compiled",
        "eval": {"every": steps // 5, "episodes": 3, "test_episodes": 10},
        "checkpoint.every": 0,
        "video.episodes": 0,
        "tune": {"trials": BUDGET // n_seeds, "pruner": pruner, "seed": repeat},
    }
    definition = define_study(from_values(config, "", "file"), Home())
    study = optuna.create_study(direction="maximize", pruner=pruner_for(definition))
    left = BUDGET * steps
    for number in count():
        if left < n_seeds * steps:
            break
        study.sampler = sampler_for(definition, number)
        left -= run_trial(study.ask(), definition)

    winner = definition.config_for(study.best_params)
    runs = [run for seeds in HELD_OUT for run in train(winner.model_copy(update={"seeds": seeds}))]
    held_out = fmean(run.summary["final_return"] for run in runs)
    return {"trials": len(study.trials), "search": study.best_value, "held_out": held_out}


@click.command(help=__doc__)
@click.option("--repeats", default=3, type=click.IntRange(2), show_default=True)
@click.option("--results", type=Path, default="rltrack-runs/study_defaults.json", show_default=True)
def main(repeats: int, results: Path) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    plots.log_plots = lambda *_: None
    results.parent.mkdir(parents=True, exist_ok=True)
    done = json.loads(results.read_text()) if results.exists() else {}
    settings = [(*task, *rest) for task, *rest in product(TASKS, (1, 3), ("none", "median"))]
    for repeat, setting in product(range(repeats), settings):
        if (key := repr((*setting, repeat))) not in done:
            done[key] = search(*setting, repeat)
            results.write_text(json.dumps(done, indent=1))

    click.echo("| Task | Seeds a trial | Pruner | Trials | Score in the search | Held-out score |")
    click.echo("| --- | ---: | --- | ---: | ---: | ---: |")
    for setting in settings:
        agent, env, steps, n_seeds, pruner = setting
        rows = [done[repr((*setting, repeat))] for repeat in range(repeats)]
        trials, searched, held_out = ([row[key] for row in rows] for key in rows[0])
        error = stdev(held_out) / repeats**0.5
        click.echo(
            f"| {agent}, {env}, {steps:,} steps | {n_seeds} | {pruner} | {fmean(trials):.0f} "
            f"| {fmean(searched):.0f} | {fmean(held_out):.0f} ± {error:.0f} |"
        )


if __name__ == "__main__":
    main()
