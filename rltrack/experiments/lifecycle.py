"""The life of a run, a sweep, a study and an ablation.

    Request.check ─> Draft.create ─> Experiment.run <─ Experiment.resume

A new kind subclasses `Request` and `Experiment`, or `PoolExperiment` if it has workers. It says
what to check, what to store and what to do. The folder, manifest, secrets, stored code, trust,
working folder, lock, signals, requests, shipping and final status are all handled here.
"""

import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from rltrack.config.command import CommandConfig, Config
from rltrack.config.python_objects import Objects, recall
from rltrack.config.schema import Component, RunConfig
from rltrack.config.settings import Setting, from_arguments, from_values, latest, merge, secrets_of
from rltrack.config.slurm_schema import SlurmConfig
from rltrack.config.source_files import changed_files, checksums
from rltrack.config.variables import Secrets, fill, read_secrets, write_secrets
from rltrack.core.objects import objects_in
from rltrack.core.registry import using_plugin_names
from rltrack.core.tags import Tag
from rltrack.demos.sources import by_file, controllers_of
from rltrack.errors import InputError, RunFailedError, naming_a_full_disk
from rltrack.execution.cluster import Cluster, planning_for
from rltrack.execution.pool import Pool
from rltrack.experiments.rerun import amended, differences, placed_like
from rltrack.policies.stored_code import code_in, working_folder_of
from rltrack.policies.trust import check_folder
from rltrack.storage.files import write_atomically
from rltrack.storage.home import Home, NameTakenError, quote
from rltrack.storage.manifest import MANIFEST, Manifest
from rltrack.storage.record import RunRecord, is_started
from rltrack.storage.requests import Inbox
from rltrack.system import crashes, interrupts
from rltrack.tracking.code import log_code, provenance, store_code
from rltrack.tracking.shipping import shipping
from rltrack.tracking.writer import RunWriter, close_abandoned

Checked = TypeVar("Checked")

_SECONDS_BETWEEN_LOOKS = 0.5  # for requests


@dataclass(frozen=True, kw_only=True)
class Request(ABC, Generic[Checked]):
    """What the user asks for, on the command line or from Python."""

    target: Sequence[Any]
    """An agent and an env, or a file."""
    overrides: Sequence[Setting] = ()
    """From flags or keywords. Each knows where it came from, so that an error can say."""
    more_loggers: Sequence[str] = ()
    resume: bool = False
    """Whether to go on with the work of that name, if there is any."""

    @abstractmethod
    def check(self, home: Home) -> AbstractContextManager["Draft[Checked]"]:
        """Refuse what cannot work, and write nothing. Create and run the draft inside the block."""

    def settings(self, *, trust: bool = False) -> list[Setting]:
        """The target's, then the overrides. Keywords or a command may stand in for the target."""
        has_keywords = any(one.layer == "keyword" for one in self.overrides)
        if not self.target and (has_keywords or latest(self.overrides, "command")):
            return list(self.overrides)
        return [*from_arguments(self.target, trust=trust), *self.overrides]

    def with_loggers(self, settings: Sequence[Setting]) -> list[Setting]:
        if not self.more_loggers:
            return list(settings)
        default = RunConfig.model_fields["loggers"].default
        present = merge(settings, as_written=True).get("loggers", default)
        names = [logger.get("name") for logger in present]
        loggers = [*present, *(name for name in self.more_loggers if name not in names)]
        added = from_values({"loggers": loggers}, "--logger", secrets=secrets_of(settings))
        return [*settings, *added]


def given_name(settings: Sequence[Setting]) -> str | None:
    setting = latest(settings, "name")
    if setting and (setting.path != ("name",) or setting.value == ""):
        raise setting.error("name should be some text.")
    return None if setting is None or setting.value is None else str(setting.value)


