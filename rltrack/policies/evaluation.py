"""`rltrack eval`: playing a checkpoint's episodes, to score, plot and film them."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
from rltrack.config.schema import MOST_EPISODES, MOST_FILMED, RunConfig, check_count, overlaid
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
from rltrack.errors import InputError, RunFailedError
from rltrack.log_formats.monitor import read_monitor
from rltrack.media.curves import metric_curve
from rltrack.media.figures import Panel, check_figure_path, draw_panels, png_of, save_figure
from rltrack.media.files import Media, drafting
from rltrack.media.video import check_video_path
from rltrack.policies.checkpoints import Checkpoint, Which, every_seed, find_checkpoint
from rltrack.policies.env_variants import VARIANTS, Variant, record_variant
from rltrack.policies.playing import Played, count_cut, film, info_metrics, play
from rltrack.policies.policy import Policy
from rltrack.policies.stored_code import code_of, is_on_stored_code, working_folder_of
from rltrack.policies.trust import check_checkpoint
from rltrack.seeding import Purpose, episode_seeds
from rltrack.stats import mean_interval
from rltrack.storage.home import Home
from rltrack.storage.record import EPISODES
from rltrack.text import cell, count, marked, param


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `evaluate` returns. A notebook shows its plot and its video inline.

    Attributes:
        mean: The mean return.
        episodes: A data frame with the `return` and `length` of each episode.
        data: What `rltrack eval --json` prints.

    Example:
        rltrack.evaluate("first", "final").figure().savefig("returns.png")
    """

    data: dict[str, Any]

    @property
    def mean(self) -> float:
        return self.data["mean"]

    @property
    def episodes(self) -> pd.DataFrame:
        return pd.DataFrame({"return": self.data["returns"], "length": self.data["lengths"]})

    def figure(self) -> Figure:
        """Return a Matplotlib figure of each episode's return, and of the running mean."""
        returns = pd.Series(self.data["returns"], range(1, self.data["episodes"] + 1))
        curves = [
            metric_curve("Each episode", [returns]),
            metric_curve("Mean so far", [returns], window=len(returns), band="none"),
        ]
        title = f"{self.data['name']}: {self.data['checkpoint']} checkpoint"
        if self.data[CUT]:
            title += f", {count(self.data[CUT], 'episode')} cut"
        return draw_panels([Panel(title, curves, "Episode", threshold=self.data["threshold"])])

    def __repr__(self) -> str:
        data = self.data
        interval = " to ".join(map(cell, data["interval"] or ()))
        rate = data["metrics"].get(SUCCESS)
        success = "" if rate is None else f", success rate {rate:.0%}"
        cut = f"; {count(data[CUT], 'episode')} cut before the end" if data[CUT] else ""
        changes = [f"{k}={param(v)}" for k, v in dotted(data.get("env_kwargs", {})).items()]
        subject = f"{data['name']} with {', '.join(changes)}" if changes else data["name"]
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
    checkpoint: Which = "best",
    *,
    episodes: int | None = None,
    seed: int | None = None,
    video: str | Path | None = None,
    plot: str | Path | None = None,
    env_kwargs: Mapping[str, Any] | Sequence[str] = (),
    stored_code: bool = False,
    trust: bool = False,
    objects: Objects | None = None,
    home: str | Path | None = None,
) -> Evaluation:
    """Play a trained policy on the run's test episodes, and return an `Evaluation`.

    Args:
        name: The name of a run or a study, or an MLflow run id.
        checkpoint: "best" or "final".
        episodes: How many to play. The default is the number in the run's own test.
        seed: The seed whose policy to play. The default is the one that evaluated best.
        video: A file to record the episodes in.
        plot: A file to plot their returns in.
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
    if episodes is not None and episodes < 1:
        raise InputError(f"episodes must be at least 1, not {episodes}.")
    check_count("episodes", episodes or 0, MOST_FILMED if video else MOST_EPISODES)
    place, variant = Home(home), Variant.of(_settings(env_kwargs)) if env_kwargs else None
    found = find_checkpoint(name, place, checkpoint, seed)
    scorer = _Scorer(
        name,
        checkpoint,
        episodes,
        Path(video).absolute() if video else None,
        objects,
        variant,
        trust or stored_code,
    )
    with (
        code_of(found.run, place, stored=stored_code or is_on_stored_code(found.run)),
        working_folder_of(top_of(found.run).info.folder),
    ):
        data = scorer.score_seeds(found, seed, place) if variant else scorer.score(found)
    evaluation = Evaluation(
        data | {"video": data["video"] and str(video), "plot": str(plot) if plot else None}
    )
    if plot:
        save_figure(evaluation.figure(), Path(plot))
    return evaluation


def _settings(given: Mapping[str, Any] | Sequence[str]) -> list[Setting]:
    """From the arguments, or from what --set was given."""
    if isinstance(given, Mapping):
        return from_values({"env.kwargs": given}, "env_kwargs")
    texts = [given] if isinstance(given, str) else given
    return [setting for text in texts for setting in from_assignment(text, "--set")]


@dataclass
class _Scorer:
    name: str
    which: Which
    episodes: int | None
    video: Path | None
    objects: Objects | None
    variant: Variant | None
    is_trusted: bool
    has_warned: bool = False
    can_film: bool = True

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
            played = play(policy, config, seeds, run_seed=found.seed, longest=longest)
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
            "step": policy.snapshot["step"],
            "episodes": len(played),
            CUT: count_cut(played),
            "mean": fmean(returns),
            "std": pstdev(returns),
            "interval": mean_interval(returns),
            "threshold": threshold_of(found.run),
            "returns": returns,
            "lengths": [episode.ticks for episode in played],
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
            kwargs = overlaid(config.eval.env_kwargs, self.variant.kwargs)
            evaluation = config.eval.model_copy(update={"env_kwargs": kwargs})
            config = config.model_copy(update={"eval": evaluation})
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
        "returns": returns,
        "lengths": [length for one in each for length in one["lengths"]],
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
