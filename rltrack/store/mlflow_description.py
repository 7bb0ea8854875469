"""A run's description in MLflow, which rltrack writes and users edit."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import TYPE_CHECKING, TypeAlias

from rltrack.errors import InputError
from rltrack.plugin.logger import RunInfo
from rltrack.store.journal import Journal
from rltrack.store.mlflow_views import page

if TYPE_CHECKING:
    from mlflow import MlflowClient

Span: TypeAlias = tuple[int, int]

DESCRIPTION = "mlflow.note.content"
_LONGEST = 8000  # MLflow cuts off the rest
_ARTIFACT_LINK = re.compile(r"\]\(\./([\w./-]+)\)")
_LINKED_RUN = re.compile(r"/runs/(\w+)/artifacts/")
_WORD = re.compile(r"\(#/\S+?\)|\d+(?:[.,]\d+)*|\w+|\S")
_FEWEST_WORDS = 6  # a user's own sentence may share fewer with ours by chance


def describe_run(client: "MlflowClient", run_id: str, run: RunInfo, text: str) -> None:
    """Renew what rltrack wrote. A Markdown link to `./NAME` becomes one to that artifact's page."""
    stored = client.get_run(run_id)
    shown = stored.data.tags.get(DESCRIPTION, "")

    def linked(one: str, owner: str) -> str:
        target = page(stored.info.experiment_id, rf"{owner}/artifacts/\1")
        return _ARTIFACT_LINK.sub(f"]({target})", one)

    owners = {run_id, *_LINKED_RUN.findall(shown)}  # on a server, it may have replaced another
    tagged = (event["tags"] for event, _ in Journal(run.folder).read() if event["event"] == "tags")
    later = [tags[DESCRIPTION] for tags in tagged if DESCRIPTION in tags]
    ours = dict.fromkeys(linked(one, owner) for one in later for owner in owners)
    new = renewed(shown, [run.description, *ours], linked(text, run_id))
    client.set_tag(run_id, DESCRIPTION, new, synchronous=True)


def renewed(shown: str, ours: Sequence[str], text: str) -> str:
    """`shown`, with `text` in place of whichever of `ours` it holds. Those come oldest first.

    What a user has typed before and after ours stays there, and what they typed into it follows it.
    """
    if spans := _find_ours(shown, ours):
        within = (shown[end:start].strip() for (_, end), (start, _) in pairwise(spans))
        before = shown[: spans[0][0]]
        after = "".join(f"\n\n{typed}" for typed in within if typed) + shown[spans[-1][1] :]
    else:
        before, after = shown and f"{shown}\n\n", ""
    room = _LONGEST - len(before) - len(after)
    return before + text[:room] + after if room > 0 else shown


def with_note(shown: str, old: str, new: str) -> str:
    """A note heads the description, in place of the note before it, wherever that is by now."""
    if old:
        pattern = rf"^{re.escape(_escaped(old))}(?!\w)\s*"
        shown = re.sub(pattern, "", shown, count=1, flags=re.MULTILINE)
    if len(shown := f"{_escaped(new)}\n\n{shown}" if new else shown) > _LONGEST:
        raise InputError("The description in MLflow has no room for the note. Shorten one of them.")
    return shown


def _escaped(note: str) -> str:
    """The UI reads a description as Markdown."""
    return re.sub(r"[\\`*\[\]<>#|~]|\b_|_\b", r"\\\g<0>", note)


def _find_ours(shown: str, ours: Sequence[str]) -> list[Span]:
    """The latest that is whole, or else what is left of the likeliest. Others may quote `first`."""
    first, *later = ours
    whole = [one for one in later if one and one in shown]
    for one in reversed(whole):
        if not any(one != other and one in other for other in whole):
            return [(start := shown.index(one), start + len(one))]
    remains = [_remains_of(one, shown) for one in (first, *later) if one]
    return max(remains, key=lambda spans: sum(end - start for start, end in spans), default=[])


def _remains_of(ours: str, shown: str) -> list[Span]:
    words, found = _WORD.findall(ours), list(_WORD.finditer(shown))
    matcher = SequenceMatcher(None, words, [word[0] for word in found], autojunk=False)
    *blocks, _ = matcher.get_matching_blocks()
    is_all_there = sum(block.size for block in blocks) == len(words)
    return [
        (found[block.b].start(), found[block.b + block.size - 1].end())
        for block in blocks
        if is_all_there or block.size >= _FEWEST_WORDS
    ]