@dataclass(frozen=True, kw_only=True)
class Draft(Generic[Checked]):
    """An experiment that has been checked, and has no folder yet."""

    experiment: type["Experiment"]
    checked: Checked
    """What --dry-run shows."""
    name: str | None
    stem: str
    """Of the name that is made up if none is given."""
    manifest: Manifest
    secrets: Secrets
    configs: Sequence[Config]
    """The user's files that they name are stored, and so are the modules in `more_code`."""
    more_code: Sequence[str] = ()
    demos: Mapping[str, bytes] = field(default_factory=dict)
    """The files of its demonstrations, by their paths in its folder."""
    cluster: Cluster | None = None
    check_storage: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        if self.demos and not self.cluster:  # whose memory is not known here
            _check_room_for_demos(self.configs, self.demos)

    @property
    def full_manifest(self) -> Manifest:
        marks = {
            name: mark
            for config in self.configs
            for name, mark in config.references.fingerprints().items()
        }
        more: dict[str, Any] = {"variables": marks} if marks else {}
        if self.cluster and self.cluster.is_slurm:
            more["slurm"] = self.cluster.slurm.as_data()
        return self.manifest.model_copy(update=more)

    @property
    def all_secrets(self) -> Secrets:
        return {**self.secrets, **(self.cluster.slurm.references.secrets if self.cluster else {})}

    def check_services(self) -> None:
        """So that a cluster or a database that is down creates nothing."""
        if self.cluster:
            self.cluster.check(self.configs[0])
        self.check_storage()

    def exists(self, home: Home, *, may_resume: bool) -> bool:
        """Whether this very work has its name already. Raises InputError if other work has."""
        if may_resume and not self.name:
            raise InputError("--resume needs a --name, by which to find the work again.")
        if not (self.name and (home.folder(self.name) / MANIFEST).exists()):
            return False
        lines = differences(home.manifest(self.name), self.full_manifest)
        if may_resume and not lines:
            return True
        command = f"`rltrack resume {quote(self.name)}`"
        if not lines:
            advice = f"Continue it with --resume or {command}, or choose another with --name."
            raise NameTakenError(f"The name {self.name!r} is taken. {advice}")
        raise NameTakenError(
            f"The name {self.name!r} is taken by another config. Choose another with --name, or "
            f"continue or extend it with {command}. This differs:"
            + "".join(f"\n  {line}" for line in lines)
        )

    def create(self, home: Home) -> str:
        """Returns its name."""
        self.check_services()
        name = home.create(self.name, self.stem, self.full_manifest)
        self.store_inputs(home.folder(name))
        return name

    def store_inputs(self, folder: Path) -> None:
        write_secrets(folder, self.all_secrets)
        store_code(folder, *self.configs, more=[*self.more_code, *controllers_of(self.configs)])
        for path, content in self.demos.items():
            write_atomically(folder / path, content)


