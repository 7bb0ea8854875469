"""The settings under `agent.encoder`, where a name may stand alone as it does for `agent`."""

from collections.abc import Sequence
from dataclasses import replace

from rltrack.config.settings import ENCODER, ENCODER_NAME, Setting
from rltrack.plugin.references import anchor


def for_last_encoder(settings: Sequence[Setting]) -> list[Setting]:
    """With `agent.encoder.name` spelled out, and without what was set for a replaced encoder.

    So a flag or a trial can choose another encoder than a file, which has all the options of its
    own. `_flatten` cannot do this: to an agent from a plugin, `encoder` may mean something else.
    """
    kept: list[Setting] = []
    for given in settings:
        is_name = given.path == ENCODER and given.written not in (None, {})
        setting = replace(given, path=ENCODER_NAME) if is_name else given
        if setting.path == ENCODER_NAME:
            names = [one for one in kept if one.path == ENCODER_NAME]
            outdone = {one.layer for one in names if _name(one) != _name(setting)} - {setting.layer}
            kept = [one for one in kept if not (one.path[:2] == ENCODER and one.layer in outdone)]
        kept.append(setting)
    return kept


def _name(setting: Setting) -> str:
    """As it is written, since one that is overridden needs no variable."""
    return anchor(str(setting.written).strip(), setting.folder).lower()
