"""Small pieces of maths that several agents share."""

import torch
from torch import Tensor
from torch.nn.functional import pad

ILLEGAL = -1e9  # finite, or an entropy would multiply zero by infinity


def pick(values: Tensor, index: Tensor) -> Tensor:
    """`values[..., index]`, with its own index for each row."""
    # A masked sum has a cheaper gradient than gather's scatter, and a deterministic one on a GPU.
    chosen = torch.arange(values.shape[-1], device=values.device) == index.unsqueeze(-1)
    return torch.where(chosen, values, 0.0).sum(-1)


def masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Logits or values, with those of illegal actions far below the rest. No mask changes none."""
    return scores if mask is None else torch.where(mask, scores, ILLEGAL)


def huber(error: Tensor, threshold: Tensor | float = 1.0) -> Tensor:
    """Half the square of `error` up to `threshold`, and linear beyond it (Huber, 1964)."""
    size = error.abs()
    return torch.where(size < threshold, error.square() / 2, threshold * (size - threshold / 2))


def advantages(td_error: Tensor, decay: Tensor) -> Tensor:
    """Solve A[t] = td_error[t] + decay[t]·A[t + 1], which is GAE (Schulman et al., 2016).

    Each pass doubles the span that is summed, so a rollout takes log₂(n) passes rather than n.
    """
    total, span = td_error, 1
    while span < len(total):
        total = total + decay * pad(total[span:], (0, span))
        decay = decay * pad(decay[span:], (0, span))
        span *= 2
    return total
