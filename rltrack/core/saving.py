"""Declaring what a checkpoint keeps of a class, and under which names."""

from collections.abc import Callable, Iterable
from typing import TypeVar
from weakref import WeakKeyDictionary

ClassT = TypeVar("ClassT", bound=type)

_declared: WeakKeyDictionary[type, dict[str, str]] = WeakKeyDictionary()


def saves(*attributes: str, **renamed: str) -> Callable[[ClassT], ClassT]:
    """A checkpoint keeps only these attributes, and those that the class's bases declare.

    After renaming one, `@saves(count="n_steps")` keeps `n_steps` under its old name, so that
    earlier checkpoints still load.
    """

    def declare(kind: ClassT) -> ClassT:
        _declared[kind] = {name: name for name in attributes} | renamed
        return kind

    return declare


def saved_names(kind: type, present: Iterable[str]) -> dict[str, str]:
    """The attribute for each name in a checkpoint. A class that declares none keeps `present`."""
    names = {k: v for base in reversed(kind.__mro__) for k, v in _declared.get(base, {}).items()}
    if kind in _declared:
        return names
    stored_as = {attribute: name for name, attribute in names.items()}
    return {stored_as.get(attribute, attribute): attribute for attribute in present}
