"""The work that the speed benchmarks give to rltrack and to its rivals alike."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np

_STEPS_OF_DECAY = 200  # a random action would spare the rivals their network


@dataclass(frozen=True)
class Workload:
    """`options` have the same name and meaning in rltrack, Stable-Baselines3 and SBX."""

    agent: str
    env: str
    width: int
    """Of both hidden layers."""
    options: dict[str, Any]
    n_envs: int = 1
    is_vector: bool = False
    """Whether rltrack gets the copies as one of Gymnasium's vector envs."""
    preset: str = "none"
    """It gives what `options` leave open."""

    @property
    def cycle(self) -> int:
        """The steps from one burst of updates to the next."""
        return self.options.get("train_freq") or self.options["n_steps"] * self.n_envs

    def config(self, steps: int, n_seeds: int = 1, *, as_own_env: bool = False) -> dict[str, Any]:
        """For rltrack. An env of one's own gets the defaults, which normalize."""
        env: dict[str, Any] = {"id": self.env, "n_envs": self.n_envs}
        if self.is_vector:  # not CartPole's native one, which the rivals cannot use
            kwargs = {"id": self.env, "num_envs": self.n_envs, "vectorization_mode": "sync"}
            env = {"id": "gymnasium:make_vec", "kwargs": kwargs}
        if as_own_env:
            env |= {"id": f"{__file__}:own_env", "kwargs": {"like": self.env}}
        return {
            "preset": "auto" if as_own_env else self.preset,
            "env": env,
            "agent": {"name": self.agent, "hidden": [self.width] * 2, **self.options},
            **({"noise.decay_steps": _STEPS_OF_DECAY} if self.agent == "dqn" else {}),
            "steps": steps,
            "seeds": list(range(n_seeds)),
        }

    def rival(self, library: str, steps: int, **settings: Any) -> Any:
        """A model of `stable_baselines3` or `sbx`."""
        import torch
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.noise import NormalActionNoise

        torch.set_num_threads(1)
        options = self.options | {"policy_kwargs": {"net_arch": [self.width] * 2}}
        if self.agent != "ppo":
            options["buffer_size"] = 100_000
        if self.agent == "td3":
            options["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, 0.2))
        if self.agent == "dqn":
            options["exploration_fraction"] = _STEPS_OF_DECAY / steps
            if library == "sbx":
                del options["max_grad_norm"]  # it cannot clip
        algorithm = getattr(import_module(library), self.agent.upper())
        return algorithm("MlpPolicy", make_vec_env(self.env, self.n_envs), **options, **settings)

    def in_rltools(self, steps: int) -> Any:
        """Its training state. It warms up for a batch, and needs a process without torch."""
        import rltools

        def make_env() -> gymnasium.Env[Any, Any]:
            return gymnasium.wrappers.RescaleAction(gymnasium.make(self.env), -1, 1)

        own = {"EXPLORATION_NOISE": 0.2} if self.agent == "td3" else {}
        module = getattr(rltools, self.agent.upper())(
            make_env,
            enable_evaluation=False,
            interface_name=f"width{self.width}",  # so that each keeps its own build
            STEP_LIMIT=steps,
            REPLAY_BUFFER_CAP=100_000,
            **dict.fromkeys(["ACTOR_BATCH_SIZE", "CRITIC_BATCH_SIZE"], self.options["batch_size"]),
            **dict.fromkeys(["ACTOR_HIDDEN_DIM", "CRITIC_HIDDEN_DIM"], self.width),
            **own,
        )
        return module.State(0)


def own_env(like: str) -> gymnasium.Env[Any, Any]:
    """The same env and wrappers as its id gives, under a name that no preset knows."""
    spec = replace(gymnasium.spec(like), order_enforce=False)
    return gymnasium.make(spec, disable_env_checker=True)


def _replay(batch_size: int, train_freq: int = 1, gradient_steps: int = 1) -> dict[str, Any]:
    return {
        "batch_size": batch_size,
        "train_freq": train_freq,
        "gradient_steps": gradient_steps,
        "learning_starts": 100,
    }


_DQN = {"tau": 1.0, "target_update_interval": 500, "max_grad_norm": 10}
_PPO = {"n_steps": 128, "batch_size": 256, "n_epochs": 4}

WORKLOADS = {
    "dqn": Workload("dqn", "CartPole-v1", 64, _replay(64) | _DQN),
    "td3": Workload("td3", "Pendulum-v1", 64, _replay(128) | {"policy_delay": 2}),
    "ppo": Workload("ppo", "CartPole-v1", 64, _PPO, n_envs=8),
    "sac-hopper": Workload("sac", "Hopper-v5", 256, _replay(256), preset="auto"),
    "ppo-vector": Workload("ppo", "CartPole-v1", 64, _PPO | {"batch_size": 2048}, 64, True),
    "dqn-wide": Workload("dqn", "CartPole-v1", 256, _replay(64, 256, 128) | _DQN),
    "sac-wide": Workload("sac", "Pendulum-v1", 256, _replay(256)),
}
