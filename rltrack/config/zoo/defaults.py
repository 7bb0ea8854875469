"""What Stable-Baselines3 and sb3-contrib take where an entry is silent, by their own names.

`policy_kwargs` are among them. A key that an algorithm lacks here cannot be carried over.
"""

from typing import Any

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
