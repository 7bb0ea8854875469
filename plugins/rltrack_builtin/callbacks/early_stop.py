import math
from collections.abc import Mapping
from typing import Literal

from rltrack import Callback, InputError, Options, Run, option, saves

_USUAL_PATIENCE = 10


@saves("best", "waited", "has_seen_it")
class EarlyStop(Callback):
    """Stops a seed when its evaluations no longer improve, or when one is good enough."""

    class Config(Options):
        metric: str = option("eval/return_mean", "Which result of an evaluation it watches")
        goal: Literal["max", "min"] = option("max", "Whether higher or lower is better")
        patience: int | None = option(
            None,
            f"Evaluations in a row with no new best; null is {_USUAL_PATIENCE}, or no limit if "
            "there is a threshold",
            gt=0,
        )
        min_delta: float = option(0.0, "Smallest gain that counts as a new best", ge=0)
        threshold: float | None = option(None, "Stop as soon as the metric is this good")
        after: int = option(0, "Evaluations before this step are ignored", ge=0)

    config: Config

    def on_start(self, run: Run) -> None:
        self.best, self.waited, self.has_seen_it = -math.inf, 0, False

    def on_evaluation(self, run: Run, metrics: Mapping[str, float]) -> None:
        config, name = self.config, self.config.metric
        if name not in metrics and not self.has_seen_it:
            raise InputError(
                f"callbacks.early_stop.metric is {name!r}, but an evaluation gives only "
                f"{', '.join(metrics)}."
            )
        self.has_seen_it = True
        if run.step < config.after or name not in metrics:  # `info` need not always have it
            return
        sign = 1 if config.goal == "max" else -1
        score = sign * metrics[name]
        if score > self.best + config.min_delta:
            self.best, self.waited = score, 0
        else:
            self.waited += 1

        patience = config.patience or (_USUAL_PATIENCE if config.threshold is None else math.inf)
        if config.threshold is not None and score >= sign * config.threshold:
            run.stop(f"{name} is {metrics[name]:g}, and its threshold is {config.threshold:g}.")
        elif self.waited >= patience:
            run.stop(f"{name} has not improved on {sign * self.best:g} in {patience} evaluations.")
