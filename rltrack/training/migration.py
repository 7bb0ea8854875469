"""Reading a checkpoint of an earlier format.

This is done in memory. The old files stay until new checkpoints replace them, as any do, so a kill
finds one format or the other whole.
"""

from typing import Any

from rltrack.training.state import capture


def migrate(state: Any, version: int) -> Any:
    return _from_format_1(state) if version == 1 else state


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    return {
        "members": [_member_from_format_1(seed) for seed in state["seeds"]],
        "step": state.get("step"),
        "is_pruned": False,
        "engine": "eager" if state["is_eager"] else "compiled",
        "setting": state["setting"],
        "globals": state["globals"],
        "torch_rng": None,
    }


def _member_from_format_1(seed: dict[str, Any]) -> dict[str, Any]:
    parts = seed["learner"]["fields"]
    lane = dict(parts["lane"]["fields"])
    return {
        "step": parts["steps"],
        "n_episodes": parts["episodes"],
        "n_updates": parts["updates"],
        "stop_reason": None,
        "memory": None,
        "agent": lane.pop("agent"),
        "learner": parts["lane"] | {"fields": lane},
        "warm_up_rng": parts["_warm_up_rng"],
        "callbacks": capture([]),
        "episode_log": seed["episodes"],
        "recent_metrics": capture({}),
        **{name: parts[name] for name in ("envs", "buffer", "noise", "normalizer")},
        **{name: seed[name] for name in ("failure", "evaluations", "best")},
    }
