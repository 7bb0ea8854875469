"""When an env counts as solved, worked out from episodes that were logged elsewhere."""

import gymnasium
import pandas as pd

WINDOW = 100


def registered_threshold(env_id: str | None) -> float | None:
    spec = gymnasium.registry.get(env_id or "")
    return spec.reward_threshold if spec else None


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
