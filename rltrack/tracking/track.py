"""`rltrack.track`: wrappers that give anyone's own training code a tracked run."""

# A run that ends with its process is delivered after the point at which these can still load.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
import json
import shutil
import sys
import zlib
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any, Literal, Self, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from rltrack.config.schema import StopConfig
from rltrack.errors import InputError
from rltrack.media.video import FrameReader, write_video
from rltrack.storage.home import Home
from rltrack.tracking.artifacts import optional, step_video
from rltrack.tracking.external import TrackedRun
from rltrack.tracking.writer import RunWriter

LATEST = "videos/latest.mp4"
_MOST_FRAMES = 250
_FEWEST_STEPS_APART = 5_000
_SLOWEST_FPS = 5


class Camera:
    """Films the first episode, then one whenever the run has grown by half."""

    def __init__(self, writer: RunWriter, render: Callable[[], Any], fps: float) -> None:
        self._writer = writer
        self._render = render
        self._as_rgb = FrameReader()
        self._fps = fps
        self._due: float = 0
        self._frames: list[tuple[tuple[int, ...], bytes]] | None = None

    def begin_episode(self, step: int) -> None:
        self._frames = [] if step >= self._due else None
        self._tick, self._stride = 0, 1
        self.capture()

    def capture(self) -> None:
        """Frames are packed, and a long episode keeps ever fewer of them, evenly spaced."""
        if self._frames is None:
            return
        if self._tick % self._stride == 0:
            frames, due = self._frames, self._due
            self._frames, self._due = None, np.inf  # an env that cannot render gets one warning
            with optional(self._writer, "the videos"):
                frame = self._as_rgb(self._render())
                frames.append((frame.shape, zlib.compress(frame.data, 1)))
                if len(frames) > _MOST_FRAMES:
                    frames, self._stride = frames[::2], 2 * self._stride
                self._frames, self._due = frames, due
        self._tick += 1

    def end_episode(self, step: int) -> None:
        frames, self._frames = self._frames, None
        if not frames:
            return
        self._due = max(step + _FEWEST_STEPS_APART, 1.5 * step)
        images = (np.frombuffer(zlib.decompress(b), np.uint8).reshape(s) for s, b in frames)
        name, folder = step_video(step), self._writer.folder
        with optional(self._writer, "a video"):
            write_video(folder / name, images, max(self._fps / self._stride, _SLOWEST_FPS))
            shutil.copyfile(folder / name, folder / LATEST)
            self._writer.artifact(name)
            self._writer.artifact(LATEST)


AnyEnv = gymnasium.Env[Any, Any]


def track(
    env: AnyEnv | VectorEnv[Any, Any, Any],
    name: str | None = None,
    *,
    params: Any = None,
    videos: bool = True,
    threshold: float | None = None,
    experiment: str | None = None,
    loggers: Sequence[str | dict[str, Any]] | None = None,
    log_code: bool = False,
    home: str | Path | None = None,
) -> Any:
    """Start a run, and return `env` wrapped so that its episodes are logged there.

    Use the result in a `with` block, or close it, to end the run. `params` is a mapping, a
    dataclass or argparse's namespace. Videos need an env with `render_mode="rgb_array"`. The
    script and the git diff stay in the run's folder, unless `log_code` sends them to the loggers.
    """
    if not isinstance(env, gymnasium.Env | VectorEnv):
        raise InputError(
            f"track takes a Gymnasium env or vector env, not a {type(env).__name__}. With "
            "Stable-Baselines3, track the env before it goes into a VecEnv."
        )
    spec = env.spec or _spec_of_first_copy(env)
    env_id = spec.id if spec else type(env.unwrapped).__name__
    if threshold is None and spec:
        threshold = spec.reward_threshold
    run = TrackedRun(
        Home(home),
        name,
        env_id=env_id,
        params=_flatten(_own_kwargs(spec), "env.kwargs.") | _flatten(_as_mapping(params)),
        stop=StopConfig(threshold=threshold),
        experiment=experiment or env_id,
        loggers=loggers,
        logs_code=log_code,
    )
    if videos and env.render_mode != "rgb_array":
        run.writer.note('There will be no videos: the env lacks render_mode="rgb_array".')
    wrapper = TrackedVectorEnv if isinstance(env, VectorEnv) else TrackedEnv
    return wrapper(env, run, films=videos and env.render_mode == "rgb_array")  # type: ignore[arg-type]


