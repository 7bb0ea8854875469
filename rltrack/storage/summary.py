"""A run's results, as its record keeps them, so that they can be read without its journal."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema

from rltrack.log_formats.returns import Kind

# mypy checks the keys of the dicts below. Reading a record does not: an old one may have fewer or
# others, and they are passed on as they are.
_AS_STORED = GetPydanticSchema(lambda _, schema_of: schema_of(dict[str, Any]))


class CutMark(TypedDict, total=False):
    is_cut: bool
    """Only there if the score beside it comes from an episode that was cut."""


class Measured(TypedDict, total=False):
    """A config against its study's constraints. It is empty if there are none."""

    feasible: bool | None
    violation: float
    """The sum of how far each metric is beyond its bound, as a share of that bound."""
    metrics: dict[str, float]


class ConstraintResult(TypedDict):
    constraint: str
    confirm_value: float
    """The metric on the seeds that chose the config."""
    holds: bool | None
    """For the mean over the test's seeds, or None without a test."""
    test_value: float | None
    test_interval: Sequence[float] | None
    test_scores: list[float]
    preset_value: float | None


class TestSetScore(TypedDict):
    """One of the winner's metrics on the variant of `eval.test_env_kwargs`."""

    metric: str
    env: str
    value: float
    interval: Sequence[float] | None
    n_seeds: int
    preset_value: float | None


class EnvScore(CutMark):
    """The winner's test on one of several envs, in that env's own units."""

    env: str
    test_value: float
    test_interval: Sequence[float] | None
    preset_value: float | None
    scale: Sequence[float]
    preset_is_cut: NotRequired[bool]


class WinnerSummary(CutMark, total=False):
    """`preset` is the untuned config. What was not measured is None."""

    number: int | None
    """Its trial's, or None for the untuned config."""
    params: dict[str, Any]
    search_value: float | None
    confirm_value: float | None
    test_value: float | None
    test_interval: Sequence[float] | None
    preset_value: float | None
    difference: float | None
    difference_interval: Sequence[float] | None
    unconfirmed_trials: list[int]
    """Beside the nearest: those that were feasible in the search, but beyond the budget."""
    test_seeds: list[int]
    test_scores: Sequence[float | None]
    preset_scores: Sequence[float | None]
    at_edge: dict[str, str]
    envs: list[EnvScore]
    preset_is_cut: bool
    constraints: list[ConstraintResult]
    test_set: list[TestSetScore]


class Finalist(CutMark, Measured):
    number: int | None
    seeds: list[int]
    score: float


class Leader(Finalist):
    failure_rate: float


class RaceSummary(TypedDict, total=False):
    budget: int | None
    runs: float
    leaders: list[Leader]


class StudyProgress(TypedDict, total=False):
    """In whole runs of one seed on one env, as a budget is."""

    stage: str
    """`search`, `confirm` or `test`."""
    search_runs: float
    test_runs: int
    spent: list[tuple[float, float]]
    """The time and the total after each of the latest runs since it was last started."""
    deadline: float | None
    """When `tune.timeout` ends the search."""
    leaders: list[Leader]
    """Once a race gives more seeds."""


class Effect(CutMark, Measured):
    """Of one tuned value. `value` is the winner's score with that one reverted."""

    key: str
    tuned: Any
    untuned: Any
    value: float | None
    effect: float | None
    interval: Sequence[float] | None
    failure: str | None


class AblationSummary(CutMark, Measured):
    number: int | None
    seeds: list[int]
    value: float
    effects: list[Effect]


