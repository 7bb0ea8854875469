"""Reading and writing Minari's datasets. Nothing is downloaded, and no dataset's env is made."""

import re
import shutil
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector.utils import concatenate, create_empty_array

from rltrack.core.baselines import decode_observation
from rltrack.core.task import Arrays
from rltrack.demos.transitions import Demos, check_spaces, checked_action
from rltrack.envs.actions import KEY
from rltrack.envs.adapters.base import EnvAdapter
from rltrack.envs.adapters.vector import row_of
from rltrack.errors import InputError, describe

_NAME = re.compile(r"([-\w]{2,100}/){0,8}[-\w]{1,100}-v\d{1,9}", re.ASCII)


def folder_of(name: str) -> Path:
    """Where the dataset is or would be: under MINARI_DATASETS_PATH, or else ~/.minari/datasets."""
    if not (find_spec("minari") and find_spec("h5py")):
        raise InputError("Datasets need Minari: pip install 'rltrack[minari]'")
    if not _NAME.fullmatch(name):
        raise InputError(
            f"A dataset's name should end in a version, as in rule-v0 or battery/rule-v0, not "
            f"{name!r}."
        )
    from minari.storage import get_dataset_path

    return get_dataset_path(name).absolute()


def read_dataset(name: str, count: int | None, adapter: EnvAdapter) -> Demos:
    """Its first episodes, or all of them."""
    folder, title = folder_of(name), f"The dataset {name}"
    if not folder.exists():
        raise InputError(
            f"There is no dataset {name} in {folder}. Make it with `rltrack record`, or if it is "
            f"a public one, get it with `minari download {name}`."
        )
    import minari
    from minari.dataset.minari_storage import MinariStorage

    try:
        metadata = MinariStorage.read_raw_metadata(folder / "data")
        if not metadata.keys() >= {"observation_space", "action_space"}:
            raise InputError(
                f"{title} does not state its spaces. To find them, Minari would run the code that "
                "the dataset names, so it is refused."
            )
        dataset = minari.load_dataset(name, download=False)
        check_spaces(dataset, adapter.observations, adapter.actions, title)
        if len(dataset) < (count or 1):
            raise InputError(f"{title} has {len(dataset):,} episodes, not {count or 1:,}.")
        return Demos.of(
            [
                _read_episode(episode, adapter, f"episode {number} of the dataset {name}")
                for number, episode in enumerate(islice(dataset.iterate_episodes(), count), 1)
            ]
        )
    except InputError:
        raise
    except Exception as error:  # a damaged file can raise anything
        raise InputError(f"{title} cannot be read: {describe(error)}") from error


def _read_episode(episode: Any, adapter: EnvAdapter, title: str) -> Arrays:
    observations, length = adapter.observations, len(episode.rewards)
    if not np.isfinite(episode.rewards).all():
        raise InputError(f"A reward in {title} is not finite.")
    own = [row_of(observations.space, episode.observations, at) for at in range(length + 1)]
    obs = np.array([observations.encode(one) for one in own], observations.dtype)
    masks = _read_masks(episode, own, adapter, title) if adapter.has_masks else None
    actions = [
        checked_action(
            adapter.actions,
            episode.actions[at],
            None if masks is None else masks[at],
            f"Step {at + 1:,} in {title}",
        )
        for at in range(length)
    ]
    return {
        "obs": obs[:-1],
        "action": np.array(actions),
        "reward": np.array(episode.rewards, float).reshape(length),
        "next_obs": obs[1:],
        "terminated": np.array(episode.terminations, bool).reshape(length),
        "truncated": np.array(episode.truncations, bool).reshape(length),
    } | ({} if masks is None else {"action_mask": masks[:-1], "next_action_mask": masks[1:]})


def _read_masks(episode: Any, obs: Sequence[Any], adapter: EnvAdapter, title: str) -> np.ndarray:
    reader = adapter.masks
    in_info = (episode.infos or {}).get(KEY, ())
    given = list(map(reader.from_observation, obs)) if reader.part else in_info
    if len(given) != len(obs):
        raise InputError(
            f"The env has action masks, but {title} has no {KEY} in each info. To train without "
            "masks, set env.action_mask=false."
        )
    masks = np.ones((len(obs), adapter.actions.mask_size), bool)
    for at, mask in enumerate(given):
        masks[at] = reader.read(mask, may_be_empty=at == len(obs) - 1)
    return masks


def check_unused(name: str) -> None:
    if (folder := folder_of(name)).exists():
        raise InputError(
            f"The dataset {name} exists already, in {folder}. Choose another name or version, or "
            f"remove it with `minari delete {name}`."
        )


def write_dataset(
    name: str, demos: Demos, adapter: EnvAdapter, spec: EnvSpec | None, controller: str, about: str
) -> None:
    """With a `spec`, Minari can make the env again."""
    import minari
    from minari.data_collector import EpisodeBuffer

    space = adapter.observations.space

    def as_buffer(episode: Arrays) -> EpisodeBuffer:
        obs = [decode_observation(space, row) for row in (*episode["obs"], episode["next_obs"][-1])]
        infos = {}
        if adapter.has_masks:
            infos[KEY] = np.array([*episode["action_mask"], episode["next_action_mask"][-1]])
        return EpisodeBuffer(
            observations=concatenate(space, obs, create_empty_array(space, len(obs))),  # type: ignore[arg-type]
            actions=np.array([adapter.actions.decode(action) for action in episode["action"]]),
            rewards=episode["reward"].tolist(),
            terminations=episode["terminated"].tolist(),
            truncations=episode["truncated"].tolist(),
            infos=infos,
        )

    episodes = list(map(as_buffer, demos.episodes()))
    check_unused(name)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", ".*(is set to|env_spec is) None"
            )  # such as its author
            minari.create_dataset_from_buffers(
                name,
                episodes,
                env=spec,
                observation_space=space,
                action_space=adapter.actions.space,
                algorithm_name=controller,
                description=about,
                jpeg_encoding=False,
            )
    except BaseException:
        shutil.rmtree(folder_of(name), ignore_errors=True)  # or half a dataset would hold the name
        raise