class _Tracked:
    """What both wrappers offer."""

    env: Any
    _run: TrackedRun
    _ends_run: bool = True

    @property
    def name(self) -> str:
        return self._run.name

    def log_metrics(self, values: Mapping[str, Any], step: int | None = None) -> None:
        """Log numbers, by default at the current env step. Those that share one are averaged."""
        self._run.log_metrics(values, step)

    def log_checkpoint(self, path: str | Path) -> None:
        """Keep a copy of a file under `checkpoints/`. A later one of the same name replaces it."""
        self._run.log_checkpoint(Path(path))

    def share(self, env: AnyEnv) -> "TrackedEnv":
        """Wrap one more env of this process, whose episodes count in the same run."""
        shared = TrackedEnv(env, self._run, films=False)
        shared._ends_run = False
        return shared

    def close(self, **options: Any) -> None:
        """End the run. In a `finally` block, it takes its status from the error under way."""
        self._close(sys.exception(), **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> Literal[False]:
        self._close(details[1])
        return False

    def _close(self, error: BaseException | None, **options: Any) -> None:
        try:
            self.env.close(**options)
        finally:
            if self._ends_run:
                self._run.finish(error)

    def _make_camera(self, render: Callable[[], Any]) -> Camera:
        return Camera(self._run.writer, render, self.env.metadata.get("render_fps") or 30)


class TrackedEnv(_Tracked, gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: AnyEnv, run: TrackedRun, *, films: bool) -> None:
        gymnasium.Wrapper.__init__(self, env)
        self._run = run
        self._camera = self._make_camera(env.render) if films else None
        self._score, self._length = 0.0, 0

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(**arguments)
        self._begin_episode()
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = _, reward, terminated, truncated, _ = self.env.step(action)
        if not self._run.is_open:
            return result
        self._run.add_steps(1)
        self._score += np.asarray(reward).item()
        self._length += 1
        if self._camera:
            self._camera.capture()
        if terminated or truncated:
            self._run.add_episode(self._score, self._length)
            self._score, self._length = 0.0, 0
            if self._camera:
                self._camera.end_episode(self._run.steps)
        return result

    def _begin_episode(self) -> None:
        self._score, self._length = 0.0, 0
        if self._camera and self._run.is_open:
            self._camera.begin_episode(self._run.steps)


class TrackedVectorEnv(_Tracked, VectorWrapper):
    """Videos show the first copy."""

    def __init__(self, env: VectorEnv[Any, Any, Any], run: TrackedRun, *, films: bool) -> None:
        VectorWrapper.__init__(self, env)
        self._run = run
        self._camera = self._make_camera(lambda: self.env.render()[0]) if films else None
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._scores = np.zeros(env.num_envs)
        self._lengths = np.zeros(env.num_envs, int)
        self._is_over = np.zeros(env.num_envs, bool)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        # Read first: the env takes the mask out of the options.
        mask = (arguments.get("options") or {}).get("reset_mask", np.ones_like(self._is_over))
        result = self.env.reset(**arguments)
        self._begin_episodes(mask)
        return result

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        result = _, rewards, terminated, truncated, _ = self.env.step(actions)
        if not self._run.is_open:
            return result
        # By default a copy spends the step after its episode on resetting, which is no transition.
        acted = ~self._is_over
        self._run.add_steps(int(acted.sum()))
        self._scores += np.where(acted, np.asarray(rewards), 0)
        self._lengths += acted
        ended = acted & np.asarray(terminated | truncated)
        for copy in np.flatnonzero(ended):
            self._run.add_episode(float(self._scores[copy]), int(self._lengths[copy]))
        self._is_over |= ended

        resets_at_once = self._mode is AutoresetMode.SAME_STEP
        if self._camera and not (ended[0] and resets_at_once):
            self._camera.capture()
        if self._camera and ended[0]:
            self._camera.end_episode(self._run.steps)
        self._begin_episodes(ended if resets_at_once else ~acted)
        return result

    def _begin_episodes(self, mask: np.ndarray) -> None:
        self._scores[mask], self._lengths[mask], self._is_over[mask] = 0, 0, False
        if self._camera and mask[0] and self._run.is_open:
            self._camera.begin_episode(self._run.steps)


def _spec_of_first_copy(env: Any) -> Any:
    copies = getattr(env.unwrapped, "get_attr", None) if isinstance(env, VectorEnv) else None
    return copies("spec")[0] if copies else None


def _own_kwargs(spec: EnvSpec | None) -> dict[str, Any]:
    """Those that set an env apart from the registered one. An object's text may never repeat."""
    if spec is None:
        return {}
    usual = gymnasium.registry.get(spec.id, EnvSpec(spec.id)).kwargs
    return {
        key: value
        for key, value in spec.kwargs.items()
        if isinstance(value, str | float | int | list | tuple | dict | np.generic)
        and key != "render_mode"
        and (key not in usual or repr(value) != repr(usual[key]))
    }


def _as_mapping(params: Any) -> Mapping[Any, Any]:
    if isinstance(params, Namespace):
        return vars(params)
    if is_dataclass(params) and not isinstance(params, type):
        return asdict(params)
    if params is None or isinstance(params, Mapping):
        return params or {}
    raise InputError(f"params should be a mapping or a dataclass, not a {type(params).__name__}.")


def _flatten(params: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys, and values that JSON can hold."""

    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)

    flat: dict[str, Any] = {}
    for key, value in params.items():
        if isinstance(value, Mapping) and value:
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = json.loads(json.dumps(value, default=plain, skipkeys=True))
    return flat
