"""The one loop, which knows no algorithm: act, step the envs, and learn as the buffer says."""

from collections.abc import Sequence

from rltrack.engines.engine import Engine
from rltrack.plugin.episode import Episode
from rltrack.training.member import Member


def advance(members: Sequence[Member | None], engine: Engine) -> list[list[Episode]]:
    """Take every running member one step on. Returns the episodes that each has ended.

    None, in a list by member, is one that sits out.
    """
    acting = [member if member and member.is_running else None for member in members]
    choices = engine.call("explore", [one.observe() if one else None for one in acting])
    episodes = [
        member.act(choice) if member else [] for member, choice in zip(acting, choices, strict=True)
    ]
    learning = [member if member and not member.failure else None for member in acting]
    _prepare(learning, engine)
    due = [member.buffer.take_due_updates() if member else 0 for member in learning]
    for done in range(max(due)):
        _update([one if done < n else None for one, n in zip(learning, due, strict=True)], engine)
    return episodes


def _prepare(members: Sequence[Member | None], engine: Engine) -> None:
    rollouts = [member.buffer.rollout() if member else None for member in members]
    if any(rollouts):
        prepared = engine.call("prepare", rollouts)
        for member, rollout, columns in zip(members, rollouts, prepared, strict=True):
            if member and rollout:
                member.buffer.annotate({name: column.copy() for name, column in columns.items()})


def _update(members: Sequence[Member | None], engine: Engine) -> None:
    batches = [member.sample() if member else None for member in members]
    for member, result in zip(members, engine.call("update", batches), strict=True):
        if member and result:
            member.buffer.reprioritize(result["priority"])

    delayed = [
        batch if member and _is_delayed_due(member) else None
        for member, batch in zip(members, batches, strict=True)
    ]
    if any(delayed):
        engine.call("delayed_update", delayed)


def _is_delayed_due(member: Member) -> bool:
    delay = member.agent.update_delay
    return bool(delay and member.n_updates % delay == 0)
