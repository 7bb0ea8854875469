"""Converting the hyperparameter files of RL Baselines3 Zoo to rltrack's keys."""

import ast
import logging
from collections.abc import Sequence
from math import gcd
from pathlib import Path
from typing import Any

from rltrack.config.env_names import find_spec
from rltrack.config.settings import Setting, from_values, latest
from rltrack.config.yaml_io import read_yaml
from rltrack.core.options import parse_number
from rltrack.errors import InputError, describe, suggest

# What Stable-Baselines3 and sb3-contrib take where an entry is silent, by their own names.
# `policy_kwargs` are among them. A key that an algorithm lacks here cannot be carried over.


_ALL = {"gamma": 0.99, "activation_fn": "ReLU", "net_arch": [64, 64]}
_SDE = {"use_sde": False, "sde_sample_freq": -1, "use_expln": False}
_ON_POLICY = {
    **_ALL,
    **_SDE,
    "activation_fn": "Tanh",
    "ortho_init": True,
    "log_std_init": 0.0,
    "ent_coef": 0.0,
    "vf_coef": 0.5,
    "max_grad_norm": 0.5,
}
_REPLAY = {
    **_ALL,
    "buffer_size": 1_000_000,
    "learning_starts": 100,
    "batch_size": 256,
    "train_freq": 1,
    "gradient_steps": 1,
    "n_steps": 1,
    "optimize_memory_usage": False,
    "replay_buffer_class": None,
    "replay_buffer_kwargs": {},
}
_CONTINUOUS = {**_REPLAY, "learning_rate": 1e-3, "noise_type": None, "noise_std": None}
_DDPG = {**_CONTINUOUS, "tau": 0.005, "net_arch": [400, 300]}
_SOFT = {
    **_CONTINUOUS,
    **_SDE,
    "ent_coef": "auto",
    "target_entropy": "auto",
    "log_std_init": -3,
    "use_sde_at_warmup": False,
    "n_critics": 2,
}
_SAC = {**_SOFT, "learning_rate": 3e-4, "tau": 0.005, "net_arch": [256, 256]}
_PPO = {
    **_ON_POLICY,
    "learning_rate": 3e-4,
    "n_steps": 2048,
    "batch_size": 64,
    "n_epochs": 10,
    "gae_lambda": 0.95,
    "clip_range": 0.2,
    "normalize_advantage": True,
}
DEFAULTS: dict[str, dict[str, Any]] = {
    "a2c": {
        **_ON_POLICY,
        "learning_rate": 7e-4,
        "n_steps": 5,
        "gae_lambda": 1.0,
        "normalize_advantage": False,
        "use_rms_prop": True,
    },
    "ppo": _PPO,
    "ppo_lstm": {
        **_PPO,
        "n_steps": 128,
        "batch_size": 128,
        "lstm_hidden_size": 256,
        "enable_critic_lstm": True,
    },
    "dqn": {
        **_REPLAY,
        "learning_rate": 1e-4,
        "batch_size": 32,
        "train_freq": 4,
        "tau": 1.0,
        "target_update_interval": 10_000,
        "exploration_fraction": 0.1,
        "exploration_initial_eps": 1.0,
        "exploration_final_eps": 0.05,
        "max_grad_norm": 10,
    },
    "ddpg": {**_DDPG, "n_critics": 1},
    "td3": {
        **_DDPG,
        "n_critics": 2,
        "policy_delay": 2,
        "target_policy_noise": 0.2,
        "target_noise_clip": 0.5,
    },
    "sac": _SAC,
    "tqc": {**_SAC, "n_quantiles": 25, "top_quantiles_to_drop_per_net": 2},
    "crossq": {**_SOFT, "policy_delay": 3, "net_arch": {"pi": [256, 256], "qf": [1024, 1024]}},
}


def read_mapping(key: str, value: Any) -> dict[str, Any]:
    """From a mapping, or text like `dict(net_arch=[64], activation_fn=nn.ReLU)`."""
    if isinstance(value, str):
        try:
            value = _value_of(ast.parse(value.strip(), mode="eval").body)
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
            raise InputError(
                f"{key} should hold only dict(...), lists, numbers, text and names."
            ) from error
    if not isinstance(value, dict):
        raise InputError(f"{key} should be a mapping, as in dict(a=1).")
    return dict(value)


def _value_of(node: ast.expr | None) -> Any:
    """A name such as `nn.ReLU` becomes its last word."""
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {one.arg: _value_of(one.value) for one in keywords}
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_value_of, keys), map(_value_of, values), strict=True))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value_of(item) for item in items]
        case ast.Name(id=name) | ast.Attribute(attr=name, value=ast.Name() | ast.Attribute()):
            return name
    return ast.literal_eval(node)  # type: ignore[arg-type]


