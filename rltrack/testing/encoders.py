"""The check that an encoder's features fit the networks behind it."""

import torch

from rltrack.nn.encoders import new_encoder
from rltrack.plugin.task import ActionKind
from rltrack.testing.subject import Subject, require, train
from rltrack.training.plan import Plan

_ROWS = 7


def check_encoder_shapes(subject: Subject, actions: ActionKind) -> None:
    """It takes a batch of any size, and treats each row by itself."""
    plan = Plan(subject.brief_config(actions))
    encoder = new_encoder(plan.task, plan.agent_options)
    assert encoder is not None
    obs = torch.rand(_ROWS, *plan.task.obs_shape)
    obs = (obs * 255).byte() if plan.task.obs_is_image else obs
    with torch.no_grad():
        together, again, alone = encoder(obs), encoder(obs), encoder(obs[:1])
    for rows, features in ((_ROWS, together), (1, alone)):
        shape, wanted = tuple(features.shape), (rows, encoder.n_out)
        require(shape == wanted, f"It gave features of shape {shape}, not {wanted}.")
    require(together.isfinite().all(), "It gave features that are not finite.")
    require(
        together.equal(again),
        "It gave two results for one batch outside an update. Draw only if self.training.",
    )
    require(
        torch.allclose(together[:1], alone, rtol=1e-3, atol=1e-4),
        "A row's features depend on the other rows of its batch. The first axis holds the rows: "
        "torch's attention and recurrent layers need batch_first=True.",
    )
    with subject.run(plan.config) as run:
        train(run)
