import torch
from torch import Tensor, nn

from rltrack import Agent, Batch, Task, Update
from rltrack.nn import Network, Optimizer, Target
from rltrack_builtin.agents.actor_critic import ActorCriticConfig


class DDPG(Agent):
    """Deep deterministic policy gradient (Lillicrap et al., 2016)."""

    actions = ("continuous",)
    default_noise = "ou"
    traceable = True

    Config = ActorCriticConfig
    config: ActorCriticConfig

    def __init__(self, config: ActorCriticConfig, task: Task) -> None:
        super().__init__(config, task)
        self.actor = nn.Sequential(Network(task, task.action_size, config), nn.Tanh())
        self.critic = Network(task, 1, config.for_critic(), takes_action=True)
        self.target_actor, self.target_critic = Target(self.actor), Target(self.critic)
        self.actor_optimizer = Optimizer(
            self.actor.parameters(), config.actor_lr, config, self.clock
        )
        self.critic_optimizer = Optimizer(
            self.critic.parameters(), config.critic_lr, config.for_critic(), self.clock
        )

    def act(self, obs: Tensor) -> Tensor:
        return self.actor(obs)

    def update(self, batch: Batch) -> Update:
        with torch.no_grad():
            target = self.td_target(batch)
        value = self.critic(batch.obs, batch.action).squeeze(-1)
        critic_loss = self.critic_loss(batch, value, target)
        self.critic_optimizer.minimize(critic_loss)

        actor_loss = self.actor_loss(batch, self.actor(batch.obs))
        self.actor_optimizer.minimize(actor_loss)

        self.target_actor.follow(self.config.tau)
        self.target_critic.follow(self.config.tau)
        metrics = {"loss/critic": critic_loss, "loss/actor": actor_loss, "value/q": value.mean()}
        return Update(metrics, priority=(value - target).abs())

    def td_target(self, batch: Batch) -> Tensor:
        """r + γ Q⁻(s', μ⁻(s'))."""
        next_value = self.target_critic(batch.next_obs, self.target_actor(batch.next_obs))
        return batch.reward + batch.discount * next_value.squeeze(-1)

    def critic_loss(self, batch: Batch, values: Tensor, target: Tensor) -> Tensor:
        """`values` is Q(s, a) of each row."""
        return (batch.weight * (values - target).square()).mean()

    def actor_loss(self, batch: Batch, action: Tensor) -> Tensor:
        """`action` is the actor's own, μ(s)."""
        return -self.critic(batch.obs, action).mean()
