"""Only where there is a GPU: whether `device: auto` would be faster on it than on the CPU."""

import logging
import math
from contextlib import suppress

import torch

from rltrack.engines.devices import process_set_up, usable_gpus, why_unusable
from rltrack.text import count, duration
from rltrack.training.plan import Plan

# Estimates, until `benchmarks/gpu.py` has run on a card. See docs/how-to/gpus.md.
_FLOP_A_SECOND = 1e10  # of one core, where an update counts as one pass of the policy on its batch
_GPU_SECONDS_TO_UPDATE = 1e-3  # a few hundred small kernels, for any number of members
_GPU_SECONDS_TO_ACT = 1e-4
_GPU_SECONDS_TO_START = {"eager": 5, "compiled": 60}


def place(
    plan: Plan, n_jobs: int = 1, cpu_workers: int = 1, together: int = 1, *, is_remote: bool = False
) -> Plan:
    """The plan, moved to the CPU unless `n_jobs` like it would end sooner on the GPUs.

    On the CPU `cpu_workers` jobs run at once. On a GPU, `together` jobs share each call.
    The choice is stored in the config, so that a resume stays on the CPU. An `auto` that is left
    means a GPU wherever there is one.
    """
    if plan.config.device != "auto" or not (is_remote or torch.cuda.is_available()):
        return plan
    say = logging.getLogger("rltrack").warning
    if not (is_remote or usable_gpus()):
        say("Using the CPU. %s", why_unusable(0))
        return plan
    if is_remote:  # whose workers are not known yet
        n_jobs = cpu_workers = 1
    n_gpus = 1 if is_remote else len(usable_gpus())
    on_cpu = math.ceil(n_jobs / cpu_workers) * seconds_on_a_core(plan)
    on_gpu = math.ceil(n_jobs / (n_gpus * together)) * seconds_on_a_gpu(plan)
    on_gpu += _GPU_SECONDS_TO_START[plan.engine()]
    reason = (
        f"the networks' work should take {duration(on_cpu)} on {count(cpu_workers, 'core')}, "
        f"and {duration(on_gpu)} on {count(n_gpus, 'GPU')} with its start-up"
    )
    if on_gpu < on_cpu:
        say("Using a GPU%s: %s.", " where a worker has one" if is_remote else "", reason)
        return plan
    say("Using the CPU: %s. --device cuda overrides this.", reason)
    return Plan(plan.config.model_copy(update={"device": "cpu"}))


def seconds_on_a_core(plan: Plan) -> float:
    """For all its seeds to act and learn. The envs take as long on either device."""
    rows = plan.updates_per_seed() * plan.batch_size + plan.config.steps
    return len(plan.config.seeds) * rows * _flop_to_act(plan) / _FLOP_A_SECOND


def seconds_on_a_gpu(plan: Plan) -> float:
    """Only the fixed cost of its calls: arithmetic that outweighs it is far slower on a core."""
    acting = plan.config.steps / plan.task.n_streams * _GPU_SECONDS_TO_ACT
    seconds = plan.updates_per_seed() * _GPU_SECONDS_TO_UPDATE + acting
    return seconds if plan.engine() == "compiled" else seconds * len(plan.config.seeds)


def _flop_to_act(plan: Plan) -> int:
    from torch.utils.flop_counter import FlopCounterMode  # which is slow to import

    task, counter = plan.task, FlopCounterMode(display=False)
    obs = torch.zeros(1, *task.obs_shape, dtype=torch.uint8 if task.obs_is_image else torch.float32)
    # A fault of the agent's is for the run to report, with its traceback.
    with process_set_up(torch.device("cpu")), suppress(Exception), torch.no_grad():
        agent = plan.new_agent(0).eval()
        with counter:
            agent.act(obs)
    return counter.get_total_flops()
