"""One of the Zoo's entries as rltrack's keys."""

from math import gcd
from typing import Any

from rltrack.config.zoo.defaults import DEFAULTS
from rltrack.config.zoo.literals import read_mapping
from rltrack.errors import InputError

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
    """Raises InputError for what it cannot carry over. `differences` are near misses."""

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