_SAME = (
    *("gamma", "tau", "batch_size", "learning_starts", "target_update_interval", "policy_delay"),
    *("n_epochs", "gae_lambda", "max_grad_norm", "normalize_advantage", "use_sde", "log_std_init"),
    *("target_policy_noise", "target_noise_clip", "n_quantiles"),
)
_RENAMED = {
    **{key: f"agent.{key}" for key in _SAME},
    "vf_coef": "agent.value_coef",
    "top_quantiles_to_drop_per_net": "agent.dropped_quantiles",
    "lstm_hidden_size": "agent.memory_width",
    "buffer_size": "buffer.capacity",
    "exploration_initial_eps": "noise.start",
    "exploration_final_eps": "noise.end",
    "n_timesteps": "steps",
    "n_envs": "env.n_envs",
    "env_kwargs": "env.kwargs",
}
_OF_THE_ZOO: dict[str, Any] = {
    "n_timesteps": None,
    "n_envs": 1,
    "policy": "MlpPolicy",
    "normalize": False,
    "env_kwargs": {},
    "env_wrapper": [],
    "frame_stack": None,
}
_NEAR = {
    "use_expln": "the noise's deviation is always the exponential of its logarithm",
    "use_sde_at_warmup": "actions are uniformly random until learning starts",
    "enable_critic_lstm": "the actor and the critic share one LSTM",
}
_ACTIVATIONS = {"ReLU": "relu", "LeakyReLU": "leaky_relu", "ELU": "elu", "Tanh": "tanh"}
_NOISES: dict[str | None, dict[str, Any]] = {
    None: {"name": "none"},
    "normal": {"name": "normal"},
    "ornstein-uhlenbeck": {"name": "ou", "dt": 0.01},
}
_OWN_WRAPPERS = {"rl_zoo3.wrappers.YAMLCompatResizeObservation": "ResizeObservation"}
_ATARI = "stable_baselines3.common.atari_wrappers.AtariWrapper"
_CNN_FEATURES = 512


