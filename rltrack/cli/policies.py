"""`eval` and `export`."""

import shlex
from pathlib import Path
from typing import Any

import click

from rltrack.cli.command import Command, Count, Output
from rltrack.cli.completion import FILE, RUN, SOURCE
from rltrack.cli.flags import stored_code_flag, trust_flag
from rltrack.redaction import redact_arguments
from rltrack.storage.home import quote
from rltrack.text import CUT_NOTE, cell, count, marked

_MOST_LISTED, _MOST_COLUMNS = 10, 7
_checkpoint_flag = click.option(
    "--checkpoint",
    type=click.Choice(["best", "final"], False),
    help="The policy that evaluated best (the default, except under constraints), or the last one.",
)
_seed_flag = click.option(
    "--seed", type=int, metavar="N", help="Of several; by default the one that evaluated best."
)


@click.command("eval", cls=Command, preload="rltrack.policies.evaluation")
@click.argument("name", type=RUN)
@_checkpoint_flag
@_seed_flag
@click.option("--episodes", type=Count(), metavar="N", help="By default the run's test episodes.")
@click.option("--video", type=FILE, metavar="OUT.mp4|OUT.gif", help="Film them, one after another.")
@click.option("--plot", type=FILE, metavar="OUT", help="Plot returns, rewards, actions and info.")
@click.option("--trace", type=FILE, metavar="OUT.csv", help="Write every step.")
@click.option("--worst", type=Count(), metavar="N", help="Trace, film and plot only the worst N.")
@click.option("--test-set", is_flag=True, help="Play the variant of eval.test_env_kwargs.")
@click.option(
    "--set",
    "env_kwargs",
    metavar="env.kwargs.KEY=VALUE",
    multiple=True,
    help="Score and film every seed on this variant of the env, and keep the result.",
)
@stored_code_flag
@trust_flag
def eval_(name: str, **options: Any) -> Output:
    """Score a run's policy, or a study's winner, and look inside its episodes."""
    from rltrack.cli.tables import table
    from rltrack.policies.evaluation import evaluate

    options["trace"] = options["trace"] or False
    evaluation = evaluate(name, **options)
    lines: list[Any] = [repr(evaluation)]
    threshold = evaluation.data["threshold"]
    if threshold is not None:
        relation = "reaches" if evaluation.mean >= threshold else "is below"
        lines.append(f"That {relation} the threshold for solved, {threshold:g}.")
    if worst := evaluation.data["worst"]:
        listed = evaluation.episodes.iloc[worst[:_MOST_LISTED], :_MOST_COLUMNS]
        lines += ["", f"The worst {count(len(listed), 'episode')}:"]
        lines += [table(["episode", *listed], listed.itertuples()), ""]
    lines += [
        f"Wrote {options[key]}." for key in ("video", "plot", "trace") if evaluation.data[key]
    ]
    lacks_video = bool(options["video"]) and not evaluation.data["video"]
    following = f"rltrack export {quote(name)} -o policy.pt2"
    if seeds := evaluation.data.get("seeds"):
        keys = ["seed", "step", "mean", "std", *["video"] * any(one["video"] for one in seeds)]
        rows = (one | {"mean": marked(one["mean"], one["cut_episodes"])} for one in seeds)
        lines += ["", table(keys, ([row[key] for key in keys] for row in rows))]
    if evaluation.data["cut_episodes"]:
        lines.append(CUT_NOTE)
    if evaluation.data.get("is_recorded"):
        lines += ["", f"It is kept with the run, as {evaluation.data['metric']}."]
        following = f"rltrack compare {quote(name)} --score {evaluation.data['metric']}"
    return Output(evaluation.data, lines, [following], has_failed=lacks_video)


@click.command(cls=Command)
@click.argument("name", type=SOURCE)
@click.option("-o", "--output", type=FILE, metavar="OUT.pt2|OUT.onnx", required=True)
@_checkpoint_flag
@_seed_flag
@stored_code_flag
@trust_flag
def export(name: str, output: Path, **choice: Any) -> Output:
    """Write a policy that needs no rltrack, with normalization and action scaling inside."""
    from rltrack.policies.export import check_export_path, describe_inputs
    from rltrack.policies.loading import load

    check_export_path(output)
    policy = load(name, **choice)
    policy.export(output)
    inputs = describe_inputs(policy.module)
    lines = [f"Wrote {output}, the policy at step {policy.step:,}. It takes:"]
    for one in inputs:
        axes = ", ".join(map(str, ["batch", *one["shape"]]))
        lines.append(cell(f"  {one['name']}: {one['dtype']} [{axes}]"))
    lines.append(f"It gives a batch of actions in {policy.action_space}.")
    return Output({"name": name, "file": str(output), "step": policy.step, "inputs": inputs}, lines)


@click.command(cls=Command)
@click.argument("source", type=SOURCE)
@click.argument("env")
@click.option("--dataset", metavar="DATASET", required=True, help="Such as battery/rule-v0.")
@click.option("--episodes", type=Count(), default=20, metavar="N", help="By default 20.")
@click.option(
    "--set", "config", metavar="env.KEY=VALUE", multiple=True, help="Such as env.kwargs.g=2."
)
@trust_flag
def record(source: str, env: str, **options: Any) -> Output:
    """Play ./file.py:function or a run on an env, and write a Minari dataset."""
    from rltrack.demos import recording

    data = recording.record(source, env, **options)
    size = f"{count(data['episodes'], 'episode')} and {count(data['steps'], 'step')}"
    line = f"Wrote {size}, with a mean return of {cell(data['mean'])}, to {data['folder']}."
    flags = [word for text in options["config"] for word in ("--set", text)]
    following = ["rltrack", "train", "ppo", env, *flags, "--demos", f"minari:{data['dataset']}"]
    return Output(data, [line], [shlex.join(redact_arguments(following))])
