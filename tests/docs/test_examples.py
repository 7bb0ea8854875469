"""The manual's blocks, run in order as a reader of each page would, on far smaller budgets.

A block whose first line is a comment such as `# name.py` is a file to save. A command that is not
rltrack's must match NOT_RUN, so that none goes untried by accident.
"""

import os
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from stable_baselines3 import PPO

import rltrack
from rltrack import api
from rltrack.config.resolve import is_command
from rltrack.config.settings import from_values
from rltrack.config.yaml_io import dump_yaml, parse_yaml
from rltrack.experiments import study as studies
from rltrack.experiments import sweep as sweeps
from rltrack.experiments import train as runs
from support.logs import write_events
from support.manual import PAGES, ROOT, blocks, commands, find_command
from support.records import store_run, write_monitor

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots", "workers_skip_plots")]

NOT_RUN = {
    "an install": r"(\S*/)?pip install |python3? -m venv |source \S*/activate$",
    "the test suite": r"make |pytest|\.ci/run",
    "a benchmark, or a script that rewrites the project": r"python (benchmarks|scripts)/",
    "a sweep that takes minutes or hours": r"rltrack sweep studies/scores/",
    "another program's server": r"(optuna-dashboard|tensorboard) ",
    "it needs Slurm": r"nohup .* --scheduler slurm",
    "completion, which has its own tests": r".*_RLTRACK_COMPLETE=",
}
ONLY_PARSED = {
    "it serves until it is stopped": r"ui\b",
    "it needs another machine": r".* --(scheduler|storage) ",
    "it compiles, which SMALL_RUN forbids; it has its own tests": r"doctor\b",
    "it needs a tuned winner, which takes more steps; it has its own tests": r"ablate\b",
    "it needs work in another terminal; it has its own tests": r"(watch|stop|resume) (walk|lr)\b",
    "it needs a Unity build": r".* unity:",
}
ONLY_COMPILED = {
    "it compiles or needs a tuned winner, as in ONLY_PARSED": r".*rltrack\.(doctor|ablate)\(",
}

STEPS, TRIALS = 150, 2
SMALL_RUN = {
    "steps": STEPS,
    "engine": "eager",
    "eval": {"episodes": 1, "test_episodes": 2},
    "video.max_frames": 3,
}
SMALL_STUDY = SMALL_RUN | {
    "seeds": 0,
    "tune": {"trials": TRIALS, "workers": 1},
    "tune.confirm": {"top": 1, "n_seeds": 1, "n_test_seeds": 2},
}
BATTERY_STUDY = {  # it has no winner unless it learns to keep its constraint
    "steps": 8192,
    "eval": {"every": 0, "test_episodes": 20},
    "tune": {"trials": 1, "tries": [{"env.kwargs.wear_cost": 1.5}], "confirm": {"top": 0}},
}


def falls_under(rules, text):
    return any(re.match(pattern, text, re.DOTALL) for pattern in rules.values())


def small_settings(small, given):
    """A script gets one seed, as each imports torch."""
    if is_command(given):
        kept = {key: one for key, one in small.items() if key.startswith(("tune", "sweep"))}
        small = kept | {"steps": 600, "seeds": 0}
    return from_values(small, "the test")


@pytest.fixture(autouse=True)
def _small_budgets(monkeypatch):
    def shrink_config(module, name, small):
        check = getattr(module, name)

        def check_then_shrink(settings, home):
            check(settings, home)
            shrunk = [*settings, *small_settings(small, settings)]
            if any(one.key == "name" and one.value == "cooler" for one in settings):  # a fork
                shrunk += from_values({"steps": 3 * STEPS}, "the test")
            if any(one.key == "name" and one.value == "gentle" for one in settings):
                shrunk += from_values(BATTERY_STUDY, "the test")
            return check(shrunk, home)

        monkeypatch.setattr(module, name, check_then_shrink)

    resume, learn = api.resume, PPO.learn

    def extend_a_little(name, steps=None, trials=None, budget=None, **more):
        totals = {"steps": steps and 2 * STEPS, "trials": (trials or budget) and TRIALS + 1}
        return resume(name, **totals, **more)

    shrink_config(runs, "check_run", SMALL_RUN)
    shrink_config(studies, "define_study", SMALL_STUDY)
    define_sweep = sweeps.define_sweep

    def shrink_sweep(request, home):
        define_sweep(request, home)
        small = SMALL_RUN | {"seeds": "0-1", "video.episodes": 0, "sweep.workers": 1}
        request.shared += small_settings(small, request.shared)
        return define_sweep(request, home)

    monkeypatch.setattr(sweeps, "define_sweep", shrink_sweep)
    monkeypatch.setattr(api, "resume", extend_a_little)
    monkeypatch.setattr(rltrack, "resume", extend_a_little)
    monkeypatch.setattr(PPO, "learn", lambda model, steps: learn(model, STEPS))


