"""A run's description in MLflow: updating rltrack's text and the note, and keeping the user's."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import TYPE_CHECKING, TypeAlias

from rltrack.core.logger import RunInfo
from rltrack.errors import InputError
from rltrack.integrations.mlflow.reserved_tags import DESCRIPTION
from rltrack.integrations.mlflow.ui import page
from rltrack.storage.journal import Journal

if TYPE_CHECKING:
    from mlflow import MlflowClient


Span: TypeAlias = tuple[int, int]

_LONGEST = 8000  # MLflow cuts off the rest
_ARTIFACT_LINK = re.compile(r"\]\(\./([\w./-]+)\)")
_LINKED_RUN = re.compile(r"/runs/(\w+)/artifacts/")
_WORD = re.compile(r"\(#/\S+?\)|\d+(?:[.,]\d+)*|\w+|\S")
_FEWEST_WORDS = 6  # a user's own sentence may share fewer with ours by chance


def update_description(client: "MlflowClient", run_id: str, run: RunInfo, text: str) -> None:
    """Replace what rltrack wrote. A Markdown link to `./NAME` leads to that artifact's page."""
    stored = client.get_run(run_id)
    current = stored.data.tags.get(DESCRIPTION, "")

    def linked(one: str, owner: str) -> str:
        target = page(stored.info.experiment_id, rf"{owner}/artifacts/\1")
        return _ARTIFACT_LINK.sub(f"]({target})", one)

    owners = {run_id, *_LINKED_RUN.findall(current)}  # on a server, it may have replaced another
    tagged = (event["tags"] for event, _ in Journal(run.folder).read() if event["event"] == "tags")
    later = [tags[DESCRIPTION] for tags in tagged if DESCRIPTION in tags]
    ours = dict.fromkeys(linked(one, owner) for one in later for owner in owners)
    new = replace_ours(current, [run.description, *ours], linked(text, run_id))
    client.set_tag(run_id, DESCRIPTION, new, synchronous=True)


def replace_ours(current: str, ours: Sequence[str], text: str) -> str:
    """`current`, with `text` in place of whichever of `ours` it holds. Those come oldest first.

    What a user has typed before and after ours stays there, and what they typed into it follows it.
    """
    if spans := _find_ours(current, ours):
        within = (current[end:start].strip() for (_, end), (start, _) in pairwise(spans))
        before = current[: spans[0][0]]
        after = "".join(f"\n\n{typed}" for typed in within if typed) + current[spans[-1][1] :]
    else:
        before, after = current and f"{current}\n\n", ""
    room = _LONGEST - len(before) - len(after)
    return before + text[:room] + after if room > 0 else current


def with_note(current: str, old: str, new: str) -> str:
    """A note heads the description, in place of the note before it, wherever that is by now."""
    if old:
        pattern = rf"^{re.escape(_escaped(old))}(?!\w)\s*"
        current = re.sub(pattern, "", current, count=1, flags=re.MULTILINE)
    if len(current := f"{_escaped(new)}\n\n{current}" if new else current) > _LONGEST:
        raise InputError("The description in MLflow has no room for the note. Shorten one of them.")
    return current


def _escaped(note: str) -> str:
    """The UI reads a description as Markdown."""
    return re.sub(r"[\\`*\[\]<>#|~]|\b_|_\b", r"\\\g<0>", note)


def _find_ours(current: str, ours: Sequence[str]) -> list[Span]:
    """The latest that is whole, or else what is left of the likeliest. Others may quote `first`."""
    first, *later = ours
    whole = [one for one in later if one and one in current]
    for one in reversed(whole):
        if not any(one != other and one in other for other in whole):
            return [(start := current.index(one), start + len(one))]
    candidates = [_surviving_spans(one, current) for one in (first, *later) if one]
    return max(candidates, key=lambda spans: sum(end - start for start, end in spans), default=[])


def _surviving_spans(ours: str, current: str) -> list[Span]:
    words, found = _WORD.findall(ours), list(_WORD.finditer(current))
    matcher = SequenceMatcher(None, words, [word[0] for word in found], autojunk=False)
    *blocks, _ = matcher.get_matching_blocks()
    is_all_there = sum(block.size for block in blocks) == len(words)
    return [
        (found[block.b].start(), found[block.b + block.size - 1].end())
        for block in blocks
        if is_all_there or block.size >= _FEWEST_WORDS
    ]
