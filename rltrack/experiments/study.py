"""A study: its request, its folder and its amendments. The search itself is in tuning/."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from rltrack.config.command import Config, experiment_of, headline
from rltrack.config.python_objects import modules_named
from rltrack.config.schema import RunConfig
from rltrack.config.settings import Setting, from_values, merge
from rltrack.config.variables import could_stand_for, fill
from rltrack.config.yaml_io import dump_yaml
from rltrack.core.tags import Tag
from rltrack.demos.sources import changes_recording, controllers_of, files_for, stored_for
from rltrack.errors import InputError, explain
from rltrack.execution.cluster import Cluster, planning_for
from rltrack.execution.pool import Pool
from rltrack.execution.run_job import params_of
from rltrack.experiments.lifecycle import Draft, PoolExperiment, Request, given_name
from rltrack.storage.home import Home, quote
from rltrack.storage.manifest import Manifest
from rltrack.storage.record import RunRecord
from rltrack.tracking.writer import RunWriter, amend_totals
from rltrack.tuning.amendments import Changes, amend
from rltrack.tuning.context import StudyContext
from rltrack.tuning.definition import ENCODER_CHOOSERS, Definition
from rltrack.tuning.outputs import log_outputs
from rltrack.tuning.ranges import check_trainable
from rltrack.tuning.resolve import check_search_loads, define_study
from rltrack.tuning.resources import choose_together, choose_workers, state_cost
from rltrack.tuning.sampling import ImputedStudy
from rltrack.tuning.search import Search
from rltrack.tuning.storage import anchor_storage, check_storage, check_stored_study, open_study
from rltrack.tuning.winner import choose_winner, lacks_its_score

_KEYS_THAT_NAME_CODE = ("buffer.name", "noise.name", "env.wrappers", *ENCODER_CHOOSERS)


@dataclass(frozen=True, kw_only=True)
class StudyRequest(Request[Definition]):
    more_tries: Sequence[str] = ()
    more_constraints: Sequence[str] = ()

    @contextmanager
    def check(self, home: Home) -> Iterator[Draft[Definition]]:
        settings = _adding(self.with_loggers(self.settings()), "tries", self.more_tries, "--try")
        settings = _adding(settings, "constraints", self.more_constraints, "--constraint")
        cluster = Cluster.of(settings, "tune", "scheduler")
        with planning_for(cluster):
            definition = define_study([*(cluster.defaults if cluster else []), *settings], home)
        name = given_name(settings)
        configs, more_code = _code_of(definition)
        yield Draft(
            experiment=StudyExperiment,
            checked=definition,
            name=name,
            stem=f"tune {headline(definition.base).replace(' on ', ' ')}",
            manifest=Manifest(kind="study", definition=definition.as_stored()),
            secrets=definition.secrets,
            configs=configs,
            more_code=more_code,
            demos=files_for(configs, home.path),
            cluster=cluster,
            check_storage=lambda: check_storage(home, definition.tune.storage, name),
        )


def _adding(settings: list[Setting], key: str, more: Sequence[str], flag: str) -> list[Setting]:
    """With more items in a list under `tune`."""
    if not more:
        return settings
    given = merge(one for one in settings if one.path[:2] == ("tune", key))
    earlier = given.get("tune", {}).get(key) or []
    earlier = earlier if isinstance(earlier, list) else [earlier]
    return settings + from_values({f"tune.{key}": [*earlier, *more]}, flag)


class StoredStudy(PoolExperiment):
    """What is common to all that trains configs from a study's definition."""

    job_noun = "Trials"

    def load_definition(self, *unused: str) -> None:
        """`unused` are keys under `tune` whose variables need not be set."""
        unused += ("scheduler",) if self.scheduler else ()
        self.definition = Definition.from_stored(self.manifest.definition, self.secrets, unused)
        self.scheduler = fill(self.scheduler, ("tune", "scheduler"), {})

    def size_pool(self) -> None:
        first, *_ = self.definition.on_each_env(self.config)
        demos = stored_for(first, self.folder) if isinstance(first, RunConfig) else None
        self.workers = choose_workers(self.definition, self.workers, self.scheduler, demos)
        self.together = choose_together(self.definition, self.workers, self.scheduler, demos)

    @property
    def config(self) -> Config:
        return self.definition.base

    def code(self) -> tuple[Sequence[Config], Sequence[str]]:
        return _code_of(self.definition)


