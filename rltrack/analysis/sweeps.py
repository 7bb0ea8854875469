"""A sweep's cells as its folder keeps them."""

from typing import Any

from rltrack.store.files import read_json
from rltrack.store.home import MANIFEST
from rltrack.store.reader import RunReader
from rltrack.store.stored_run import StoredRun

LABEL, METHOD = "rltrack.cell", "rltrack.method"
"""A cell's tags: `dqn agent.lr=0.001 on CartPole-v1`, and that without its env."""


def cell_folder(number: int) -> str:
    return f"cell-{number}"


def cell_number(cell: StoredRun) -> int | None:
    """None for one that is read from MLflow, without its folder."""
    kind, _, number = cell.info.folder.name.partition("-")
    return int(number) if kind == "cell" else None


def read_cells(sweep: RunReader) -> list[dict[str, Any]]:
    """Also those that have not started."""
    return [
        {
            "name": f"{sweep.info.name}/{cell_folder(number)}",
            "label": cell["label"],
            "agent": cell["config"]["agent"]["name"],
            "env": cell["config"]["env"]["id"],
            "params": cell["varied"],
        }
        for number, cell in enumerate(read_json(sweep.folder / MANIFEST)["cells"])
    ]
