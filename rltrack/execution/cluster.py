"""What `--scheduler` names: Slurm, or a Dask scheduler that is running already."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from rltrack.config.command import Config
from rltrack.config.settings import Setting, from_values, latest
from rltrack.config.slurm_schema import SlurmConfig
from rltrack.config.variables import Secrets, fill
from rltrack.errors import InputError, suggest
from rltrack.execution.pool import Pool, is_remote
from rltrack.storage.manifest import Manifest
from rltrack.system.machine import FOR_A_CLUSTER

SLURM = "slurm"


@dataclass(frozen=True)
class Cluster:
    scheduler: str
    slurm: SlurmConfig

    def __post_init__(self) -> None:
        if not (self.is_slurm or ":" in self.scheduler):
            raise InputError(
                f"The scheduler should be slurm, none or an address such as tcp://host:8786, not "
                f"{self.scheduler!r}. {suggest(self.scheduler, [SLURM, 'none'])}".strip()
            )
        if not (find_spec("distributed") and (find_spec("dask_jobqueue") or not self.is_slurm)):
            raise InputError('A scheduler needs the cluster extra. Run: pip install ".[cluster]"')

    @classmethod
    def of(cls, settings: Sequence[Setting], *key: str) -> Self | None:
        """The one that `key` names. A file may have keys under `slurm` and still run here."""
        given = [one for one in settings if one.path == key]
        scheduler = given[-1].value if given else None
        slurm, last = SlurmConfig.of(settings), latest(settings, SLURM)
        if last and last.layer != "file" and scheduler is None:
            raise last.error("the keys under slurm need --scheduler slurm.")
        return cls(str(scheduler), slurm) if is_remote(scheduler) else None

    @classmethod
    def stored(cls, manifest: Manifest, secrets: Secrets, scheduler: str | None) -> Self | None:
        """A `scheduler` that is given wins over the manifest's."""
        section = "sweep" if manifest.kind == "sweep" else "tune"
        scheduler = fill(scheduler or manifest.own_scheduler, (section, "scheduler"), secrets)
        if not is_remote(scheduler):
            return None
        return cls(str(scheduler), SlurmConfig.from_stored(manifest.slurm, secrets, {}))

    @property
    def is_slurm(self) -> bool:
        return self.scheduler.lower() == SLURM

    @property
    def defaults(self) -> list[Setting]:
        """A job that is given a GPU uses it."""
        has_gpu = self.is_slurm and self.slurm.gpus
        return from_values({"device": "cuda"}, "slurm.gpus", "file") if has_gpu else []

    def check(self, config: Config) -> None:
        """Raises InputError unless it would take jobs like `config`."""
        if getattr(config, "init", None):
            raise InputError("--init needs the home folder, which a cluster's workers do not have.")
        if self.is_slurm:
            from rltrack.execution.slurm_jobs import check_slurm

            check_slurm(self.slurm.fitted_to(config))
        else:
            from rltrack.execution.dask import connect

            connect(self.scheduler).close()

    def batch_script(self, config: Config, folder: Path) -> str | None:
        if not self.is_slurm:
            return None
        from rltrack.execution.slurm_jobs import batch_script

        return batch_script(self.slurm.fitted_to(config), folder)

    def open_pool(self, config: Config, workers: int | None, folder: Path) -> Pool:
        """For the experiment in `folder`."""
        if self.is_slurm:
            from rltrack.execution.slurm import SlurmPool

            return SlurmPool(self.slurm.fitted_to(config), workers, folder)
        from rltrack.execution.dask import DaskPool, connect

        return DaskPool(connect(self.scheduler), workers, folder)


@contextmanager
def planning_for(cluster: Cluster | None) -> Iterator[None]:
    """A login node has no GPU and little memory, which says nothing of the workers."""
    token = FOR_A_CLUSTER.set(cluster is not None)
    try:
        yield
    finally:
        FOR_A_CLUSTER.reset(token)
