"""The one loop, which knows no algorithm: act, step the envs, and learn as the buffer says."""

from collections.abc import Callable, Sequence

from rltrack.core.episode import Episode
from rltrack.engines.engine import Engine, Work
from rltrack.training.member import Member


def advance(
    members: Sequence[Member | None],
    engine: Engine,
    up_to: float = 0,
    until: Callable[[], object] = bool,
) -> list[list[Episode]]:
    """Take every running member one step on. Returns the episodes that each has ended.

    A member then goes on to the step `up_to`, unless an episode ends or `until()` is true first.
    None is a member that sits out.
    """
    return engine.run([_steps(member, up_to, until) for member in members])


def _steps(member: Member | None, up_to: float, until: Callable[[], object]) -> Work[list[Episode]]:
    """Each `yield` has the engine call a method of the agent, and gives its result."""
    while member and member.is_running:
        episodes = member.act((yield "explore", member.observe()))
        if member.failure:
            return episodes
        buffer = member.buffer
        if rollout := buffer.rollout():
            columns = yield "prepare", rollout
            buffer.annotate({name: column.copy() for name, column in columns.items()})
        for _ in range(buffer.take_due_updates()):
            batch = member.sample()
            if result := (yield "update", batch):
                buffer.reprioritize(result["priority"].copy())
            if (delay := member.agent.update_delay) and member.n_updates % delay == 0:
                yield "delayed_update", batch
        if episodes or member.step >= up_to or until():
            return episodes
    return []
