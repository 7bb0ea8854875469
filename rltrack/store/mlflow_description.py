"""A run's description in MLflow, which rltrack writes and users edit."""

import re
from typing import TYPE_CHECKING

from rltrack.plugin.logger import RunInfo
from rltrack.store.journal import Journal
from rltrack.store.mlflow_views import page

if TYPE_CHECKING:
    from mlflow import MlflowClient

DESCRIPTION = "mlflow.note.content"
_ARTIFACT_LINK = re.compile(r"\]\(\./([\w./-]+)\)")


def describe_run(client: "MlflowClient", run_id: str, run: RunInfo, text: str) -> None:
    """Replace only what rltrack wrote, and only if that is still whole.

    A Markdown link to `./NAME` becomes one to the page of that artifact.
    """
    stored = client.get_run(run_id)

    def linked(one: str) -> str:
        target = page(stored.info.experiment_id, rf"{run_id}/artifacts/\1")
        return _ARTIFACT_LINK.sub(f"]({target})", one)

    tagged = (event["tags"] for event, _ in Journal(run.folder).read() if event["event"] == "tags")
    ours = [run.description, *(tags[DESCRIPTION] for tags in tagged if DESCRIPTION in tags)]
    shown = stored.data.tags.get(DESCRIPTION, "")
    for earlier in sorted(map(linked, ours), key=len, reverse=True):
        if whole := re.search(f"^{re.escape(earlier)}$", shown, re.MULTILINE):
            new = shown[: whole.start()] + linked(text) + shown[whole.end() :]
            client.set_tag(run_id, DESCRIPTION, new, synchronous=True)
            return
