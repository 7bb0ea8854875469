"""Fitting the preset for unknown envs to a config, which may have been written without it."""

from collections.abc import Sequence
from contextlib import suppress

from rltrack.config.ranges import parse_range
from rltrack.config.settings import SPACE, Setting
from rltrack.errors import InputError
from rltrack.plugin.options import Options, parse_number


def giving_way(
    preset: Sequence[Setting], given: Sequence[Setting], agent: type[Options]
) -> list[Setting]:
    """The preset's settings, less those that would clash with what the user sets or searches."""
    own = {setting.key: setting for setting in given}
    # Only rltrack writes this key. Its files are whole, and options added since must stay off.
    is_whole = any(one.key == "env.import_paths" and one.layer == "file" for one in given)
    if is_whole and "preset" in own:
        return []

    searched = {setting.path[2] for setting in given if setting.path[:-1] == SPACE}

    def clashes(setting: Setting) -> bool:
        match setting.key:
            case "env.normalize_reward":
                return bool({"env.reward_scale", "env.clip_reward"} & {*own, *searched})
            case "env.normalize_obs":  # `auto` would be settled for the untuned encoder alone
                return bool({"agent.encoder", "agent.encoder.name"} & searched)
            case "agent.n_steps" if "n_steps" in agent.model_fields:
                plain = agent.model_fields["n_steps"].default
                return bool(min(_largest_batch(own), plain) > setting.value)
        return False

    return [setting for setting in preset if not clashes(setting)]


def _largest_batch(own: dict[str, Setting]) -> float:
    sizes = [own["agent.batch_size"].value] if "agent.batch_size" in own else []
    if searched := own.get("tune.space.agent.batch_size"):
        with suppress(InputError):  # the study's checks say what is wrong with it
            sizes += parse_range(searched.value).examples()
    return max((parse_number(str(size)) or 0 for size in sizes), default=0)
