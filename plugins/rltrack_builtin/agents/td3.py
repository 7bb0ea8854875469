import torch
from torch import Tensor, nn

from rltrack import Agent, Batch, Task, Update, option
from rltrack.nn import Network, Optimizer, Target
from rltrack_builtin.agents.actor_critic import ActorCriticConfig, Critics


class TD3(Agent):
    """Twin delayed DDPG (Fujimoto et al., 2018)."""

    actions = ("continuous",)
    default_noise = "normal"
    traceable = True

    class Config(ActorCriticConfig):
        policy_delay: int = option(2, "Critic updates per actor update", gt=0)
        target_policy_noise: float = option(
            0.2, "Deviation of the noise on target actions", ge=0, search="uniform(0.05, 0.4)"
        )
        target_noise_clip: float = option(0.5, "Bound on that noise", ge=0)

    config: Config

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self.update_delay = config.policy_delay
        self.actor = nn.Sequential(Network(task, task.action_size, config), nn.Tanh())
        self.critics = Critics(2, task, config.for_critic())
        self.target_actor, self.target_critics = Target(self.actor), Target(self.critics)
        self.actor_optimizer = Optimizer(
            self.actor.parameters(), config.actor_lr, config, self.clock
        )
        self.critic_optimizer = Optimizer(
            self.critics.parameters(), config.critic_lr, config.for_critic(), self.clock
        )

    def act(self, obs: Tensor) -> Tensor:
        return self.actor(obs)

    def update(self, batch: Batch) -> Update:
        with torch.no_grad():
            target = self.td_target(batch)
        values = self.critics(batch.obs, batch.action)
        loss = self.critic_loss(batch, values, target)
        self.critic_optimizer.minimize(loss)
        metrics = {"loss/critic": loss, "value/q": values.mean()}
        return Update(metrics, priority=(values - target).abs().mean(0))

    def delayed_update(self, batch: Batch) -> Update:
        loss = self.actor_loss(batch, self.actor(batch.obs))
        self.actor_optimizer.minimize(loss)
        self.target_actor.follow(self.config.tau)
        self.target_critics.follow(self.config.tau)
        return Update({"loss/actor": loss})

    def td_target(self, batch: Batch) -> Tensor:
        """r + γ min Q⁻(s', μ⁻(s') + clipped noise)."""
        bound = self.config.target_noise_clip
        noise = self.config.target_policy_noise * self.random.normal(*batch.action.shape)
        next_action = self.target_actor(batch.next_obs) + noise.clamp(-bound, bound)
        next_value = self.target_critics(batch.next_obs, next_action.clamp(-1, 1)).amin(0)
        return batch.reward + batch.discount * next_value

    def critic_loss(self, batch: Batch, values: Tensor, target: Tensor) -> Tensor:
        """`values` is Q(s, a), by critic and row."""
        return (batch.weight * (values - target).square().sum(0)).mean()

    def actor_loss(self, batch: Batch, action: Tensor) -> Tensor:
        """`action` is the actor's own, μ(s)."""
        return -self.critics.each[0](batch.obs, action).mean()