class Summary(BaseModel):
    """Written by `RunWriter.summarize`. Each field has a default, for runs that do not store it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    # A seed's training
    steps: int = 0
    episodes: int | None = None
    updates: int | None = None
    seconds: float | None = None
    own_seconds: float | None = None
    """Its share of them, where several seeds have trained together."""
    threshold: float | None = None
    """The return at which the env counts as solved."""
    solved: dict[str, int] | None = None
    """The `episode` and the `step` at which it was first solved."""
    stop_reason: str | None = None
    """Why a rule or a callback ended training early."""
    health: dict[str, str] = Field(default_factory=dict)
    """The warning of each health check that failed."""
    rolling_return: float | None = None
    """The mean of the last training episodes. Only tracked and imported runs store it."""
    returns_tag: str | None = None
    """The series of another tool's log that its curve and its `final_return` come from."""
    returns_kind: Kind | None = None

    # A seed's evaluations and final test
    evaluations: list[tuple[int, float]] = Field(default_factory=list)
    """The step and the mean return of each."""
    best_evaluation: float | None = None
    final_return: float | None = None
    best_return: float | None = None
    success_rate: float | None = None
    cut_episodes: int | None = None
    """Test episodes of the final policy that rltrack ended before the env did."""
    best_cut_episodes: int | None = None
    test_set: dict[str, float] = Field(default_factory=dict)
    """The same test on the variant of `eval.test_env_kwargs`: `final_return` and so on."""

    # A job: a run, a trial or a sweep's cell
    engine: str | None = None
    device: str | None = None
    is_baseline: bool = False
    default_kwargs: list[str] = Field(default_factory=list)
    """The names in `env.kwargs` whose values are the env's defaults."""
    pruned: bool = False
    ended_at: int | None = None
    """The steps that it was given, once it has ended without an interruption or an error."""
    model_uuid: str | None = None

    # A trial
    state: str | None = None
    objective: float | None = None
    rank: int | None = None

    # A study. The mappings are those that `rltrack show --json` prints.
    winner: Annotated[WinnerSummary, _AS_STORED] = Field(default_factory=lambda: WinnerSummary())
    """Empty until the study has finished."""
    nearest: Annotated[WinnerSummary, _AS_STORED] | None = None
    """If no config is feasible, the study has no winner, and this one came nearest."""
    representative: str = ""
    """The folder of the child whose seeds stand for the winner."""
    first_in_rank: str | None = None
    """The folder of the winning trial."""
    score_name: str = "objective"
    preset_interval: list[float] | None = None
    race: Annotated[RaceSummary, _AS_STORED] = Field(default_factory=lambda: RaceSummary())
    finalists: list[Annotated[Finalist, _AS_STORED]] = Field(default_factory=list)
    pareto: list[int] = Field(default_factory=list)
    importances: dict[str, dict[str, Any]] = Field(default_factory=dict)
    amendments: list[dict[str, Any]] = Field(default_factory=list)
    ablation: Annotated[AblationSummary, _AS_STORED] | None = None
    is_ablating: bool = False
    """Only 0.2.0 set this. A killed ablation left its study open, with all else as it was."""
    search_seconds: float = 0
    progress: Annotated[StudyProgress, _AS_STORED] = Field(default_factory=lambda: StudyProgress())
    sources: dict[str, str] = Field(default_factory=dict)
    """The hash of each of the user's source files."""

    # Repairs
    journal_cut: bool = False
    """Whether the journal once lost its end."""
    counted_without: dict[str, Any] | None = None
    """The deleted `parts` that the logged figures leave out, and the `attempt` that they are of."""

    @property
    def has_mean_returns(self) -> bool:
        """Whether it logged only means of episodes, which must not be smoothed again."""
        return self.returns_kind in ("means", "evaluations")

    @property
    def is_scored_by_training(self) -> bool:
        """Whether its `final_return` comes from training episodes, and not from a test."""
        return self.returns_kind in ("episodes", "means")

    @property
    def lack_of_winner(self) -> str:
        """To follow the name of a study that has none."""
        if self.nearest and "unconfirmed_trials" in self.nearest:
            return "has no winner: its budget ran out before a config was confirmed as feasible."
        return "has no winner" + (": no config met its constraints." if self.nearest else " yet.")

    @property
    def current_ablation(self) -> AblationSummary | None:
        """None if the study has since been extended and has another winner."""
        is_current = self.ablation and self.ablation["number"] == self.winner.get("number", -1)
        return self.ablation if is_current else None
