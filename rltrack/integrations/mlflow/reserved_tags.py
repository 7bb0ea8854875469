"""The tags that MLflow itself defines. rltrack's tags are in core/tags.py."""

from rltrack.core.tags import Tag

RUN_NAME = "mlflow.runName"
PARENT = "mlflow.parentRunId"
DESCRIPTION = "mlflow.note.content"
USER = "mlflow.user"
SOURCE_NAME = "mlflow.source.name"
GIT_COMMIT = "mlflow.source.git.commit"
LOGGED_IMAGES = "mlflow.loggedImages"
MODEL_HISTORY = "mlflow.log-model.history"
SAVED_VIEW_PREFIX = "mlflow.sharedViewState."

RESERVED_PREFIXES = (Tag.PREFIX, "mlflow.")
"""Tags that begin otherwise are the user's."""
