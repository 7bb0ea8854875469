"""The adapter of a Gymnasium vector env or an envpool, with a stream for each of its copies."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from rltrack.config.schema import EnvConfig
from rltrack.core.episode import Episode
from rltrack.envs.actions import Actions
from rltrack.envs.adapters.gymnasium import PythonAdapter, Remake
from rltrack.envs.errors import BadOutputError
from rltrack.envs.spaces import Observations
from rltrack.errors import InputError

_NOT_METRICS = ("final_obs", "final_info", "env_id")


class VectorAdapter(PythonAdapter):
    """A vector env. It is reset only once, and reports each stream's episodes in `ended`."""

    ended: list[Episode]

    def __init__(self, config: EnvConfig, env: Any, remake: Remake) -> None:
        if config.exclusive or config.fresh_episodes:
            key = "exclusive" if config.exclusive else "fresh_episodes"
            raise InputError(f"A vector env is never between episodes. Leave out env.{key}.")
        if is_envpool(env) and env.unwrapped.config["batch_size"] not in (0, env.num_envs):
            raise InputError("An envpool must step all its copies at once. Leave out batch_size.")
        codecs = Observations(env.single_observation_space), Actions(env.single_action_space)
        super().__init__(config, env, remake, *codecs, env.num_envs)
        self._is_used = True  # so that one which takes its seed as it is made gets the first too
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.threshold = getattr(env.spec, "reward_threshold", None) or self.threshold
        self.ended = []

    def _reset(self, seed: int) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "EnvPool seeds")
            obs, info = self._reset_env(seed)
        self._everyone = np.arange(self.n_streams)
        self._returns, self.lengths = np.zeros(self.n_streams), np.zeros(self.n_streams, int)
        self._is_resetting = np.zeros(self.n_streams, bool)
        self.is_over, self.ended = False, []
        self._look(obs, info, self._everyone)

    def _step(self, actions: np.ndarray) -> Sequence[int]:
        columns, is_moving = self.columns, ~self._is_resetting
        obs, reward, terminated, truncated, info = self._env.step(
            self.actions.decode_batch(actions).astype(self.actions.space.dtype, copy=False)
        )
        columns["reward"][:] = np.asarray(reward).ravel()
        columns["terminated"][:], columns["truncated"][:] = terminated, truncated
        has_ended = (columns["terminated"] | columns["truncated"]) & is_moving
        np.add(self._returns, columns["reward"], out=self._returns, where=is_moving)
        self.lengths += is_moving
        moved, ended = is_moving.nonzero()[0], has_ended.nonzero()[0]

        has_restarted = self._mode is AutoresetMode.SAME_STEP
        self._look(obs, info, self._everyone, () if has_restarted else ended.tolist())
        columns["next_obs"][:] = self.obs
        if self.masks.is_on:
            columns["next_action_mask"][:] = columns["action_mask"]
        infos = {stream: _info_of(info, stream) for stream in moved.tolist()} if info else {}
        for stream in ended.tolist() if has_restarted else ():
            infos[stream] = _info_of(info.get("final_info", info), stream)
            self._look_back(stream, info["final_obs"][stream], infos[stream])
        self._infos = infos
        for stream, own in infos.items():
            self._tallies[stream].add(own)
        self.ended = [self.end_episode(stream, infos.get(stream, {})) for stream in ended.tolist()]

        if self._mode is AutoresetMode.NEXT_STEP:
            self._is_resetting = has_ended  # its next action is ignored, and is no transition
        elif self._mode is AutoresetMode.DISABLED and len(ended):
            obs, info = self._env.reset(options={"reset_mask": has_ended})
            self._look(obs, info, ended)
        return moved.tolist()

    def info_of(self, stream: int) -> Mapping[Any, Any]:
        return self._infos.get(stream, {})

    def end_episode(self, stream: int, info: Mapping[str, Any]) -> Episode:
        score, length = self._returns.item(stream), self.lengths.item(stream)
        self._returns[stream] = self.lengths[stream] = 0
        tally = self._tallies.pop(stream, None)
        return Episode([score], length, stream, info, tally.metrics() if tally else {})

    def _look(self, obs: Any, info: Any, streams: np.ndarray, ended: Sequence[int] = ()) -> None:
        is_read = self.observations.is_sound_batch(obs, self.n_streams)
        if is_read:
            rows = slice(None) if streams is self._everyone else streams
            self.obs[rows] = self.observations.encode_batch([obs[rows]])
        looks_for_masks = self.masks.is_on and (
            self.has_masks or self._mask_method or "action_mask" in info
        )
        if is_read and not looks_for_masks:
            return
        self._given_masks = self._mask_method() if self._mask_method else None
        for stream in streams.tolist():
            own = row_of(self.observations.space, obs, stream)
            try:
                self.obs[stream] = self.observations.encode(own)
                if looks_for_masks:
                    self._look_for_mask(
                        stream, own, _info_of(info, stream), has_ended=stream in ended
                    )
            except BadOutputError as error:
                raise BadOutputError(f"in its copy {stream}, {error}") from None

    def _look_back(self, stream: int, last_obs: Any, info: Mapping[str, Any]) -> None:
        """At the end of an episode whose successor has begun, and whose masks can't be asked."""
        self.columns["next_obs"][stream] = self.observations.encode(last_obs)
        if self.has_masks:
            in_obs = self.masks.part and self.masks.from_observation(last_obs)
            mask = self.masks.read(in_obs or info.get("action_mask"), may_be_empty=True)
            self.columns["next_action_mask"][stream] = mask

    def _ask_for_mask(self, stream: int) -> Any:
        return self._given_masks[stream]  # type: ignore[index]

    def _when(self) -> str:
        return f"at its step {self._tick:,}"

    def _draw(self) -> Any:
        frames = self._env.render()
        return None if frames is None else frames[0]

    def _layers(self) -> Iterator[Any]:
        layer = self._env
        while isinstance(layer, VectorWrapper):
            yield layer
            layer = layer.env
        yield layer

    def method(self, name: str) -> Any:
        """Return a method of the vector env, or else one that calls each of its copies."""
        inner, own = self._env.unwrapped, super().method(name)
        if own or not isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            return own
        if all(inner.call("has_wrapper_attr", name)):
            return lambda *args: inner.call(name, *args)
        return None

    def query(self, name: str) -> Any:
        own, of_each = super().method(name), self.method(name)
        return own or (of_each and (lambda *args: of_each(*args)[0]))


def is_envpool(env: Any) -> bool:
    return any(kind.__module__.startswith("envpool.") for kind in type(env.unwrapped).__mro__)


def row_of(space: spaces.Space[Any], batch: Any, row: int) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: row_of(part, batch[key], row) for key, part in space.items() if key in batch}
    if isinstance(space, spaces.Tuple):
        return tuple(row_of(part, own, row) for part, own in zip(space, batch, strict=False))
    return batch[row]


def _info_of(info: Mapping[Any, Any], row: int) -> dict[str, Any]:
    """Under `_key`, Gymnasium says which copies have given `key`."""
    return {
        key: values[row]
        for key, values in info.items()
        if isinstance(values, np.ndarray) and values.ndim and key not in _NOT_METRICS
        if not str(key).startswith("_") and (f"_{key}" not in info or info[f"_{key}"][row])
    }
