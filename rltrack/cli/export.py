from pathlib import Path
from typing import Any

import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import FILE, SOURCE
from rltrack.cli.eval_ import checkpoint_flag, seed_flag
from rltrack.cli.flags import stored_code_flag, trust_flag


@click.command(cls=Command)
@click.argument("name", type=SOURCE)
@click.option("-o", "--output", type=FILE, metavar="OUT.pt2|OUT.onnx", required=True)
@checkpoint_flag
@seed_flag
@stored_code_flag
@trust_flag
def export(name: str, output: Path, **choice: Any) -> Output:
    """Write a policy that needs no rltrack, with normalization and action scaling inside."""
    from rltrack.media.text import cell
    from rltrack.policies.exporting import check_export_path, describe_inputs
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
