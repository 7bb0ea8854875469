"""`rltrack eval`: playing a checkpoint's episodes, to score, trace, plot and film them."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from statistics import fmean, pstdev
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from rltrack.analysis.lookup import find_run, top_of
from rltrack.analysis.sources import threshold_of
from rltrack.config.env_names import short_name
from rltrack.config.python_objects import Objects, recall
from rltrack.config.schema import MOST_EPISODES, MOST_FILMED, RunConfig, check_count
from rltrack.config.settings import Setting, dotted, from_assignment, from_values
from rltrack.config.source_files import changed_files, checksums
from rltrack.config.variables import read_secrets
from rltrack.config.yaml_io import read_yaml
from rltrack.core.episode import CUT, SUCCESS
from rltrack.core.registry import using_plugin_names
from rltrack.envs.adapters.base import mean_metrics
from rltrack.envs.carryover import isolated_adapter
from rltrack.envs.rendering import RENDERER
from rltrack.envs.watchdog import watched
from rltrack.errors import CannotRenderError, InputError, RunFailedError
from rltrack.log_formats.monitor import read_monitor
from rltrack.media.curves import metric_curve
from rltrack.media.figures import Panel, check_figure_path, draw_panels, png_of, save_figure
from rltrack.media.files import Media, check_output_path, drafting, write_text
from rltrack.media.trace_figure import draw_trace
from rltrack.media.video import check_video_path
from rltrack.policies.checkpoints import Checkpoint, Which, every_seed, find_checkpoint
from rltrack.policies.env_variants import VARIANTS, Variant, record_variant
from rltrack.policies.playing import Played, count_cut, film, film_exactly, info_metrics, play
from rltrack.policies.policy import Policy
from rltrack.policies.stored_code import code_of, is_on_stored_code, working_folder_of
from rltrack.policies.traces import trace_frame
from rltrack.policies.trust import check_checkpoint
from rltrack.seeding import Purpose, episode_seeds
from rltrack.stats import mean_interval
from rltrack.storage.home import Home
from rltrack.storage.record import EPISODES
from rltrack.text import cell, count, csv_text, marked, param

_TRACED_UNASKED = 100
_OF_EACH_EPISODE = ("returns", "lengths", "episode_seeds", "episode_metrics")


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `evaluate` returns. A notebook shows its plot and its video inline.

    Attributes:
        mean: The mean return.
        episodes: A data frame with each episode's `return`, `length`, `seed` and `info` metrics.
        trace: A data frame with a row for each step, of all episodes or of the `worst`.
        data: What `rltrack eval --json` prints.

    Example:
        rltrack.evaluate("first", "final").figure().savefig("returns.png")
    """

    data: dict[str, Any]
    _steps: pd.DataFrame | None
    _has_all_steps: bool

    @property
    def mean(self) -> float:
        return self.data["mean"]

    @property
    def episodes(self) -> pd.DataFrame:
        columns = {"return": "returns", "length": "lengths", "seed": "episode_seeds"}
        own = pd.DataFrame({column: self.data[key] for column, key in columns.items()})
        return own.join(pd.DataFrame(self.data["episode_metrics"]).add_prefix("info."))

    @property
    def trace(self) -> pd.DataFrame:
        if self._steps is None:
            raise InputError("With trace=False, no steps are kept.")
        if not self._has_all_steps:
            raise InputError(f"To trace over {_TRACED_UNASKED} episodes, pass trace=True.")
        return self._steps

    def figure(self) -> Figure:
        """Return a Matplotlib figure of the returns, and of reward, actions and `info` by step."""
        returns = pd.Series(self.data["returns"])
        curves = [
            metric_curve("Each episode", [returns]),
            metric_curve("Mean so far", [returns], window=len(returns), band="none"),
        ]
        title = f"{self.data['name']}: {self.data['checkpoint']} checkpoint"
        title += " on the test set" if self.data["test_set"] else ""
        if self.data[CUT]:
            title += f", {count(self.data[CUT], 'episode')} cut"
        panel = Panel("Returns", curves, "Episode", threshold=self.data["threshold"])
        if self._steps is None:
            return draw_panels([replace(panel, title=title)])
        return draw_trace(title, self._steps, panel)

    def __repr__(self) -> str:
        data = self.data
        interval = " to ".join(map(cell, data["interval"] or ()))
        rate = data["metrics"].get(SUCCESS)
        success = "" if rate is None else f", success rate {rate:.0%}"
        cut = f"; {count(data[CUT], 'episode')} cut before the end" if data[CUT] else ""
        changes = [f"{k}={param(v)}" for k, v in dotted(data.get("env_kwargs", {})).items()]
        subject = f"{data['name']} with {', '.join(changes)}" if changes else data["name"]
        subject += " on the test set" if data["test_set"] else ""
        if data["seed"] is None:
            whose = f"{count(len(data['seeds']), 'seed')}, {data['checkpoint']} checkpoints"
        else:
            whose = f"seed {data['seed']}, {data['checkpoint']} checkpoint (step {data['step']:,})"
        return (
            f"{subject}, {whose}: mean return {marked(self.mean, data[CUT])} over "
            f"{count(data['episodes'], 'episode')}{interval and f' (95% interval {interval})'}"
            f"{success}{cut}"
        )

    def _repr_html_(self) -> str:
        shown = [Media("Returns", "image/png", png_of(self.figure()))]
        if self.data["video"]:
            shown.append(Media.read("The episodes", Path(self.data["video"])))
        return f"<p>{escape(repr(self))}</p>{''.join(media.__html__() for media in shown)}"


