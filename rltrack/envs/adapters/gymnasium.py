"""The adapter of a Gymnasium env, and what it shares with other envs that live in this process."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, TypeAlias

import gymnasium
import numpy as np
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from rltrack.config.env_names import OLD_GYM_ADVICE, short_name
from rltrack.config.schema import EnvConfig
from rltrack.envs import atari, exclusive
from rltrack.envs.actions import KEY, METHOD, Actions
from rltrack.envs.adapters.base import EnvAdapter
from rltrack.envs.call_log import decode_calls
from rltrack.envs.errors import EnvError, explain_failure
from rltrack.envs.spaces import Observations
from rltrack.errors import CannotRenderError, InputError, as_cause, describe, suggest
from rltrack.seeding import global_generators, kept, seed_all

Remake: TypeAlias = Callable[[int], Any] | None
"""Makes the env anew, for an episode with this seed."""


class PythonAdapter(EnvAdapter):
    """An env in this process. With `remake`, each episode gets a new instance of it."""

    _mujoco_failure: ClassVar[str | None] = None
    """Once MuJoCo has found no OpenGL, another try aborts the process."""

    def __init__(
        self,
        config: EnvConfig,
        env: Any,
        remake: Remake,
        observations: Observations,
        actions: Actions,
        n_streams: int = 1,
    ) -> None:
        super().__init__(config, observations, actions, n_streams)
        self._env = env
        self._remake = remake
        self._is_open, self._is_used = True, False
        self._mask_method: Any = None
        self._calls_for_new_envs = bytearray()
        metadata = getattr(env, "metadata", {})
        self.fps = metadata.get("render_fps") or self.fps
        self.threshold = metadata.get("reward_threshold")

    @property
    def layers(self) -> list[Any]:
        return list(self._layers())

    def check(self) -> None:
        self.reset(seed=0)
        self.step(self.plain_actions())

    def reset(self, seed: int) -> None:
        self._tick = 0
        self._tallies.clear()
        seed_all(self.generators, seed)
        try:
            self._reset(seed)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise self._failure("in reset", error) from as_cause(error)

    def step(self, actions: np.ndarray) -> Sequence[int]:
        self._tick += 1
        try:
            return self._step(actions)
        except (Exception, SystemExit) as error:
            raise self._failure(self._when(), error) from as_cause(error)

    def call(self, calls: bytes) -> Any:
        result = None
        for method, args in decode_calls(calls):
            result = self._method(method)(*args)
        if self._remake:
            self._calls_for_new_envs += calls
        return result

    def render(self) -> np.ndarray:
        is_mujoco = hasattr(self._env.unwrapped, "mujoco_renderer")
        if is_mujoco and self._mujoco_failure:
            raise CannotRenderError(self._mujoco_failure)
        try:
            frame = self._draw()
        except NotImplementedError as error:
            raise CannotRenderError("It has no render method.") from error
        except (Exception, SystemExit) as error:
            reason = f"{describe(error).rstrip('.')}."
            if is_mujoco:
                reason += " With no screen, MuJoCo needs the system library libosmesa6."
                PythonAdapter._mujoco_failure = reason
            raise CannotRenderError(reason) from error
        if not hasattr(frame, "__array_interface__") and not hasattr(frame, "__array__"):
            raise CannotRenderError('Its render() gives no image under render_mode="rgb_array".')
        return np.asarray(frame)

    def close(self) -> None:
        was_open, self._is_open = self._is_open, False
        if was_open:
            close_env(self._env, self.config)

    @abstractmethod
    def _reset(self, seed: int) -> None: ...

    @abstractmethod
    def _step(self, actions: np.ndarray) -> Sequence[int]: ...

    @abstractmethod
    def _layers(self) -> Iterator[Any]:
        """The wrappers from the outermost in, and then the env."""

    def _draw(self) -> Any:
        return self._env.render()

    def _when(self) -> str:
        return f"at step {self._tick:,} of an episode"

    def _failure(self, when: str, error: BaseException) -> EnvError:
        reason = explain_failure(error, self._env.unwrapped)
        return EnvError(f"The env {short_name(self.config.id)} failed {when}: {reason}")

    def _look_for_mask(self, stream: int, obs: Any, info: Any, *, has_ended: bool = False) -> None:
        given: Any
        if self.masks.part:
            given = self.masks.from_observation(obs)
        elif self._mask_method:
            given = self._ask_for_mask(stream)
        else:
            given = info.get(KEY) if isinstance(info, dict) else None
        self.columns["action_mask"][stream] = self.masks.read(given, may_be_empty=has_ended)

    def _ask_for_mask(self, stream: int) -> Any:
        return self._mask_method()

    def method(self, name: str) -> Callable[..., Any] | None:
        found = (getattr(layer, name, None) for layer in self._layers())
        return next(filter(callable, found), None)

    def _method(self, name: str) -> Any:
        if method := self.method(name):
            return method
        kind = type(self._env.unwrapped)
        public = [
            one for one in dir(kind) if not one.startswith("_") and callable(getattr(kind, one))
        ]
        raise InputError(f"The env {kind.__name__} has no method {name!r}. {suggest(name, public)}")

    def _reset_env(self, seed: int) -> tuple[Any, dict[Any, Any]]:
        if self._remake and self._is_used:
            self._env.close()
            with kept(global_generators(), seed=seed):
                self._env = self._remake(seed)
            calls, self._calls_for_new_envs = bytes(self._calls_for_new_envs), bytearray()
            self.call(calls)
        self._is_used = True
        self._mask_method = self.method(METHOD) if self.masks.is_on else None
        try:
            result = self._env.reset(seed=seed)
        except TypeError as error:
            if "argument 'seed'" in str(error) or "argument 'options'" in str(error):
                raise old_api("its reset takes no seed and options") from error
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise old_api("its reset does not return (obs, info)")
        return result


def close_env(env: Any, config: EnvConfig) -> None:
    try:
        if config.exclusive:
            exclusive.release(config)
        else:
            env.close()
    except SystemExit as error:
        reason = explain_failure(error, env.unwrapped)
        raise EnvError(f"The env {short_name(config.id)} failed in close: {reason}") from error


def old_api(symptom: str) -> InputError:
    return InputError(f"The env speaks the old Gym API: {symptom}. {OLD_GYM_ADVICE}")


class GymnasiumAdapter(PythonAdapter):
    def __init__(self, config: EnvConfig, env: gymnasium.Env[Any, Any], remake: Remake) -> None:
        super().__init__(
            config, env, remake, Observations(env.observation_space), Actions(env.action_space)
        )
        if (spec := env.unwrapped.spec) and spec.reward_threshold is not None:
            self.threshold = spec.reward_threshold
        # A spec's limit may be stale, or enforced by nothing, so the wrappers are asked.
        limits = [atari.time_limit(env)]
        for layer in self._layers():
            if isinstance(layer, TimeLimit):
                limits.append(layer._max_episode_steps)
            elif isinstance(layer, FrameStackObservation):
                self.stacked_frames = layer.stack_size
        self.time_limit = min(filter(None, limits), default=None)

    def check(self) -> None:
        try:
            super().check()
        except EnvError as error:
            if "(expected 5, got 4)" in str(error):
                raise old_api("its step returns four values") from error
            raise

    def _reset(self, seed: int) -> None:
        obs, info = self._reset_env(seed)
        self.obs[0], self.is_over = self.observations.encode(obs), False
        if self.masks.is_on:
            self._look_for_mask(0, obs, info)

    def _step(self, actions: np.ndarray) -> Sequence[int]:
        obs, reward, terminated, truncated, info = self._env.step(self.actions.decode(actions[0]))
        columns = self.columns
        columns["obs"][0] = columns["next_obs"][0] = self.observations.encode(obs)
        if (self.masks.has_found or info) and self.masks.is_on:
            if terminated:  # the env need not be able to say
                columns["action_mask"][0] = True
            else:
                self._look_for_mask(0, obs, info, has_ended=truncated)
            if self.masks.has_found:
                columns["next_action_mask"][0] = columns["action_mask"][0]
        columns["reward"][0] = reward if type(reward) is float else _as_float(reward)
        if terminated or truncated or self._tick == 1:  # in between, both stay false
            columns["terminated"][0], columns["truncated"][0] = bool(terminated), bool(truncated)
            self.is_over = bool(terminated or truncated)
        self.info = info = info if isinstance(info, dict) else {}
        if info:
            self._tallies[0].add(info)
        return (0,)

    def _layers(self) -> Iterator[Any]:
        layer = self._env
        while isinstance(layer, gymnasium.Wrapper):
            yield layer
            layer = layer.env
        yield layer


def _as_float(reward: Any) -> float:
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)
