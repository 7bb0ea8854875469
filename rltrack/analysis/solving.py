"""When an env counts as solved, worked out from episodes that were logged elsewhere."""

import gymnasium
import pandas as pd

from rltrack.config.env_names import short_name
from rltrack.store.stored_run import StoredRun

WINDOW = 100


def registered_threshold(env_id: str | None) -> float | None:
    spec = gymnasium.registry.get(env_id or "")
    return spec.reward_threshold if spec else None


def threshold_of(seed: StoredRun) -> float | None:
    """MLflow has no summary of a run, so one that is read from there falls back on its params."""
    params = seed.info.params
    known = [seed.summary.get("threshold"), params.get("stop.threshold")]
    registered = registered_threshold(short_name(str(params.get("env.id"))))
    return next((one for one in known if one is not None), registered)


def first_solved(episodes: pd.DataFrame, threshold: float | None) -> dict[str, int] | None:
    """The episode and the step at which a full window first reached the threshold."""
    if threshold is None:
        return None
    reached = (episodes["r"].rolling(WINDOW).mean() >= threshold).to_numpy()
    if not reached.any():
        return None
    index = int(reached.argmax())
    return {"episode": index + 1, "step": int(episodes["step"].iloc[index])}


def last_rolling_return(episodes: pd.DataFrame) -> float | None:
    return float(episodes["r"].tail(WINDOW).mean()) if len(episodes) else None
