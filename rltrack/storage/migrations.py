"""Reading what earlier releases stored: 0.1.0 wrote format 1, and 0.2.0 format 2.

Each function takes stored data and returns it as this release would have written it. That is done
in memory, so old files stay whole until new ones replace them. A key that is merely missing from a
record or a manifest needs no code here: `Summary` and `Manifest` give it a default.

Every layer may import this module, so it imports none of them. Two steps need those layers, and
so lie there: `Member.load_state_dict` replaces the config in an old best policy, and `pack` refuses
a run whose manifest holds a secret.
"""

import math
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

from rltrack.redaction import STARS, secrets_in_urls

if TYPE_CHECKING:
    from rltrack.storage.manifest import Manifest

Data: TypeAlias = dict[str, Any]


# Checkpoints. They hold the mappings that `training.state.capture` makes, tagged under "$".


def migrate_checkpoint(state: Any, version: int) -> Any:
    if version == 1:
        state = _checkpoint_from_format_1(state)
    for member in state.get("members", ()) if isinstance(state, dict) else ():
        _add_missing_state(member, len(state["members"]))
    return state


def _checkpoint_from_format_1(state: Data) -> Data:
    return {
        "members": [_member_from_format_1(seed) for seed in state["seeds"]],
        "step": state.get("step"),
        "is_pruned": False,
        "engine": "eager" if state["is_eager"] else "compiled",
        "setting": state["setting"],
        "globals": state["globals"],
        "torch_rng": None,
    }


def _member_from_format_1(seed: Data) -> Data:
    parts = seed["learner"]["fields"]
    lane = dict(parts["lane"]["fields"])
    envs = parts["envs"]["state"]
    _set_defaults(envs, calls=zlib.compress(b""))
    for copy in _items(envs)["copies"]["items"]:
        _set_defaults(copy, calls_before=0, calls_after=_saved_dict(), is_over=False)
    return {
        "step": parts["steps"],
        "n_episodes": parts["episodes"],
        "n_updates": parts["updates"],
        "stop_reason": None,
        "memory": None,
        "agent": lane.pop("agent"),
        "learner": parts["lane"] | {"fields": lane},
        "warm_up_rng": parts["_warm_up_rng"],
        "callbacks": _saved_list(),
        "episode_log": seed["episodes"],
        "recent_metrics": _saved_dict(),
        **{name: parts[name] for name in ("envs", "buffer", "noise", "normalizer")},
        **{name: seed[name] for name in ("failure", "evaluations", "best")},
    }


def _add_missing_state(member: Data, n_members: int) -> None:
    """What a member's parts have come to save since 0.1.0 or 0.2.0."""
    if episode_log := member["episode_log"].get("state"):
        _set_defaults(episode_log, successes=_saved_list(), longest=0, was_evaluation_cut=False)
        _set_defaults(episode_log, own_seconds=_items(episode_log)["seconds"] / n_members)
    envs = member["envs"]["state"]
    _set_defaults(envs, carried=None)
    for copy in _items(envs)["copies"]["items"]:
        _set_defaults(copy, can_replay=True)
    if member["best"]:
        scores = (evaluation["items"][1] for evaluation in member["evaluations"]["items"])
        evaluation = {"return": max(scores, default=-math.inf), "cut_at": None}
        _set_defaults(member["best"], evaluation=_saved_dict(**evaluation))


def _saved_list() -> Data:
    return {"$": "list", "items": [], "maxlen": None}


def _saved_dict(**items: Any) -> Data:
    return {"$": "dict", "items": [[key, value] for key, value in items.items()]}


def _items(saved_dict: Data) -> Data:
    return dict(saved_dict["items"])


def _set_defaults(saved_dict: Data, **defaults: Any) -> None:
    present = _items(saved_dict)
    saved_dict["items"] += [[key, value] for key, value in defaults.items() if key not in present]


def has_prior(count: float) -> bool:
    """Whether normalization's statistics began as 1e-4 rows of N(0, 1), as up to 0.2.0.

    Those are of float32 numbers. They go on as they were, since weights have been fitted to them.
    """
    return count % 1 != 0


# Configs and manifests


def migrate_config(config: Any) -> Any:
    """A run from 0.1.0 goes on without action masks."""
    if isinstance(config, dict) and isinstance(config.get("env"), dict):
        return config | {"env": {"action_mask": False} | config["env"]}
    return config


def is_starred(text: str, is_secret: Callable[[str], bool]) -> bool:
    """0.1.0 stored stars for a secret in config.yaml and best.yaml."""
    if STARS not in text:
        return False
    in_urls = (text[part] for _, part in secrets_in_urls(text))
    return STARS in in_urls or (text == STARS and is_secret(text))


