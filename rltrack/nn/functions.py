"""Small pieces of maths that several agents share."""

import torch
from torch import Tensor
from torch.nn.functional import pad

ILLEGAL = -1e9  # finite, or an entropy would multiply zero by infinity


def pick(values: Tensor, index: Tensor) -> Tensor:
    """Return one entry of each row.

    Args:
        values: A tensor with the choices along its last axis.
        index: The entry to take from each row.

    Example:
        q = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
        assert nn.pick(q, torch.tensor([1, 0])).tolist() == [2, 3]
    """
    # A masked sum has a cheaper gradient than gather's scatter, and a deterministic one on a GPU.
    chosen = torch.arange(values.shape[-1], device=values.device) == index.unsqueeze(-1)
    return torch.where(chosen, values, 0.0).sum(-1)


def masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Return scores in which illegal actions are far below all others.

    Args:
        scores: Logits or action values.
        mask: True for each legal action. With None, the scores are unchanged.

    Example:
        assert nn.masked(torch.tensor([9.0, 1.0]), torch.tensor([False, True])).argmax() == 1
    """
    return scores if mask is None else torch.where(mask, scores, ILLEGAL)


def huber(error: Tensor, threshold: Tensor | float = 1.0) -> Tensor:
    """Return the Huber loss of each error: quadratic for small ones, and linear for large ones.

    Args:
        error: The errors.
        threshold: Where the loss becomes linear.

    Example:
        assert nn.huber(torch.tensor([0.5, 3.0])).tolist() == [0.125, 2.5]
    """
    size = error.abs()
    return torch.where(size < threshold, error.square() / 2, threshold * (size - threshold / 2))


def advantages(td_error: Tensor, decay: Tensor) -> Tensor:
    """Return generalized advantage estimates: `A[t] = td_error[t] + decay[t] * A[t + 1]`.

    Args:
        td_error: The TD error of each row, in time order.
        decay: γλ for each row, and 0 where an episode ends.

    Example:
        assert nn.advantages(torch.ones(3), torch.tensor([0.5, 0, 0])).tolist() == [1.5, 1, 1]
    """
    # Each pass doubles the span that is summed, so n rows take log₂(n) passes.
    total, span = td_error, 1
    while span < len(total):
        total = total + decay * pad(total[span:], (0, span))
        decay = decay * pad(decay[span:], (0, span))
        span *= 2
    return total
