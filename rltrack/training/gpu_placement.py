"""Only where there is a GPU: whether `device: auto` would be faster on it than on the CPU."""

import logging
from contextlib import suppress

import torch

from rltrack.engines.devices import process_set_up, usable_gpus, why_unusable
from rltrack.training.plan import Plan

# About where a GPU draws level with one core. See docs/how-it-works/performance.md.
_LEAST_WORK_FOR_A_GPU = 4e6


def place(plan: Plan, cpu_workers: int = 1, together: int = 1, *, is_remote: bool = False) -> Plan:
    """The plan, moved to the CPU if a GPU would be no faster than `cpu_workers` cores.

    On a GPU, `together` such jobs would share each call.
    That is stored in its config, so that a resume stays there. An `auto` that is left means a GPU
    wherever there is one.
    """
    if plan.config.device != "auto" or not (is_remote or torch.cuda.is_available()):
        return plan
    say = logging.getLogger("rltrack").warning
    if not (is_remote or usable_gpus()):
        say("Using the CPU. %s", why_unusable(0))
        return plan
    cores_a_gpu = 1 if is_remote else max(cpu_workers / len(usable_gpus()), 1)
    work, needed = work_of_a_step(plan) * together, _LEAST_WORK_FOR_A_GPU * cores_a_gpu
    cores = "one core" if cores_a_gpu == 1 else f"{cores_a_gpu:.0f} cores"
    bar = f"{needed / 1e6:,.0f} MFLOP"
    step = "a step" if together == 1 else f"a step of {together} configs together"
    reason = f"{step} is {work / 1e6:,.1f} MFLOP, and a GPU needs {bar} to beat {cores}"
    if work >= needed:
        say("Using a GPU%s: %s.", " where a worker has one" if is_remote else "", reason)
        return plan
    say("Using the CPU: %s. --device cuda overrides this.", reason)
    return Plan(plan.config.model_copy(update={"device": "cpu"}))


def work_of_a_step(plan: Plan) -> float:
    """The policy's arithmetic on a batch, for all seeds. An update is a few times that.

    A GPU pays its fixed cost for each update and each step, so rarer updates count for less, and
    more frequent ones for no more.
    """
    updates_a_step = plan.updates_per_seed() * plan.task.n_streams / plan.config.steps
    return _flop_to_act(plan) * plan.batch_size * len(plan.config.seeds) * min(updates_a_step, 1)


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