class Conversion:
    """Converts one entry, or raises InputError. `differences` lists what is only approximate."""

    def __init__(self, algorithm: str, entry: dict[str, Any]) -> None:
        given = dict(entry)
        given |= read_mapping("policy_kwargs", given.pop("policy_kwargs", {}))
        if algorithm == "ppo" and "Lstm" in str(given.get("policy")):
            algorithm = "ppo_lstm"
        defaults = _OF_THE_ZOO | DEFAULTS[algorithm]
        if unknown := [str(key) for key in given if key not in defaults]:
            raise InputError(f"{', '.join(unknown)} cannot be carried over to rltrack.")
        if "n_timesteps" not in given:
            raise InputError("n_timesteps is missing.")
        self._algorithm, self._given, self._all = algorithm, given, defaults | given

        self.differences = [f"{key}: {how}" for key, how in _NEAR.items() if self._all.get(key)]
        self.config = {new: self._all[old] for old, new in _RENAMED.items() if old in self._all}
        self.config["preset"] = "none"
        self._convert_env()
        self._convert_networks()
        if self._all.get("sde_sample_freq", -1) > 0:
            self._set(sde_sample_freq=self._all["sde_sample_freq"])
        if "buffer_size" in self._all:
            self._convert_replay()
            self._convert_exploration()
        else:
            self._convert_rollout()

    def _set(self, **options: Any) -> None:
        self.config |= {f"agent.{key}": value for key, value in options.items()}

    def _choice(self, key: str, choices: dict[Any, Any]) -> Any:
        if self._all[key] not in list(choices):
            raise InputError(f"{key}: {self._all[key]} cannot be carried over to rltrack.")
        return choices[self._all[key]]

    def _schedule(self, key: str) -> tuple[float, bool]:
        """The first value, and whether it falls to zero."""
        text = str(self._all[key])
        try:
            return float(text.removeprefix("lin_")), text.startswith("lin_")
        except ValueError:
            raise InputError(f"{key}: {text} is neither a number nor like lin_0.001.") from None

    def _convert_env(self) -> None:
        normalize = self._all["normalize"]
        parts = {} if isinstance(normalize, bool) else read_mapping("normalize", normalize)
        for part in ("obs", "reward"):
            self.config[f"env.normalize_{part}"] = parts.pop(f"norm_{part}", bool(normalize))
        if parts:
            raise InputError(f"{', '.join(parts)} in normalize cannot be carried over to rltrack.")

        listed, frames, wrappers = self._all["env_wrapper"], self._all["frame_stack"], []
        for wrapper in listed if isinstance(listed, list) else [listed]:
            named: dict[str, Any] = wrapper if isinstance(wrapper, dict) else {wrapper: {}}
            [(path, arguments)] = named.items()
            if path == _ATARI:
                self.config["env.clip_reward"], frames = True, None
                self.differences.append(
                    "AtariWrapper: rltrack's own preprocessing stacks four frames, and an episode "
                    "is a whole game"
                )
            else:
                name = _OWN_WRAPPERS.get(path) or ":".join(path.rsplit(".", 1))
                wrappers.append({"name": name, **arguments})
        if frames:
            stack = {"stack_size": frames, "padding_type": "zero"}
            wrappers.append({"name": "FrameStackObservation", **stack})
        self.config["env.wrappers"] = wrappers

    def _convert_networks(self) -> None:
        has_cnn = str(self._all["policy"]).startswith("Cnn")
        layers = self._given.get("net_arch", []) if has_cnn else self._all["net_arch"]
        each = layers if isinstance(layers, dict) else {"pi": layers}
        actor = [*[_CNN_FEATURES] * has_cnn, *each.get("pi", [])]
        if not actor or each.get("vf", each.get("pi")) != each.get("pi"):
            raise InputError(
                f"net_arch: {layers} cannot be carried over. rltrack needs a hidden layer, and the "
                "same ones for pi and vf."
            )
        self._set(hidden=actor, activation=self._choice("activation_fn", _ACTIVATIONS))
        if "qf" in each:
            self._set(critic_hidden=[*[_CNN_FEATURES] * has_cnn, *each["qf"]])
        rate, decays = self._schedule("learning_rate")
        has_critics = "n_critics" in self._all
        self._set(
            lr_decay=decays,
            **dict.fromkeys(["actor_lr", "critic_lr"] if has_critics else ["lr"], rate),
        )
        if self._algorithm == "tqc":
            self._set(n_critics=self._all["n_critics"])
        elif has_critics:
            self._choice("n_critics", {DEFAULTS[self._algorithm]["n_critics"]: None})

    def _convert_rollout(self) -> None:
        given = self._all
        self._set(n_steps=given["n_steps"], ent_coef=given["ent_coef"], eps=1e-5)
        self._set(init="orthogonal" if given["ortho_init"] else "torch")
        if self._algorithm == "a2c":
            self._set(optimizer="rmsprop" if given["use_rms_prop"] else "adam")
            return
        clip_range, decays = self._schedule("clip_range")
        batch_size = min(given["batch_size"], given["n_steps"] * given["n_envs"])
        self._set(clip_range=clip_range, clip_range_decay=decays, batch_size=batch_size)
        if self._algorithm == "ppo_lstm":
            self._set(memory="lstm", sequence_length=gcd(given["n_steps"], batch_size, 16))

    def _convert_replay(self) -> None:
        given = self._all
        often, updates = given["train_freq"], given["gradient_steps"]
        count, unit = often if isinstance(often, list) else (often, "step")
        if unit == "episode" and updates == -1:
            count, unit = 1, "step"
            self.differences.append("train_freq: an update follows each step, not its episode")
        count *= given["n_envs"]
        self._set(train_freq=count, train_freq_unit=f"{unit}s")
        self._set(gradient_steps=count if updates == -1 else updates)

        name = self._choice("replay_buffer_class", {None: "uniform", "HerReplayBuffer": "her"})
        options = read_mapping("replay_buffer_kwargs", given["replay_buffer_kwargs"])
        if "goal_selection_strategy" in options:
            options["strategy"] = options.pop("goal_selection_strategy")
        self.config["buffer"] = {"name": name, "n_step": given["n_steps"], **options}

    def _convert_exploration(self) -> None:
        given = self._all
        if self._algorithm == "dqn":
            steps = given["exploration_fraction"] * given["n_timesteps"]
            self.config["noise.decay_steps"] = max(round(steps), 1)
            return
        self.config["noise"] = self._choice("noise_type", _NOISES)
        if given["noise_type"]:
            self.config["noise.sigma"] = given["noise_std"]
        if "ent_coef" in given:
            text = str(given["ent_coef"])
            first = text.removeprefix("auto").removeprefix("_") or 1.0
            self._set(ent_coef=float(first), learn_ent_coef=text.startswith("auto"))
            if given["target_entropy"] != "auto":
                self._set(target_entropy=given["target_entropy"])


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