_warn = logging.getLogger("rltrack").warning


def evaluate(
    name: str,
    checkpoint: Which | None = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    video: str | Path | None = None,
    plot: str | Path | None = None,
    trace: str | Path | bool | None = None,
    worst: int | None = None,
    test_set: bool = False,
    env_kwargs: Mapping[str, Any] | Sequence[str] = (),
    stored_code: bool = False,
    trust: bool = False,
    objects: Objects | None = None,
    home: str | Path | None = None,
) -> Evaluation:
    """Play a trained policy on the run's test episodes, and return an `Evaluation`.

    Args:
        name: The name of a run or a study, or an MLflow run id.
        checkpoint: "best" or "final". The default is "best", but "final" under constraints.
        episodes: How many to play. The default is the number in the run's own test.
        seed: The seed whose policy to play. The default is the one that evaluated best.
        video: A file to record the episodes in.
        plot: A file to plot their returns in, and their rewards, actions and `info` over time.
        trace: A CSV file to write every step to. True keeps them all without writing a file, and
            False keeps none but for `plot` and `worst`. By default those of 100 episodes are kept.
        worst: Trace, film and plot only so many episodes: those with the lowest returns.
        test_set: Play the variant of `eval.test_env_kwargs`.
        env_kwargs: Changed env arguments, such as `{"g": 2}`. Every seed then plays that variant,
            and the result is stored with the run.
        stored_code: Use the source files that were stored with the run, instead of today's.
        trust: Allow the code that a config from an archive, a server or a loose file names.
        objects: The Python objects that the run was given, if this process cannot find them.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        print(rltrack.evaluate("first", episodes=20).mean)
    """
    if video:
        check_video_path(Path(video))
    if plot:
        check_figure_path(Path(plot))
    trace_file = None if isinstance(trace, bool) or not trace else Path(trace)
    if trace_file:
        check_output_path(trace_file, "trace", [".csv"])
    for key, number in {"episodes": episodes, "worst": worst}.items():
        if number is not None and number < 1:
            raise InputError(f"{key} must be at least 1, not {number}.")
    traces_all = bool(trace or worst)
    traces_none = trace is False and not (plot or worst)
    check_count("episodes", episodes or 0, MOST_FILMED if video or traces_all else MOST_EPISODES)
    if test_set and env_kwargs:
        raise InputError("Choose either the test set or a variant of your own.")
    place, variant = Home(home), Variant.of(_settings(env_kwargs)) if env_kwargs else None
    found = find_checkpoint(name, place, checkpoint, seed)
    if variant and worst and video and seed is None and _has_several_seeds(name, place):
        raise InputError("A video shows one seed. To film a variant's worst episodes, name a seed.")
    video_file = Path(video).absolute() if video else None
    scorer = _Scorer(
        name=name,
        which=found.which,
        episodes=episodes,
        n_traced=MOST_EPISODES if traces_all else 0 if traces_none else _TRACED_UNASKED,
        video=None if worst else video_file,
        objects=objects,
        variant=variant,
        is_test_set=test_set,
        is_trusted=trust or stored_code,
    )
    with (
        code_of(found.run, place, stored=stored_code or is_on_stored_code(found.run)),
        working_folder_of(top_of(found.run).info.folder),
    ):
        data = scorer.score_seeds(found, seed, place) if variant else scorer.score(found)
        returns = data["returns"]
        kept = sorted(range(len(returns)), key=returns.__getitem__)[:worst]
        if worst and video_file and scorer.film_chosen(kept, video_file):
            data["video"] = video
    files = {"video": data["video"] and video, "plot": plot, "trace": trace_file}
    data |= {key: str(path) if path else None for key, path in files.items()}
    data["worst"] = kept if worst else None
    steps = None if traces_none else scorer.steps_of(kept)
    evaluation = Evaluation(data, steps, scorer.has_traced_all)
    if trace_file:
        write_text(trace_file, csv_text(evaluation.trace))
    if plot:
        save_figure(evaluation.figure(), Path(plot))
    return evaluation


