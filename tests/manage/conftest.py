import pytest

import rltrack
from support.records import store_run


@pytest.fixture
def logged(mlflow):
    """The ids in MLflow of the run `a`, and of its three seeds."""
    store_run("a", [1, 2, 6])
    rltrack.sync()
    result = rltrack.get("a")
    return [result.run_id, *result.runs["run_id"]]
