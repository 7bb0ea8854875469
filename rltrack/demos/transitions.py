"""Demonstrations as columns of transitions, in a form that suits any agent."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from gymnasium import spaces

from rltrack.core.baselines import encode_action
from rltrack.core.task import Arrays
from rltrack.envs.actions import Actions
from rltrack.envs.spaces import Leaf, Observations, is_image, space_to_data
from rltrack.errors import InputError

_ROUNDING = 1e-5  # of half an action's range


@dataclass(frozen=True)
class Demos:
    """Whole episodes, one after another. Each agent of a multi-agent env has its own.

    The columns are those of `Buffer.add`, but for `stream`. Rewards and masks are the env's own,
    and an action with branches has an index for each.
    """

    columns: Arrays

    @classmethod
    def of(cls, episodes: Sequence[Arrays]) -> Self:
        """An episode that has not terminated counts as truncated."""
        for episode in episodes:
            episode["truncated"][-1] |= not episode["terminated"][-1]
        return cls({name: np.concatenate([one[name] for one in episodes]) for name in episodes[0]})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            return cls(dict(np.load(io.BytesIO(content), allow_pickle=False)))
        except (BadZipFile, EOFError, ValueError) as error:
            raise InputError(
                "The stored demonstrations are damaged. To record them again, delete the folder "
                "`demos` of this run or study."
            ) from error

    def as_bytes(self) -> bytes:
        content = io.BytesIO()
        np.savez_compressed(content, **self.columns)  # type: ignore[arg-type]
        return content.getvalue()

    def __len__(self) -> int:
        return len(self.columns["reward"])

    def episodes(self) -> Iterator[Arrays]:
        ends = np.flatnonzero(self.columns["terminated"] | self.columns["truncated"]) + 1
        for start, end in zip([0, *ends], ends, strict=False):
            yield {name: column[start:end] for name, column in self.columns.items()}

    def returns(self) -> list[float]:
        return [float(episode["reward"].sum()) for episode in self.episodes()]


def checked_action(actions: Actions, action: Any, mask: np.ndarray | None, who: str) -> np.ndarray:
    """One of the env's own actions, as it is stored. `who` begins the message that refuses it."""
    encoded = encode_action(actions.space, action)
    if encoded is None or (actions.kind == "continuous" and abs(encoded).max() > 1 + _ROUNDING):
        raise InputError(f"{who} gave the action {action!r:.80}, which is not in {actions.space}.")
    if actions.kind == "continuous":
        return encoded.clip(-1, 1)
    choices = encoded.ravel()
    if mask is not None and not mask[choices + np.cumsum([0, *actions.branches[:-1]])].all():
        raise InputError(f"{who} gave the action {action!r:.80}, which the env's mask forbids.")
    return choices if actions.branches else encoded


def check_spaces(source: Any, observations: Observations, actions: Actions, who: str) -> None:
    """`source` has Gymnasium's two spaces. Bounds may differ, as each action is checked."""
    pairs = {
        "observation": (source.observation_space, observations.space),
        "action": (source.action_space, actions.space),
    }
    for kind, (theirs, ours) in pairs.items():
        if _layout(theirs) != _layout(ours):
            raise InputError(
                f"{who} has the {kind} space {theirs!s:.200}, and the env has {ours!s:.200}."
            )


def _layout(space: spaces.Space[Any]) -> dict[str, Any]:
    def of_part(leaf: Leaf) -> Any:
        is_box = isinstance(leaf.space, spaces.Box)
        return (leaf.shape, is_image(leaf.space)) if is_box else space_to_data(leaf.space)

    return {leaf.name: of_part(leaf) for leaf in Observations(space).leaves}