def _has_several_seeds(name: str, home: Home) -> bool:
    run = find_run(name, home)
    return bool(run and run.seeds()[1:])


def _settings(given: Mapping[str, Any] | Sequence[str]) -> list[Setting]:
    """From the arguments, or from what --set was given."""
    if isinstance(given, Mapping):
        return from_values({"env.kwargs": given}, "env_kwargs")
    texts = [given] if isinstance(given, str) else given
    return [setting for text in texts for setting in from_assignment(text, "--set")]


@dataclass(kw_only=True)
class _Scorer:
    name: str
    which: Which
    episodes: int | None
    n_traced: int
    video: Path | None
    objects: Objects | None
    variant: Variant | None
    is_test_set: bool
    is_trusted: bool
    has_warned: bool = False
    can_film: bool = True
    played: dict[int, list[Played]] = field(default_factory=dict)
    """By the run's seed. Episodes are numbered through them all, as in `returns`."""

    @property
    def has_traced_all(self) -> bool:
        return all(len(episodes) <= self.n_traced for episodes in self.played.values())

    def steps_of(self, numbers: Sequence[int]) -> pd.DataFrame:
        episodes = [(seed, one) for seed, own in self.played.items() for one in own]
        steps = trace_frame({number: episodes[number][1].trace for number in sorted(numbers)})
        if len(self.played) > 1:
            seeds = steps["episode"].map(lambda number: episodes[number][0])
            steps.insert(steps.columns.get_loc("truncated") + 1, "seed", seeds)
        return steps

    def film_chosen(self, numbers: Sequence[int], path: Path) -> bool:
        [(seed, episodes)] = self.played.items()
        try:
            film_exactly(self._config, episodes, numbers, path, seed)
        except (RunFailedError, CannotRenderError) as error:
            _warn("Warning: the video could not be made. %s", error)
            return False
        return True

    def score_seeds(self, leader: Checkpoint, seed: int | None, home: Home) -> dict[str, Any]:
        """`video` gets the leader's episodes."""
        run = find_run(self.name, home)
        assert run
        assert self.variant
        chosen = every_seed(run, self.which) if seed is None else [leader]
        with TemporaryDirectory() as scratch, RENDERER.kept_open():
            each = [self.score(one, Path(scratch)) for one in chosen]
            data = _over_seeds(each) | {"variant": self.variant.name, "seeds": each, "video": None}
            data["metric"] = f"{VARIANTS}/{self.variant.name}/{self.which}_return"
            data["env_kwargs"] = self.variant.shown
            filmed = next((one["video"] for one in each if one["seed"] == leader.seed), None)
            if self.video and filmed:
                with drafting(self.video) as draft:
                    shutil.copyfile(filmed, draft)
                data["video"] = str(self.video)
            data["is_recorded"] = record_variant(run, [one.run for one in chosen], data, home)
        for one in () if data["is_recorded"] else each:
            one["video"] = None
        return data

    def score(self, found: Checkpoint, scratch: Path | None = None) -> dict[str, Any]:
        """With `scratch`, the video goes there, and is made even if none was asked for."""
        policy, config, changed = self._load(found)
        count = int(self.episodes or config.eval.test_episodes)
        seeds, longest = episode_seeds(found.seed, Purpose.TEST, count), _longest_episode(found)
        with watched(config.env, _warn):
            played = play(
                policy, config, seeds, run_seed=found.seed, longest=longest, n_traced=self.n_traced
            )
        self.played[found.seed], self._config = played, config
        video, shown = self.video, played if self.video else played[: config.video.episodes]
        if scratch:
            suffix = video.suffix if video else f".{config.video.format}"
            video = scratch / f"{found.seed}{suffix}"
        is_filmed = video and shown and self._film(policy, config, shown, video, found.seed)
        returns = [episode.score for episode in played]
        return {
            "name": self.name,
            "env": short_name(config.env.id),
            "seed": found.seed,
            "checkpoint": self.which,
            "test_set": self.is_test_set,
            "step": policy.snapshot["step"],
            "episodes": len(played),
            CUT: count_cut(played),
            "mean": fmean(returns),
            "std": pstdev(returns),
            "interval": mean_interval(returns),
            "threshold": threshold_of(found.run),
            "returns": returns,
            "lengths": [episode.ticks for episode in played],
            "episode_seeds": [episode.seed for episode in played],
            "episode_metrics": [dict(episode.metrics) for episode in played],
            "metrics": info_metrics(played),
            "video": str(video) if is_filmed else None,
            "changed_files": changed,
        }

    def _load(self, found: Checkpoint) -> tuple[Policy, RunConfig, list[str]]:
        """With the files that have changed since it was trained."""
        if not self.is_trusted:
            check_checkpoint(found.run, found.path, with_env=True)
        if not (config_path := found.run.file("config.yaml")):
            raise InputError(
                f"{self.name!r} has lost its config.yaml, which says how to make its env."
            )
        stored = read_yaml(config_path).data
        for key, value in self.variant.kwargs.items() if self.variant else ():
            if not isinstance(value, dict):  # the old value may be a secret that is not at hand
                stored.get("env", {}).get("kwargs", {}).pop(key, None)
        if not self.is_test_set:  # and neither need what that names
            stored.get("eval", {}).pop("test_env_kwargs", None)
        needed = [stored.get(key) for key in ("agent", "env", "eval")]
        recall(needed, self.objects, found.run.info.tags)
        policy = Policy.load(found.path)
        with using_plugin_names(policy.snapshot.get("plugins")):
            config = RunConfig.from_stored(
                stored,
                read_secrets(config_path),
                found.run.info.params,
                unused=("buffer", "noise", "loggers", "callbacks"),
            )
            changed = changed_files(policy.snapshot.get("sources", {}), checksums(config))
        if self.variant:
            config = config.evaluated_with(self.variant.kwargs)
        if self.is_test_set:
            if not config.eval.test_env_kwargs:
                raise InputError(
                    f"{self.name!r} has no eval.test_env_kwargs. Name the data with "
                    "--set env.kwargs.KEY=VALUE."
                )
            config = config.evaluated_with(config.eval.test_env_kwargs)
        _check_spaces(policy, config)
        if changed and not self.has_warned:
            self.has_warned = True
            _warn(
                "Warning: %s changed since this policy was trained, so its score may not be "
                "comparable with the run's.",
                ", ".join(changed),
            )
        return policy, config, changed

    def _film(
        self, policy: Policy, config: RunConfig, episodes: Sequence[Played], path: Path, seed: int
    ) -> bool:
        try:
            if self.can_film:
                film(policy, config, episodes, path, seed)
        except (RunFailedError, InputError) as error:
            if self.video and isinstance(error, InputError):
                raise
            _warn("Warning: the video could not be made. %s", error)
            self.can_film = False
        return self.can_film