@dataclass
class Experiment(ABC):
    """One that has a folder. A subclass adds a field for each option that its `resume` takes."""

    name: str
    home: Home
    asked: Draft[Any] | None = None
    """The same work, as a command with --resume has asked for it again."""
    workers: int | None = None
    scheduler: str | None = None
    slurm: Mapping[str, Any] | None = None
    """New values of keys under `slurm`."""

    other_options: ClassVar[str]
    """The error for any other option. It may hold `{name}`."""

    def __post_init__(self) -> None:
        self.folder = self.home.find(self.name)
        self.name = self.folder.name
        self.manifest = Manifest.read(self.folder)
        self.together = 1

    @property
    @abstractmethod
    def config(self) -> Config:
        """One of those that it trains, once it is prepared."""

    @abstractmethod
    def prepare(self) -> bool:
        """Whether there is work to do. Raises InputError if it cannot be done. Writes nothing."""

    @abstractmethod
    def work(self) -> None:
        """Go on from wherever it stands."""

    def resume(self, *, stored_code: bool, trust: bool, objects: Objects | None) -> None:
        """Run it with the objects, code, working folder and plugins that it was started with."""
        if not (trust or stored_code):
            check_folder(self.folder)
        stored = self.manifest.as_data()
        record = RunRecord.find(self.folder) if objects_in(stored) else None
        recall(stored, objects, record.info.tags if record else {})
        with (
            code_in(self.folder, self.home, stored=stored_code or self.manifest.stored_code),
            working_folder_of(self.folder),
            using_plugin_names(self.manifest.plugins),
        ):
            self.run()

    def run(self) -> None:
        """One that is refused stays as it was. One that has ended only sends what is unsent."""
        with (
            naming_a_full_disk(),
            interrupts.may_close(),
            self.home.hold(self.name) as lock,
            self._listening(lock.token),
            ExitStack() as stack,
        ):
            self.manifest = Manifest.read(self.folder)  # the lock's last owner may have amended it
            if self.asked:
                self._take_over(self.asked)
            self.cluster = self._find_cluster()
            stack.enter_context(planning_for(self.cluster))
            has_work = self.prepare()
            stored = fill(self.manifest.loggers or [], ("loggers",), self.secrets)
            loggers = [Component(**one) for one in stored]
            if has_work and self.cluster and is_started(self.folder):
                self.cluster.check(self.config)
            with crashes.logged(self.folder), shipping(self.folder, loggers), interrupts.deferred():
                if has_work and (self.asked or self.slurm):
                    self.amend(self.cluster.slurm.references.secrets if self.cluster else None)
                if has_work:
                    self.work()

    @contextmanager
    def _listening(self, token: str) -> Iterator[None]:
        """A thread takes `rltrack stop`. Other requests wait in `inbox` until the work looks."""
        self.inbox = Inbox(self.folder, token)
        done, was_stopped = threading.Event(), threading.Event()

        def stop() -> str:
            was_stopped.set()
            interrupt()
            return "It is stopping."

        def listen() -> None:
            while not done.wait(_SECONDS_BETWEEN_LOOKS):
                with suppress(OSError, RunFailedError):  # the work meets the same trouble
                    self.inbox.answer("stop", stop)

        with interrupts.stoppable() as interrupt:
            listener = threading.Thread(target=listen, daemon=True)
            listener.start()
            try:
                yield
            except KeyboardInterrupt as error:
                if was_stopped.is_set():
                    error.add_note("`rltrack stop` has asked for this.")
                raise
            finally:
                done.set()
                listener.join()

    def _take_over(self, asked: Draft[Any]) -> None:
        self.manifest = placed_like(self.manifest, asked.full_manifest)
        if not is_started(self.folder):  # its first start may have died before it stored them
            asked.store_inputs(self.folder)
        elif asked.all_secrets.items() - read_secrets(self.folder).items():  # as a new password
            write_secrets(self.folder, {**read_secrets(self.folder), **asked.all_secrets})

    def _find_cluster(self) -> Cluster | None:
        cluster = Cluster.stored(self.manifest, self.secrets, self.scheduler)
        if not self.slurm:
            return cluster
        if not (cluster and cluster.is_slurm):
            raise InputError("The keys under slurm need --scheduler slurm.")
        values = {"slurm": self.manifest.slurm | dict(self.slurm)}
        slurm = SlurmConfig.of(from_values(values, "", secrets=self.secrets))
        self.manifest = self.manifest.model_copy(update={"slurm": slurm.as_data()})
        return Cluster(cluster.scheduler, slurm)

    def warn_of_edited_code(
        self, writer: RunWriter, noun: str, configs: Sequence[Config], more: Sequence[str] = ()
    ) -> None:
        """Since the last call. `noun` is what the user calls its jobs, with a capital."""
        sources = checksums(*configs, more=more)
        earlier = writer.reader().summary.sources
        if changed := changed_files(earlier, sources):
            change = f"{', '.join(changed)} changed"
            writer.say(
                f"Warning: this resume is not exact: {change}. {noun} from before and "
                "after may not be comparable."
            )
            writer.tags({Tag.INEXACT_RESUME: change})
        # An edit to a controller counts only once it must play again, as after a new --space.
        recorded = checksums(more=controllers_of(configs))
        recorded |= {name: earlier[name] for name in recorded.keys() & earlier.keys()}
        writer.summarize(sources=recorded | sources)

    def open_pool(self) -> Pool:
        from rltrack.training.pool_sizing import local_pool  # which brings torch

        if self.cluster:
            return self.cluster.open_pool(self.config, self.workers, self.folder)
        return local_pool(self.config, self.workers, self.together)

    def amend(self, secrets: Secrets | None = None, **fields: Any) -> None:
        """Change fields of the manifest, and keep the new secrets that they refer to."""
        if secrets and secrets.keys() - self.secrets.keys():
            self.secrets = {**secrets, **self.secrets}
            write_secrets(self.folder, self.secrets)
        self.manifest = amended(self.manifest, **fields)
        self.manifest.write(self.folder)

    @cached_property
    def secrets(self) -> Secrets:
        return read_secrets(self.folder)

    @cached_property
    def tags(self) -> dict[str, str]:
        return tags_for(self.name)


