"""Checks that a run is the same run: again, after a resume, and on the other engine."""

import os
import random
from collections.abc import Iterable
from itertools import islice
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from rltrack.core.task import ActionKind
from rltrack.storage.journal import Journal
from rltrack.testing.inventory import Item, changes, inventory
from rltrack.testing.subject import Subject, require, train, train_halfway
from rltrack.training.assembly import Training
from rltrack.training.member import Member

# Loose, because Adam turns rounding in a near-zero gradient into a whole step for that weight.
_ENGINE_TOLERANCE = 0.02
_MOST_PLACES_NAMED = 3
_SOURCES_OF_CHANCE = {"agent": "self.random", "encoder": "rltrack.nn.Dropout"}


def check_seeding(subject: Subject, actions: ActionKind) -> None:
    """A seed gives the same results alone as beside another seed, and different draws."""
    source = _SOURCES_OF_CHANCE.get(subject.kind, "self.rng")
    with subject.run(subject.brief_config(actions, seeds=[1])) as run:
        first, shared = _inventory(subject, run), _global_generators(subject)
        train(run)
        alone, last = _outcome(subject, run.members[0]), _inventory(subject, run)
        for name, state in _global_generators(subject).items():
            require(
                state == shared[name],
                f"It draws from the global generator of {name}, which all of a run's seeds share. "
                f"Draw from {source}.",
            )
    with subject.run(subject.brief_config(actions, seeds=[0, 1])) as run:
        other, same = (_generators(subject, member) for member in run.members)
        train(run)
        accompanied = _outcome(subject, run.members[1])

    fixed = [place for place, item in same.items() if other.get(place) == item]
    require(not fixed, f"{_listed(fixed)} starts alike for every seed. Draw from {source}.")
    suspects = [*changes(first, same), *_unsaved(changes(first, last))]
    require(
        alone == accompanied,
        f"One seed gave two results. Look at {_listed(suspects) or 'any unseeded generator'}. "
        f"Draw from {source}, and keep state on self.",
    )


def check_checkpoint(subject: Subject, actions: ActionKind) -> None:
    """A run that is resumed from its checkpoint ends as it does without the break."""
    config, folder = subject.brief_config(actions), subject.new_folder()
    with subject.run(config, folder) as run:
        train_halfway(run)
        run.checkpoint()
        saved = _inventory(subject, run)
        train(run)
        unbroken = _outcome(subject, run.members[0])
        lost = _unsaved(changes(saved, _inventory(subject, run)))
    require(
        not lost,
        f"{_listed(lost)} changes in training, and no checkpoint holds it. Keep it in a plain "
        "attribute of self.",
    )
    with subject.run(config, folder) as run:
        unrestored = changes(_inventory(subject, run), saved)
        train(run)
        resumed = _outcome(subject, run.members[0])
    require(
        resumed == unbroken,
        f"A resumed run went another way: {_listed(unrestored) or 'some state'} was not restored. "
        "Keep state in attributes of self, or in an object with state_dict and load_state_dict.",
    )


def check_engines(subject: Subject, actions: ActionKind) -> None:
    """Two seeds learn the same from the trace as they do eagerly."""
    with subject.run(subject.brief_config(actions, seeds=[0, 1])) as run:
        start = _weights(run)
        train_halfway(run)
        before = _inventory(subject, run)
        train(run)
        wanted, changed = _weights(run), changes(before, _inventory(subject, run))
    frozen = [
        place for place, item in changed.items() if item.kind != "tensor" or not item.is_saved
    ]
    require(
        not frozen,
        f"It changes {_listed(frozen)}, which a graph would freeze. Keep such state in a tensor on "
        f"self, updated in place, and draw through {_SOURCES_OF_CHANCE[subject.kind]}.",
    )

    # The rules concern the trace, so compiling it would only take time.
    without_compiler = patch.dict(os.environ, CXX="no-compiler")
    config = subject.brief_config(actions, seeds=[0, 1], engine="compiled")
    with without_compiler, subject.run(config) as run:
        train_halfway(run)
        before = _inventory(subject, run)
        train(run)
        got, also_changed = _weights(run), changes(before, _inventory(subject, run))
        require(run.group.engine.name == "compiled", _why_not_traced(run))
    require(
        (got - wanted).norm() <= _ENGINE_TOLERANCE * (wanted - start).norm(),
        "The engines disagree on the weights. A graph freezes whatever is not in a tensor on self: "
        "look for other state, and for draws that bypass self.random.",
    )
    stuck = [place for place in changed if place not in also_changed]
    require(
        not stuck,
        f"It changes {_listed(stuck)} eagerly, but not in a graph. Make each such tensor an "
        "attribute of a module, not an item of a list or a dict.",
    )


def _why_not_traced(run: Training) -> str:
    said = (event.get("text", "") for event, _ in Journal(run.group.job.folder).read())
    reason = next((text for text in said if text.startswith("Warning: ")), "It was not traced.")
    return reason.removeprefix("Warning: ")


def _inventory(subject: Subject, run: Training) -> dict[str, Item]:
    return inventory(subject.within(run.members[0]))


def _generators(subject: Subject, member: Member) -> dict[str, Item]:
    items = inventory(subject.within(member))
    return {place: item for place, item in items.items() if item.kind == "generator"}


def _global_generators(subject: Subject) -> dict[str, object]:
    """Those that it must leave alone. Inside an agent, each seed has its own state of torch's."""
    return {
        "np.random": repr(np.random.get_state()),
        "random": random.getstate(),
        "torch": None if subject.kind in ("agent", "encoder") else torch.get_rng_state().tolist(),
    }


def _outcome(subject: Subject, member: Member) -> object:
    """What any difference in training shows in. Arrays are left out: they may begin as junk."""
    tensors = [item for item in inventory(member.agent).values() if item.kind == "tensor"]
    return tensors, _generators(subject, member)


def _weights(run: Training) -> Tensor:
    agents = [member.agent for member in run.members]
    values = [value for agent in agents for value in agent.state_dict().values()]
    tensors = [value for value in values if isinstance(value, Tensor)]
    return torch.cat([torch.zeros(0), *(tensor.double().flatten() for tensor in tensors)])


def _unsaved(items: dict[str, Item]) -> list[str]:
    return [place for place, item in items.items() if not item.is_saved]


def _listed(places: Iterable[str]) -> str:
    return " and ".join(islice(places, _MOST_PLACES_NAMED))