def _over_seeds(each: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The interval is over the seeds' means, since a seed's episodes are not independent runs."""
    if len(each) == 1:
        return dict(each[0])
    returns = [score for one in each for score in one["returns"]]
    return each[0] | {
        "seed": None,
        "step": max(one["step"] for one in each),
        "episodes": len(returns),
        CUT: sum(one[CUT] for one in each),
        "mean": fmean(returns),
        "std": pstdev(returns),
        "interval": mean_interval([one["mean"] for one in each]),
        **{key: [item for one in each for item in one[key]] for key in _OF_EACH_EPISODE},
        "metrics": mean_metrics(one["metrics"] for one in each),
    }


def _longest_episode(found: Checkpoint) -> int:
    """Of those that ended in training."""
    with suppress(InputError):  # a policy can be scored without them
        if path := found.run.file(EPISODES):
            return int(max(read_monitor(path).episodes["l"], default=0))
    return 0


def _check_spaces(policy: Policy, config: RunConfig) -> None:
    task = policy.agent.task
    with watched(config.env, _warn), isolated_adapter(config.eval_env, seed=0) as adapter:
        actions = adapter.actions
        size = actions.mask_size if task.action_branches else actions.size
        now = (adapter.observations.shape, actions.kind, size)
    if now != (then := (task.obs_shape, task.action_kind, task.action_size)):
        raise InputError(
            f"The env has changed since training: its observations' shape, kind of action and "
            f"number of actions were {then}, and are {now}."
        )
