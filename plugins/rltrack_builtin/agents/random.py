import torch
from torch import Tensor

from rltrack import Baseline
from rltrack.nn import Categorical, MultiCategorical, masked


class RandomPolicy(Baseline):
    """Takes each legal action with the same probability."""

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        shape, branches = (obs.shape[0], self.task.action_size), self.task.action_branches
        if not self.task.discrete:
            return 2 * self.random.uniform(*shape) - 1
        logits = masked(torch.zeros(shape, device=obs.device), mask)
        policy = MultiCategorical(logits, branches) if branches else Categorical(logits)
        return policy.sample(self.random)