def tags_for(name: str) -> dict[str, str]:
    """Of every record in the experiment of that name."""
    return {Tag.NAME: name, **provenance()}


@contextmanager
def resumable(name: str) -> Iterator[None]:
    """An interruption or a failure in the block gets a note on how to go on."""
    try:
        yield
    except (KeyboardInterrupt, RunFailedError) as error:
        error.add_note(f"Continue with: rltrack resume {quote(name)}")
        raise


@dataclass(kw_only=True)
class PoolExperiment(Experiment):
    """One whose jobs run on a pool of workers, under a parent record that this process writes."""

    job_noun: ClassVar[str]
    """What the user calls its jobs, as a sentence would begin."""
    _looked_at = 0.0

    @abstractmethod
    def open_writer(self) -> RunWriter:
        """Of the parent record. See `open_record`."""

    @abstractmethod
    def code(self) -> tuple[Sequence[Config], Sequence[str]]:
        """The `configs` and `more_code` of its draft."""

    @abstractmethod
    def run_jobs(self, pool: Pool, writer: RunWriter) -> None: ...

    def work(self) -> None:
        writer = self.open_writer()
        with self.final_status(writer), closing(self.open_pool()) as pool:
            self.warn_of_edited_code(writer, self.job_noun, *self.code())
            pool.take_requests = partial(self._take_requests, pool)
            self.run_jobs(pool, writer)
            if isinstance(self.config, CommandConfig):  # each job has read the script anew
                self.warn_of_edited_code(writer, self.job_noun, *self.code())

    def stop_part(self, pool: Pool, part: str) -> str:
        """For `rltrack stop NAME/PART`. Returns what to tell the user, or raises InputError."""
        raise InputError(f"{self.name!r} can only be stopped as a whole just now.")

    def steer(self, **changes: Any) -> str:
        """For a `resume` with changes while it runs. Returns and raises as `stop_part` does."""
        raise InputError(f"{self.name!r} cannot be changed just now. Wait for it, or stop it.")

    def _take_requests(self, pool: Pool) -> None:
        if time.monotonic() - self._looked_at > _SECONDS_BETWEEN_LOOKS:
            self.inbox.answer("stop-part", partial(self.stop_part, pool))
            self.inbox.answer("amend", self.steer)
            self._looked_at = time.monotonic()

    def open_record(self, **info: Any) -> RunWriter:
        """Create or reopen the parent record. `info` is as for `RunWriter.open`."""
        is_new = not is_started(self.folder)
        writer = RunWriter.open(self.folder, name=self.name, tags=self.tags, **info)
        if is_new:
            log_code(writer)
        return writer

    @contextmanager
    def final_status(self, writer: RunWriter) -> Iterator[None]:
        """However the block ends, leave the record and all under it with the true status."""
        try:
            with naming_a_full_disk():
                yield
        except KeyboardInterrupt:
            close_abandoned(writer.reader(), "KILLED", "Interrupted.")
            raise
        except Exception as error:
            for child in writer.reader().children():
                close_abandoned(child, "KILLED", f"Its {self.manifest.kind} has stopped.")
            is_explained = isinstance(error, InputError | RunFailedError)
            writer.finish("FAILED", str(error) if is_explained else traceback.format_exc())
            raise
        writer.finish("FINISHED")


def _check_room_for_demos(configs: Iterable[Config], files: Mapping[str, bytes]) -> None:
    """Raise TooLargeError unless a run fits with these `files`, whose size no plan could know."""
    from rltrack.training.memory import Load, check_memory, need_of_demos
    from rltrack.training.plan import Plan

    for name, config in by_file(configs).items():
        plan = Plan(config)
        needs = [*plan.needs, need_of_demos(plan, files[name])]
        check_memory(needs, plan.device, Load(len(config.seeds)))
