"""What the loop asks of an engine."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from rltrack.engines.learner import Method
from rltrack.plugin.task import Arrays

Notify: TypeAlias = Callable[[str], None]


class Engine(Protocol):
    """Runs the methods of some members' agents."""

    name: str
    """`eager` or `compiled`."""
    setup_seconds: float
    """Time spent compiling, which the caller may take and reset."""

    def call(self, method: Method, inputs: Sequence[Arrays | None]) -> Sequence[Arrays]:
        """Run `method` for each member that has inputs. The results last until the next call."""
