"""The check that a callback is called as its author meant, and fits what it is called with."""

from dataclasses import replace

from rltrack.errors import suggest
from rltrack.plugin.callback import Callback
from rltrack.plugin.task import ActionKind
from rltrack.testing.subject import Subject, require, train

_MOMENTS = [name for name in dir(Callback) if name.startswith("on_")]


def check_callback_shapes(subject: Subject, actions: ActionKind) -> None:
    """It gets through a run with a replay buffer, and one with rollouts."""
    for name in dir(subject.component):
        is_method = callable(getattr(subject.component, name))
        require(
            name in _MOMENTS or not (name.startswith("on_") and is_method),
            f"Nothing calls {name}. {suggest(name, _MOMENTS)}",
        )
    for one in (subject, replace(subject, gets_rollouts=True)):
        with one.run(one.brief_config(actions)) as run:
            [member] = run.members
            callback = subject.within(member)
            interval = callback.interval
            require(
                interval is None or (isinstance(interval, int) and interval >= 0),
                f"Its `interval` should be None or a number of steps, not {interval!r}.",
            )
            train(run)
            callback.on_end(member)
