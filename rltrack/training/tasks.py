"""An env as the chosen components will see it, given what they know of branches and masks."""

import logging
from inspect import signature

from rltrack.config.env_names import short_name
from rltrack.config.schema import RunConfig
from rltrack.envs.world import World
from rltrack.errors import InputError
from rltrack.plugin.agent import Agent
from rltrack.plugin.buffer import Buffer
from rltrack.plugin.noise import Noise
from rltrack.plugin.task import Task

MOST_COMBINATIONS = 1024


def task_of(world: World, config: RunConfig, agent: type[Agent], noise: type[Noise]) -> Task:
    actions = world.actions
    branches = actions.branches if agent.uses_branches and not noise.changes_actions else ()
    is_combined = actions.branches and not branches and "discrete" in agent.actions
    if is_combined and actions.size > MOST_COMBINATIONS:
        kind = "noise" if agent.uses_branches else "agent"
        raise InputError(
            f"The {kind} {short_name(getattr(config, kind).name)} makes one choice among all the "
            f"combinations of {actions.space}. Those are {actions.size:,}, and at most "
            f"{MOST_COMBINATIONS:,} are supported. Use ppo, or a2c with the noise none."
        )
    return Task(
        obs_shape=world.observations.shape,
        action_kind=actions.kind,
        action_size=sum(branches) or actions.size,
        n_streams=world.n_streams * config.env.n_envs,
        horizon=config.horizon or config.steps,
        stacked_frames=world.stacked_frames,
        image_parts=world.observations.image_parts,
        part_shapes=world.observations.part_shapes,
        action_branches=branches,
        has_masks=world.has_masks and _takes_masks(agent),
        observation_space=world.observations.space,
        action_space=actions.space,
    )


def what_is_ignored(world: World, config: RunConfig, task: Task, buffer: type[Buffer]) -> list[str]:
    """A sentence for each thing that the env gives and the components will not get."""
    env, notes = short_name(config.env.id), []
    if world.has_masks and not task.has_masks:
        notes.append(
            f"{env} has action masks, but the agent {short_name(config.agent.name)} knows none, "
            "and may take illegal actions. Give it `uses_masks`, and a `mask` argument in `act` "
            "and `explore`; or set env.action_mask=false."
        )
    if task.has_masks and not buffer.uses_masks:
        notes.append(
            f"{env} has action masks, but the buffer {short_name(config.buffer.name)} knows none. "
            "Actions stay legal, but updates may count illegal ones. Have it return the columns "
            "action_mask and next_action_mask, and give it `uses_masks`."
        )
    if texts := world.observations.left_out:
        notes.append(
            f"the agent will not see the text in {env}'s observation: {', '.join(texts)}. If it "
            "matters, turn it into numbers with a wrapper."
        )
    return notes


def warn_of(notes: list[str]) -> None:
    for note in notes:
        logging.getLogger("rltrack").warning("Warning: %s", note)


def _takes_masks(agent: type[Agent]) -> bool:
    """A subclass inherits the flag, but may have replaced the methods."""
    methods = (agent.act, agent.explore)
    return agent.uses_masks and all("mask" in signature(one).parameters for one in methods)