@dataclass(kw_only=True)
class StudyExperiment(StoredStudy):
    """One that has ended is left alone, unless it is amended."""

    trials: int | None = None
    budget: int | None = None
    space: Mapping[str, Any] | Sequence[str] = ()
    tries: Mapping[str, Any] | Sequence[Any] = ()
    storage: str | None = None

    other_options = (
        "A study's trials cannot be extended. Add trials with --budget, or train its winner for "
        "longer with `rltrack train --from-study NAME --steps N`."
    )

    def prepare(self) -> bool:
        self.load_definition(*(["storage"] if self.storage else []))
        self.storage = _storage_of(self.name, self.definition.tune.storage, self.storage)
        self.changes = Changes(
            trials=self.trials, budget=self.budget, space=self.space, tries=self.tries
        )
        record = RunRecord.find(self.folder)
        if not self.changes and record and record.is_finished and not lacks_its_score(record):
            return False
        check_search_loads(self.definition)
        if self.changes:
            self.definition = amend(self.definition, self.changes, self.name, self.home)
        self.size_pool()
        if record:
            check_stored_study(self.home, self.storage, record)
            check_trainable(self.definition.base)
        return True

    def open_writer(self) -> RunWriter:
        definition = self.definition
        params = params_of(definition.as_params())
        writer = self.open_record(
            kind="study",
            experiment=experiment_of(definition.base),
            description=f"Tunes {headline(definition.base)} over {', '.join(definition.space)}.",
            params={key: value for key, value in params.items() if key not in definition.space},
        )
        self._record_definition(writer, self.changes)
        return writer

    def run_jobs(self, pool: Pool, writer: RunWriter) -> None:
        with open_study(self.home, self.storage, writer.reader(), self.definition) as optuna_study:
            writer.say(state_cost(self.definition))
            if pool.together > 1:
                writer.say(f"Each worker trains up to {pool.together} trials together.")
            while True:
                study = StudyContext(self.name, self.definition, writer, pool, self.tags)
                search = Search(study, optuna_study)
                self._study, self._search = study, search
                search.run()
                rows = list(search.rows.values())
                winner = choose_winner(study, rows, is_out_of_time=search.is_out_of_time)
                if winner and not study.must_search_again:
                    break
            optuna_study.set_user_attr("rltrack.winner", winner.summary if winner.folder else None)
            log_outputs(study, ImputedStudy(optuna_study, self.definition), rows, winner)

    def stop_part(self, pool: Pool, part: str) -> str:
        self._search.stop_trial(part)
        return "It is stopping."

    def steer(self, **given: Any) -> str:
        changes, old, search = Changes(**given), self.definition, self._search
        if old.is_exclusive and (changes.space or changes.tries):
            raise InputError(
                "Checking that needs the env, which allows one instance. Stop the study first, "
                f"with: rltrack stop {quote(self.name)}"
            )
        try:
            new = amend(old, changes, self.name, self.home, has_searched=search.has_ended)
        except Exception as error:  # a mistake in another terminal must not end the study
            raise InputError(explain(error)) from error
        self.definition = new
        self._record_definition(self._study.writer, changes)
        if search.has_ended:
            self._study.must_search_again = True
        else:
            search.amend(new, renews_time=changes.has_total)
        made = [
            f"try {one.after}" if one.key == "try" else f"{one.key} {one.after or 'unlimited'}"
            for one in new.amendments[len(old.amendments) :]
        ]
        text = f"{self.name} goes on with: {'; '.join(made) or 'no change'}."
        self._study.writer.say(text)
        return text

    def _record_definition(self, writer: RunWriter, changes: Changes) -> None:
        definition = self.definition
        if changes:  # once the record is open, so that no kill leaves it amended and finished
            self._store_amendments()
            amend_totals(self.folder, params_of(definition.as_params()))
        totals = {Tag.TOTAL_TRIALS: definition.tune.trials, Tag.BUDGET: definition.tune.budget}
        writer.tags({name: str(total or "none") for name, total in totals.items()})
        writer.summarize(
            amendments=[one.model_dump() for one in definition.amendments],
            is_ablating=False,
        )
        writer.artifact("config.yaml", dump_yaml(definition.as_data()))
        if changes.has_total:
            writer.summarize(search_seconds=0)  # asking for more renews the time budget

    def _store_amendments(self) -> None:
        """Only what can be amended is written, so that the rest stays as it was stored."""
        old, new = self.manifest.definition, self.definition.as_stored()
        tune = {key: new.tune[key] for key in ("trials", "budget", "space", "tries")}
        base = {key: new.base[key] for key in new.base.keys() & {"init_keeps"}}  # a script has none
        amended = {"base": old.base | base, "tune": old.tune | tune, "amendments": new.amendments}
        self.amend(self.definition.secrets, definition=old.model_copy(update=amended))


def _storage_of(name: str, stored: str | None, given: str | None) -> str | None:
    """What is `given` may bring another password, but not another database."""
    if not given:
        return stored and anchor_storage(stored)
    given = fill(given, ("tune", "storage"), {})
    url = anchor_storage(given)
    if not (stored and (could_stand_for(stored, url) or could_stand_for(stored, given))):
        raise InputError(f"{name!r} is stored in {stored or 'the home folder'}, not there.")
    return url


def _code_of(definition: Definition) -> tuple[list[Config], list[str]]:
    """Configs that name each env and component a trial can have; and the search's own modules."""
    configs = definition.on_each_env(definition.base)
    for key, values in definition.space.items():
        for value in values.examples() if key in _KEYS_THAT_NAME_CODE else ():
            with suppress(InputError):  # its trials will fail, and say why
                configs.append(definition.config_for({key: value}))
    modules = list(modules_named(definition.tune.as_params(), ("tune",)))
    if any(map(changes_recording, definition.space)):  # each trial then plays the controller
        modules += controllers_of(configs)
    return configs, modules
