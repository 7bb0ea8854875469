"""Compare samplers by real races on three quick tasks, over the components' own ranges.

Each winner is trained on held-out seeds. The search is the product's, but it runs in this process
and draws nothing. Finished races are kept in a file, so the benchmark can be restarted.
"""

import json
import queue
import tempfile
import threading
import time
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import Any
from unittest.mock import patch

import click

import rltrack
from rltrack.execution.job import IntermediateResult, Job, JobResult
from rltrack.execution.pool import Pool
from rltrack.execution.worker import Message

SAMPLERS = ("tpe", "gp", "random")
TASKS = {
    "ppo, CartPole-v1": {"agent": "ppo", "env": "CartPole-v1", "steps": 5_120},
    "dqn, CartPole-v1": {"agent": "dqn", "env": "CartPole-v1", "steps": 6_000},
    "ddpg, Pendulum-v1": {"agent": "ddpg", "env": "Pendulum-v1", "steps": 4_000},
}


class OneThread(Pool):
    size = 1

    def __init__(self, *_: object) -> None:
        super().__init__()
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def submit(self, job: Job, *, reports: bool) -> None:
        def ask(report: IntermediateResult) -> bool:
            self.inbox.put(Message(job.folder, report))
            return self._answers.get()

        def run() -> None:
            try:
                result = job.run(ask if reports else None)
            except rltrack.RunFailedError as error:
                result = JobResult(outcome="failed", error=str(error))
            self.inbox.put(Message(job.folder, result))

        threading.Thread(target=run, daemon=True).start()

    def answer(self, folder: Path, *, go_on: bool) -> None:
        self._answers.put(go_on)

    def close(self) -> None:
        pass


def race(task: str, sampler: str, repeat: int, budget: int) -> dict[str, float]:
    """The samplers of one repeat meet the same training seeds."""
    facts = {}

    def note(study: Any, optuna_study: Any, rows: Any, winner: Any) -> None:
        facts.update(held_out=winner.summary["test_value"], trials=len(rows))
        facts.update(untuned=winner.summary["preset_value"])

    config = TASKS[task] | {"seeds": 100 * repeat, "engine": "compiled", "loggers": []}
    config |= {"eval": {"episodes": 2, "test_episodes": 5}, "video.episodes": 0}
    tune = {"race": True, "budget": budget, "sampler": sampler, "seed": repeat}
    began = time.process_time()
    with (
        tempfile.TemporaryDirectory() as home,
        patch("rltrack.experiments.lifecycle.local_pool", OneThread),
        patch("rltrack.experiments.study.log_outputs", note),
        patch("rltrack.training.callbacks.results.log_plots"),
    ):
        rltrack.tune(home=home, tune=tune, **config)
    return facts | {"seconds": time.process_time() - began}


@click.command(help=__doc__)
@click.option("--budget", default=15, type=click.IntRange(2), show_default=True, help="Whole runs.")
@click.option("--repeats", default=3, type=click.IntRange(2), show_default=True)
@click.option("--results", type=Path, default="rltrack-runs/samplers.json", show_default=True)
def main(budget: int, repeats: int, results: Path) -> None:
    results.parent.mkdir(parents=True, exist_ok=True)
    done = json.loads(results.read_text()) if results.exists() else {}
    for repeat, task, sampler in product(range(repeats), TASKS, SAMPLERS):
        if (key := repr((task, sampler, repeat, budget))) not in done:
            done[key] = race(task, sampler, repeat, budget)
            results.write_text(json.dumps(done, indent=1))

    def cell(task: str, sampler: str, fact: str = "held_out") -> str:
        values = [done[repr((task, sampler, repeat, budget))][fact] for repeat in range(repeats)]
        return f"{fmean(values):.0f} ± {stdev(values) / repeats**0.5:.0f}"

    click.echo(f"| Task | Untuned | {' | '.join(f'`{one}`' for one in SAMPLERS)} |")
    click.echo("| --- |" + " ---: |" * (1 + len(SAMPLERS)))
    for task, config in TASKS.items():
        cells = [cell(task, SAMPLERS[0], "untuned"), *(cell(task, one) for one in SAMPLERS)]
        click.echo(f"| {task}, {config['steps']:,} steps | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
