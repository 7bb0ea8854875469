"""What `rltrack eval` gives."""

from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from rltrack.config.settings import dotted
from rltrack.media.curves import metric_curve
from rltrack.media.figures import Panel, draw_panels, png_of
from rltrack.media.inline import Media
from rltrack.media.text import cell, count, marked, param
from rltrack.plugin.episode import CUT, SUCCESS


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