def secrets_in_manifest(
    manifest: "Manifest", leaves: Callable[[Any], Iterable[tuple[tuple[str, ...], Any]]]
) -> Data:
    """0.1.0 left them in the config. `leaves` lists the paths and values of a config."""
    config = manifest.definition.base or manifest.config
    searched = manifest.definition.tune.get("space", {})  # of which it has only untuned values
    found = {}
    for path, value in leaves(config):
        if (key := ".".join(path)) not in searched and "${" not in str(value):
            found[key] = value
            found |= {f"{key}.{name}": value[part] for name, part in secrets_in_urls(str(value))}
    return found


def migrate_checksum(stored: Any, checksum: Callable[[str], str]) -> str:
    """Up to 0.2.0, a variable that was a short number was stored in place of its checksum."""
    return stored if str(stored).startswith("#") else checksum(str(stored))


_BUILT_INS_OF_0_1_0 = {
    "agent": "a2c ddpg ddqn dqn gac ppo sac td3",
    "buffer": "prioritized rollout uniform",
    "noise": "epsilon none normal ou",
    "logger": "console mlflow tensorboard visdom",
    "objective": "auc best final seconds steps_to_solve",
    "sampler": "cmaes gp grid qmc random tpe",
    "pruner": "halving hyperband median none",
}


def was_built_in(kind: str, name: str) -> bool:
    """0.1.0 did not store which names were plugins', but it let no plugin have one of these."""
    return name in _BUILT_INS_OF_0_1_0.get(kind, "").split()


# Studies


def migrate_trials(trials: Data, params: Mapping[str, Any]) -> Data:
    """Of trials.json. 0.1.0 did not note whether the first objective is minimized."""
    return {"minimize": params["tune.objective"][0] in ("steps_to_solve", "seconds")} | trials


def repeated_trials(
    rows: Iterable[Mapping[str, Any]], identity: Callable[[Data], Hashable]
) -> set[int]:
    """The complete trials with an earlier one's config, which a study from 0.2.0 may have."""
    complete = {row["number"]: row["params"] for row in rows if row["state"] == "COMPLETE"}
    firsts = {identity(complete[n]): n for n in sorted(complete, reverse=True)}
    return complete.keys() - firsts.values()


def migrate_outcome(failure: str) -> str:
    """Of a failed trial. 0.1.0 kept only the reason, and only divergence is surely the config's."""
    return "diverged" if "Diverged" in failure else "lost"


def lacks_test_score(winner: Mapping[str, Any]) -> bool:
    """0.1.0 called a study finished even if an error had cut its winner's test short."""
    return bool(winner.get("test_seeds")) and winner["test_value"] is None


# The names of classes. Up to 0.2.0 they were stored with the private module that defined them.


_MODULES_OF_0_2_0 = {
    "analysis.verbs": "compare plot",
    "api": "ablate resume sweep train tune",
    "errors": "InputError RunFailedError",
    "nn.config": "ArchitectureConfig NetworkConfig",
    "nn.encoder": "Encoder",
    "nn.encoders": "CNN Flat",
    "nn.functions": "advantages huber masked pick",
    "nn.layers": "Dropout linear",
    "nn.networks": "Network",
    "nn.optimizer": "Optimizer",
    "nn.policies": "Categorical Gaussian MultiCategorical StochasticActor",
    "nn.recurrent": "Recurrent",
    "nn.state_dependent": "StateDependentActor StateDependentConfig",
    "nn.targets": "Every Target",
    "notebook.finding": "get runs",
    "plugin.agent": "Agent Update",
    "plugin.baselines": "Baseline",
    "plugin.buffer": "Buffer",
    "plugin.callback": "Callback Run",
    "plugin.episode": "Episode",
    "plugin.logger": "Histogram Logger MediaLogger Picture Point RunInfo",
    "plugin.noise": "Noise",
    "plugin.objective": "Objective SeedResult",
    "plugin.options": "Options option",
    "plugin.rows": "Rows",
    "plugin.saving": "saves",
    "plugin.schedule": "OffPolicyConfig OnPolicyConfig",
    "plugin.task": "Task",
    "policies.loading": "load",
    "policies.scoring": "evaluate",
    "replay.buffer": "ReplayBuffer",
    "replay.sum_tree": "SumTree",
}
_OLD_MODULE = {
    name: f"rltrack.{module}"
    for module, names in _MODULES_OF_0_2_0.items()
    for name in names.split()
}


def migrate_module(module: str, name: str) -> str:
    """Where to find the class or function that was stored as `module:name`."""
    package = "rltrack.nn" if module.startswith("rltrack.nn.") else "rltrack"
    if _OLD_MODULE.get(name) == module and name in import_module(package).__all__:
        return package
    if module.startswith("rltrack.plugin."):  # a private one, such as a part of a Task
        return module.replace(".plugin.", ".core.")
    return module


def fingerprinted_module(package: str, name: str) -> str:
    """What stands for a public name's module in a fingerprint, so that stored ones still match."""
    return _OLD_MODULE.get(name, package)
