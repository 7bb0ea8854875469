"""Finding an env's entry in one of the Zoo's files."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rltrack.config.env_names import find_spec
from rltrack.config.settings import Setting, from_values, latest
from rltrack.config.yaml_io import read_yaml
from rltrack.config.zoo.conversion import Conversion
from rltrack.config.zoo.defaults import DEFAULTS
from rltrack.errors import InputError, describe, suggest
from rltrack.plugin.options import parse_number

_log = logging.getLogger("rltrack")


def with_zoo(settings: Sequence[Setting], file: str | Path | None) -> list[Setting]:
    """The settings, after those of the file's entry for their env."""
    if file is None:
        return list(settings)
    agent, env = (latest(settings, *key) for key in (("agent", "name"), ("env", "id")))
    if not (agent and env):
        raise InputError("--from-zoo needs an agent and an env, such as `dqn CartPole-v1`.")
    algorithm = {"ddqn": "dqn"}.get(name := str(agent.value).lower(), name)
    if algorithm not in DEFAULTS:
        raise InputError(f"The Zoo has no entries for the agent {agent.value}.")

    document = read_yaml(Path(file))
    key = _key_for(str(env.value), document.data, file)
    origin = f"{file}, {key}"
    try:
        conversion = Conversion(algorithm, document.data[key] | _length(settings))
    except InputError as error:
        raise InputError(f"{origin}, read for {algorithm}: {error}") from error
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{origin}: a value is not as the Zoo has it. {describe(error)}"
        ) from error
    for difference in conversion.differences:
        _log.warning("Unlike in the Zoo, %s.", difference)
    return [*from_values(conversion.config, origin, "file"), *settings]


def _length(settings: Sequence[Setting]) -> dict[str, float]:
    """As under the Zoo's -n, exploration takes its fraction of the steps that are asked for."""
    given = latest(settings, "steps")
    steps = parse_number(str(given.value)) if given else None
    return {"n_timesteps": steps} if steps else {}


def _key_for(env: str, entries: object, file: str | Path) -> str:
    if not isinstance(entries, dict):
        raise InputError(f"{file} should hold an entry for each env, as the Zoo's files do.")
    env_id = env.rpartition(":")[2]
    if env_id in entries:
        return env_id
    spec = find_spec(env)
    key = "atari" if spec and str(spec.entry_point).startswith("ale_py.") else "default"
    hint = suggest(env_id, map(str, entries))
    if key not in entries:
        raise InputError(f"{file} has no entry for {env_id}. {hint}".strip())
    if key == "default":
        _log.warning(
            "Warning: %s has no entry for %s, so `default` is used. %s", file, env_id, hint
        )
    return key
