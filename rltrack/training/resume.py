"""Finding out whether a run can go on, before anything of it is written."""

import shlex
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from rltrack.engines.devices import process_set_up
from rltrack.errors import InputError, RunFailedError, explain
from rltrack.storage.home import quote
from rltrack.storage.monitor_writer import check_length
from rltrack.storage.record import EPISODES, is_started
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.job import TrainingJob
from rltrack.training.member import Member
from rltrack.training.plan import Plan
from rltrack.training.state import LEFT_OUT, restore


def check_resumable(job: TrainingJob) -> None:
    """Try the resume in memory, and raise what would stop it."""
    if not (is_started(job.folder) or job.has_saved()):
        return
    try:
        plan = Plan(job.config, job.device)
        plan.device = torch.device("cpu")  # a GPU that admits one process is left to the workers
        damage: list[str] = []
        if state := Checkpoints(job.folder).load(plan.device, damage.append):
            _try_loading(job, plan, state["members"])
        elif job.has_saved():
            raise _state_is_lost(job, "damaged" if damage else "missing")
    except InputError:
        raise
    except Exception as error:
        raise RunFailedError(explain(error)) from error


def _try_loading(job: TrainingJob, plan: Plan, states: list[dict[str, Any]]) -> None:
    for folder, state in zip(job.seed_folders(), states, strict=True):
        check_length(folder / EPISODES, restore(None, state["episode_log"]["state"])["bytes"])
    with process_set_up(plan.device, job.config.threads), TemporaryDirectory() as scratch:
        writers = job.model_copy(update={"folder": Path(scratch)}).open_writers()
        member = Member(plan, job.config.seeds[0], writers.seeds[0], job.total_steps)
        with closing(member.envs):
            # Restoring a callback needs its on_start, which may have side effects.
            member.load_state_dict(states[0] | {"callbacks": LEFT_OUT})


def _state_is_lost(job: TrainingJob, how: str) -> InputError:
    command = f"rltrack train {shlex.quote(str(job.folder / 'config.yaml'))}"
    advice = (
        f"start a new run from its best weights:\n  {command} --init {quote(job.folder.name)}"
        if job.has_best_weights()
        else f"train it anew, as it has no best.pt for --init:\n  {command}"
    )
    return InputError(
        f"{job.folder.name!r} cannot be resumed: its checkpoints in {job.folder / 'state'} are "
        f"{how}. Nothing was changed. Restore that folder, or {advice}"
    )