@pytest.fixture(autouse=True)
def _as_in_a_clone(monkeypatch, empty_store):
    monkeypatch.delenv("RLTRACK_HOME")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").absolute()))
    shutil.copytree(empty_store, "rltrack-runs")
    for folder in ("examples", "studies"):
        shutil.copytree(ROOT / folder, folder)


def provide_what_is_assumed(text):
    """The runs and logs that a page's reader is taken to have."""
    for name in ("first", "second"):
        if re.search(rf"rltrack \w+ (\w+ )?{name}\b", text) and f"--name {name}" not in text:
            rltrack.train("dqn", "CartPole-v1", name=name)
    for name, agent, task in set(re.findall(r" ((dqn|ppo)-(cartpole|acrobot))", text)):
        env = {"cartpole": "CartPole-v1", "acrobot": "Acrobot-v1"}[task]
        store_run(name, [1, 2, 4], env=env, agent=agent)
    for count, folder in enumerate(re.findall(r"\./old-logs|logs/dqn/\S+", text)):
        write_monitor(f"{folder}/0.monitor.csv", [count, 20, 30])
    if "./tb-logs" in text:
        tags = ("rollout/ep_rew_mean", "eval/mean_reward", "score")
        write_events(Path("tb-logs/PPO_1"), [(tag, 10, 1.0) for tag in tags])


def run_command(words, cli):
    line, arguments = " ".join(words), words[1:]
    if falls_under(NOT_RUN, line):
        scripts = [word for word in arguments if word.endswith(".py")]
        assert words[0] != "python" or all((ROOT / script).exists() for script in scripts), line
    elif words[0] == "cd":
        os.chdir(*arguments)
    elif words[:2] == ["cp", "-r"]:
        shutil.copytree(*words[2:])
    elif line == "python prices.py":
        runpy.run_path(*arguments)
    elif words[0] != "rltrack":
        pytest.fail(f"No rule says what to do with: {line}")
    elif falls_under(ONLY_PARSED, " ".join(arguments)):
        command, rest = find_command(arguments)
        command.make_context(command.name, rest)
    elif arguments[0] == "tune" and not re.search(r"--name|quickstart|\.py:", line):
        cli(*arguments, "--dry-run")  # studies are slow, and no later command can refer to this one
    else:
        cli(*arguments)


def check_config(text, cli):
    config = parse_yaml(text, "the page").data
    config = config if "command" in config else {"agent": "dqn", "env": "CartPole-v1"} | config
    Path("block.yaml").write_text(dump_yaml(config))
    cli(
        next((verb for verb in ("tune", "sweep") if verb in config), "train"),
        "block.yaml",
        "--dry-run",
    )


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_examples_run(page, cli, monkeypatch):
    if any("load_model" in text for _, text in blocks(page)):
        monkeypatch.setenv("RLTRACK_LOG_MODEL", "true")
    provide_what_is_assumed("".join(text for _, text in blocks(page)))
    namespace = {"__name__": "__main__"}
    for language, text in blocks(page):
        if file := re.match(r"# ([\w/-]+\.\w+)\n", text):
            Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file[1]).write_text(text)
        if language == "python":
            code = compile(text, page, "exec")
            if not (file or falls_under(ONLY_COMPILED, text)):
                exec(code, namespace)
        elif language == "sh":
            for words in commands(text):
                run_command(words, cli)
        elif language == "yaml" and "${env:" in text:  # it needs the reader's own variables
            parse_yaml(text, page)
        elif language == "yaml" and "n_timesteps" in text:  # the Zoo's, which a command then reads
            assert file
        elif language == "yaml":
            check_config(text, cli)
        else:
            assert language in ("", "text", "toml", "powershell"), f"No rule for {language}"
