"""`rltrack eval`: playing a checkpoint's episodes, to score, plot and film them."""

import logging
from contextlib import closing
from dataclasses import dataclass
from html import escape
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from rltrack.analysis.solving import threshold_of
from rltrack.config.env_names import short_name
from rltrack.config.limits import MOST_EPISODES, MOST_FILMED, check_count
from rltrack.config.python_objects import Objects, recall
from rltrack.config.schema import RunConfig
from rltrack.config.secrets_file import read_secrets
from rltrack.config.source_files import changed_files, checksums
from rltrack.config.yaml_io import read_yaml
from rltrack.envs.factory import make_world
from rltrack.errors import InputError, RunFailedError
from rltrack.media.curves import metric_curve
from rltrack.media.figures import Panel, check_figure_path, draw_panels, png_of, save_figure
from rltrack.media.inline import Media
from rltrack.media.text import cell, count
from rltrack.media.video import check_video_path
from rltrack.plugin.episode import SUCCESS
from rltrack.plugin.holders import names_as_held
from rltrack.policies.checkpoints import Checkpoint, Which, find_checkpoint
from rltrack.policies.playing import film, info_metrics, play
from rltrack.policies.policy import Policy
from rltrack.policies.stored_code import code_of, is_on_stored_code
from rltrack.seeding import Purpose, episode_seeds
from rltrack.stats import mean_interval
from rltrack.store.home import Home


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Shows its plot, and its video if it has one, inline in a notebook."""

    data: dict[str, Any]
    """What `eval --json` prints."""

    @property
    def mean(self) -> float:
        return self.data["mean"]

    @property
    def episodes(self) -> pd.DataFrame:
        return pd.DataFrame({"return": self.data["returns"], "length": self.data["lengths"]})

    def figure(self) -> Figure:
        returns = pd.Series(self.data["returns"], range(1, self.data["episodes"] + 1))
        curves = [
            metric_curve("Each episode", [returns]),
            metric_curve("Mean so far", [returns], window=len(returns), band="none"),
        ]
        title = f"{self.data['name']}: {self.data['checkpoint']} checkpoint"
        return draw_panels([Panel(title, curves, "Episode", threshold=self.data["threshold"])])

    def __repr__(self) -> str:
        data = self.data
        interval = " to ".join(map(cell, data["interval"] or ()))
        rate = data["metrics"].get(SUCCESS)
        success = "" if rate is None else f", success rate {rate:.0%}"
        return (
            f"{data['name']}, seed {data['seed']}, {data['checkpoint']} checkpoint (step "
            f"{data['step']:,}): mean return {cell(self.mean)} over "
            f"{count(data['episodes'], 'episode')}{interval and f' (95% interval {interval})'}"
            f"{success}"
        )

    def _repr_html_(self) -> str:
        shown = [Media("Returns", "image/png", png_of(self.figure()))]
        if self.data["video"]:
            shown.append(Media.read("The episodes", Path(self.data["video"])))
        return f"<p>{escape(repr(self))}</p>{''.join(media.__html__() for media in shown)}"


def evaluate(
    name: str,
    checkpoint: Which = "best",
    *,
    episodes: int | None = None,
    seed: int | None = None,
    video: str | Path | None = None,
    plot: str | Path | None = None,
    stored_code: bool = False,
    objects: Objects | None = None,
    home: str | Path | None = None,
) -> Evaluation:
    """Play the run's own test episodes, and more like them. `video` joins them in one file.

    `objects` are those that the run was given from Python, where this process cannot find them.
    """
    if video:
        check_video_path(Path(video))
    if plot:
        check_figure_path(Path(plot))
    if episodes is not None and episodes < 1:
        raise InputError(f"episodes must be at least 1, not {episodes}.")
    check_count("episodes", episodes or 0, MOST_FILMED if video else MOST_EPISODES)
    place = Home(home)
    found = find_checkpoint(name, place, checkpoint, seed)
    with code_of(found.run, place, stored=stored_code or is_on_stored_code(found.run)):
        data = _score(name, found, episodes, video, objects)
    evaluation = Evaluation(data | {"checkpoint": checkpoint, "plot": str(plot) if plot else None})
    if plot:
        save_figure(evaluation.figure(), Path(plot))
    return evaluation


def _score(
    name: str,
    found: Checkpoint,
    episodes: int | None,
    video: str | Path | None,
    objects: Objects | None,
) -> dict[str, Any]:
    if not (config_path := found.run.file("config.yaml")):
        raise InputError(f"{name!r} has lost its config.yaml, which says how to make its env.")
    stored = read_yaml(config_path).data
    recall([stored.get("agent"), stored.get("env")], objects, found.run.info.tags)
    policy = Policy.load(found.path)
    with names_as_held(policy.snapshot.get("plugins")):
        config = RunConfig.from_stored(
            stored,
            read_secrets(config_path),
            found.run.info.params,
            unused=("buffer", "noise", "loggers", "callbacks"),
        )
        changed = changed_files(policy.snapshot.get("sources", {}), checksums(config))
    _check_spaces(policy, config)
    if changed:
        logging.getLogger("rltrack").warning(
            "Warning: %s changed since this policy was trained, so its score may not be "
            "comparable with the run's.",
            ", ".join(changed),
        )
    seeds = episode_seeds(found.seed, Purpose.TEST, int(episodes or config.eval.test_episodes))
    played = play(policy, config, seeds)
    if video:
        try:
            film(policy, config, played, Path(video))
        except RunFailedError as error:
            logging.getLogger("rltrack").warning("Warning: the video could not be made. %s", error)
            video = None
    returns = [episode.score for episode in played]
    return {
        "name": name,
        "env": short_name(config.env.id),
        "seed": found.seed,
        "step": policy.snapshot["step"],
        "episodes": len(played),
        "mean": fmean(returns),
        "std": pstdev(returns),
        "interval": mean_interval(returns),
        "threshold": threshold_of(found.run),
        "returns": returns,
        "lengths": [episode.ticks for episode in played],
        "metrics": info_metrics(played),
        "video": str(video) if video else None,
        "changed_files": changed,
    }


def _check_spaces(policy: Policy, config: RunConfig) -> None:
    task = policy.agent.task
    with closing(make_world(config.env)) as world:
        actions = world.actions
        size = actions.mask_size if task.action_branches else actions.size
        now = (world.observations.shape, actions.kind, size)
    if now != (then := (task.obs_shape, task.action_kind, task.action_size)):
        raise InputError(
            f"The env has changed since training: its observations' shape, kind of action and "
            f"number of actions were {then}, and are {now}."
        )
