"""Atari games, preprocessed as by Mnih et al., 2015, with the episodes of Machado et al., 2018."""

from typing import Any, SupportsFloat

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

_FRAMES_PER_SECOND = 60
_MOST_NOOPS = 30
_FIRE = 1
_FRAMES_OF_FIRE = 8  # a sticky action may swallow the first few


def is_game(spec: EnvSpec) -> bool:
    return str(spec.entry_point).startswith("ale_py.")


def make_game(
    spec: EnvSpec, kwargs: dict[str, Any], preprocess: bool, press_fire: bool
) -> gymnasium.Env[Any, Any]:
    """Preprocessed, an observation is the last four frames, each 84×84 and grey."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or each copy prints a banner
    if not preprocess or (spec.kwargs | kwargs).get("obs_type") == "ram":
        return gymnasium.make(spec, disable_env_checker=True, **kwargs)
    skip = kwargs.get("frameskip", 4)
    # The wrapper does the skipping, because it must see the last two frames of each step.
    game = gymnasium.make(spec, disable_env_checker=True, **(kwargs | {"frameskip": 1}))
    meanings = game.get_wrapper_attr("get_action_meanings")()
    noops = _MOST_NOOPS if "NOOP" in meanings else 0  # Backgammon cannot wait
    if press_fire and meanings[:2] == ["NOOP", "FIRE"]:
        game = _FireOnNewLife(game)
    env: gymnasium.Env[Any, Any] = AtariPreprocessing(game, noop_max=noops, frame_skip=skip)
    env.metadata = env.metadata | {"render_fps": _FRAMES_PER_SECOND / skip}
    return FrameStackObservation(env, 4)


class _FireOnNewLife(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Presses FIRE as each life starts. Breakout waits for that, and a greedy policy may never."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        self._lives, self._presses = info["lives"], _FRAMES_OF_FIRE
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = self.env.step(_FIRE if self._presses else action)
        lives = outcome[-1]["lives"]
        self._presses = _FRAMES_OF_FIRE if lives < self._lives else max(self._presses - 1, 0)
        self._lives = lives
        return outcome


def time_limit(env: gymnasium.Env[Any, Any]) -> int | None:
    """The emulator cuts a game after so many frames, and a step takes at least one."""
    emulator = getattr(env.unwrapped, "ale", None)
    return emulator.getInt("max_num_frames_per_episode") if emulator else None
