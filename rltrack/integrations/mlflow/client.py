"""A client of MLflow that gives up at once on a server that is down.

MLflow would retry for minutes, while the journal lets us try again later. It reads its retries and
timeout from environment variables, so those are patched: the user's own calls keep their defaults.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from inspect import ismethod
from typing import Any

from mlflow import MlflowClient
from mlflow.environment_variables import (
    MLFLOW_HTTP_REQUEST_MAX_RETRIES,
    MLFLOW_HTTP_REQUEST_TIMEOUT,
)

_is_our_call = ContextVar("is_our_call", default=False)


class FailFastClient(MlflowClient):
    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        return _our_call()(found) if ismethod(found) else found


@contextmanager
def _our_call() -> Iterator[None]:
    token = _is_our_call.set(True)
    try:
        yield
    finally:
        _is_our_call.reset(token)


def _default_in_our_calls(variable: Any, value: int) -> None:
    usual = variable.get
    variable.get = lambda: value if _is_our_call.get() and not variable.defined else usual()


_default_in_our_calls(MLFLOW_HTTP_REQUEST_MAX_RETRIES, 0)
_default_in_our_calls(MLFLOW_HTTP_REQUEST_TIMEOUT, 30)
