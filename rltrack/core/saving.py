"""Declaring what a checkpoint keeps of a class, and under which names."""

from collections.abc import Callable, Iterable
from typing import TypeVar
from weakref import WeakKeyDictionary

ClassT = TypeVar("ClassT", bound=type)

_declared: WeakKeyDictionary[type, dict[str, str]] = WeakKeyDictionary()


def saves(*attributes: str, **renamed: str) -> Callable[[ClassT], ClassT]:
    """Make a class decorator that limits what a checkpoint keeps of the class.

    Without it, every attribute is kept. What the class's bases declare is always kept.

    Args:
        *attributes: The names of the attributes to keep.
        **renamed: `old="new"` keeps the attribute `new` under the name `old`, so that earlier
            checkpoints still load after a rename.

    Example:
        @rltrack.saves("best", count="n_episodes")
        class Counter(rltrack.Callback):
            def on_start(self, run):
                self.best, self.n_episodes, self.cache = 0.0, 0, {}
    """

    def declare(kind: ClassT) -> ClassT:
        _declared[kind] = {name: name for name in attributes} | renamed
        return kind

    return declare


def saved_names(kind: type, present: Iterable[str]) -> dict[str, str]:
    """Map each name in a checkpoint to its attribute. Without `@saves`, keep all of `present`."""
    names = {k: v for base in reversed(kind.__mro__) for k, v in _declared.get(base, {}).items()}
    if kind in _declared:
        return names
    stored_as = {attribute: name for name, attribute in names.items()}
    return {stored_as.get(attribute, attribute): attribute for attribute in present}
