import pytest
import torch

from rltrack.core.agent import Random, random_of_update
from rltrack.nn import Dropout
from support.engines import advance, assert_engines_agree, start


def test_it_zeroes_its_share_and_keeps_the_mean_in_an_update_alone():
    dropout, ones = Dropout(0.25), torch.ones(20_000)
    assert dropout(ones).equal(ones)
    token = random_of_update.set(Random(0))
    dropped = dropout(ones)
    random_of_update.reset(token)
    assert (dropped == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.02)


def trained(case="dqn", seeds=(0,), **options):
    runs, engine = start(case, False, seeds, **options)
    advance(runs, engine, 16)
    return runs[-1]


@pytest.mark.parametrize("options", [{"dropout": 0.5}, {"encoder": "support.encoders:Stock"}])
def test_a_seed_repeats_beside_another_and_acts_without_dropout(options):
    alone = trained(**options)
    assert alone.weights.equal(trained(seeds=(1, 0), **options).weights)
    obs = torch.randn(50, 4)
    assert alone.learner.agent.q(obs).equal(alone.learner.agent.q(obs))


def test_it_changes_what_is_learned():
    assert not trained(dropout=0.5).weights.equal(trained().weights)


def test_an_encoder_is_in_training_mode_during_updates():
    encoder = trained(encoder="support.encoders:Stock").learner.agent.q.shared.encoder
    assert encoder.after[0].running_mean.any()


def test_the_critics_can_have_their_own():
    agent = start("sac", False, [0], critic_dropout=0.1)[0][0].learner.agent
    owners = {
        name.split(".")[0] for name, module in agent.named_modules() if isinstance(module, Dropout)
    }
    assert owners == {"critics", "target_critics"}


@pytest.mark.slow
@pytest.mark.parametrize("case", ["dqn", "sac", "ppo"])
@pytest.mark.usefixtures("no_compiler")
def test_the_engines_agree_with_an_encoder_layer_norm_and_dropout(case):
    assert_engines_agree(case, encoder="support.encoders:Wide", layer_norm=True, dropout=0.2)
