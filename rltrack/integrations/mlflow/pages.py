"""What MLflow's pages show: a run's description, and the saved views of the table of runs."""

import json
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

from rltrack.core.episode import CUT
from rltrack.core.logger import RunInfo
from rltrack.errors import InputError
from rltrack.integrations.mlflow.replace import PARENT
from rltrack.storage.journal import Journal

if TYPE_CHECKING:
    from mlflow import MlflowClient


_RUNS_ON_A_PAGE = 100


def page(experiment_id: str | None, rest: str = "", view: str | None = None) -> str:
    """The part of a link from its # on."""
    place = f"/{experiment_id}/runs{rest and f'/{rest}'}" if experiment_id else ""
    # Without the workflow type, the UI opens on an empty page for generative AI.
    query = "workflowType=machine_learning" + (f"&viewStateShareKey={view}" if view else "")
    return f"#/experiments{place}?{query}"


def save_runs_view(client: "MlflowClient", experiment_id: str) -> str:
    """Top-level runs with their scores. Returns its page."""
    # Without a filter their children unfold under them, but also fill the first page.
    is_crowded = (
        len(client.search_runs([experiment_id], max_results=_RUNS_ON_A_PAGE)) == _RUNS_ON_A_PAGE
    )
    columns = ["attributes.`Models`", "metrics.`score`", "params.`agent.name`", "params.`steps`"]
    cut = f"tags.`rltrack.{CUT}`"
    if client.search_runs([experiment_id], f"{cut} = 'true'", max_results=1):
        columns.append(cut)
    view = {"searchFilter": f"tags.`{PARENT}` IS NULL" if is_crowded else ""}
    return _save(client, experiment_id, "rltrack", view, columns)


def save_trials_view(
    client: "MlflowClient", study_id: str, *, minimize: bool, first: str | None
) -> str:
    """A study's trials alone, the winner first, with what was searched. Returns its page.

    `first` is the winner's folder. A study that has yet to rank its trials has none.
    """
    study = client.get_run(study_id)
    ranges = [key for key in study.data.params if key.startswith("tune.space.")]
    keys = [key.removeprefix("tune.space.") for key in ranges]
    is_trial = not first or first.startswith("trial-")
    which = "tags.`rltrack.kind` = 'trial'" if is_trial else "tags.`rltrack.state` LIKE '%'"
    view = {
        "searchFilter": f"tags.`{PARENT}` = '{study_id}' AND {which}",
        "orderByKey": "metrics.`rank`" if first else "metrics.`objective`",
        "orderByAsc": bool(first) or minimize,
    }
    scores = ["metrics.`rank`", "metrics.`objective`", "metrics.`race/score`"]
    columns = [*scores, *(f"params.`{key}`" for key in keys), "tags.`rltrack.state`"]
    return _save(client, study.info.experiment_id, f"rltrack-{study_id}", view, columns)


def _save(
    client: "MlflowClient", experiment_id: str, key: str, view: dict[str, Any], columns: list[str]
) -> str:
    state = json.dumps(view | {"selectedColumns": columns})
    client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{key}", state)
    return page(experiment_id, view=key)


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
