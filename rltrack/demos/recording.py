"""`rltrack record`: playing a controller or a run, and keeping its episodes as a Minari dataset."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rltrack.config.env_names import canonical_name, find_spec, short_name
from rltrack.config.schema import DemosConfig, EnvConfig, EvalConfig
from rltrack.config.settings import Setting, from_assignment, from_values, merge
from rltrack.config.validation import validate
from rltrack.core.references import MINARI
from rltrack.demos.datasets import check_unused, folder_of, write_dataset
from rltrack.demos.sources import USUAL_EPISODES, collect, opened_for_demos, summary_of
from rltrack.envs import atari
from rltrack.errors import InputError
from rltrack.storage.home import Home


def record(
    source: Any,
    env: Any,
    *,
    dataset: str,
    episodes: int = USUAL_EPISODES,
    config: Mapping[str, Any] | Sequence[str] = (),
    trust: bool = False,
    home: str | Path | None = None,
) -> dict[str, Any]:
    """Play a controller or a trained run, and write its episodes as a Minari dataset.

    It returns a dict, with the dataset's `folder`, its `episodes` and `steps`, and their `returns`
    and `mean` return. Train from it with `demos="minari:NAME"`.

    Args:
        source: A function from an observation to an action, or the name of a run or a study.
        env: The env to play, as for `train`.
        dataset: The name of the new dataset, which ends in a version.
        episodes: How many to play.
        config: Keys under `env`, such as `{"env.kwargs.g": 2}`, and `eval.max_steps`.
        trust: Allow the code that a run from an archive or a server names.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        def lean(obs):
            return int(obs[2] > 0)

        print(rltrack.record(lean, "CartPole-v1", dataset="cartpole/lean-v0")["mean"])
    """
    name = dataset.removeprefix(MINARI)
    check_unused(name)
    given = {"env": env, "demos": source, "demos.episodes": episodes}
    settings = [*from_values(given, ""), *_settings(config)]
    data = merge(settings)
    data["env"] = {"atari_fire": True, **data["env"], "id": canonical_name(str(data["env"]["id"]))}
    wanted = validate(DemosConfig, data["demos"], settings, ("demos",))
    played_on = validate(EnvConfig, data["env"], settings, ("env",))
    max_steps = validate(EvalConfig, data.get("eval", {}), settings, ("eval",)).max_steps
    with opened_for_demos(played_on) as adapter:
        demos = collect(wanted, adapter, max_steps, Home(home).path, trust=trust)
    controller = short_name(wanted.source)
    about = f"{controller} on {short_name(played_on.id)}: {summary_of(demos)}."
    write_dataset(name, demos, adapter, _spec_of(played_on), controller, about)
    returns = demos.returns()
    return {
        "dataset": name,
        "folder": str(folder_of(name)),
        "episodes": len(returns),
        "steps": len(demos),
        "returns": returns,
        "mean": fmean(returns),
    }


def _settings(given: Mapping[str, Any] | Sequence[str]) -> list[Setting]:
    """From the keyword, or from what --set was given."""
    if isinstance(given, Mapping):
        settings = from_values(given, "config")
    else:
        settings = [setting for text in given for setting in from_assignment(text, "--set")]
    for setting in settings:
        if setting.path[0] != "env" and setting.key != "eval.max_steps":
            raise InputError(f"record takes keys under env, and eval.max_steps; not {setting.key}.")
    return settings


def _spec_of(env: EnvConfig) -> EnvSpec | None:
    """Only of an env that is played as it is registered. Arguments may hold secrets."""
    spec = find_spec(env.id)
    if not spec or env.kwargs or env.wrappers or env.exclusive or atari.is_game(spec):
        return None
    return spec if isinstance(spec.entry_point, str) else None
