"""The hand-written chain rule against autograd."""

import numpy as np
import pytest
import torch
from conftest import make_driver

from ppmarl.audit.counting import multiply_adds
from ppmarl.errors import ConfigError
from ppmarl.nn.networks import Network
from ppmarl.nn.passes import AutogradPasses, DensePasses
from ppmarl.nn.trainable import Trainable
from ppmarl.simulation.spaces import Field


@pytest.mark.parametrize("hidden", [(), (7,), (9, 4, 6)])
def test_dense_passes_equal_autograds(hidden):
    torch.manual_seed(len(hidden))
    network = Trainable(Network([Field("box", (5,), "float32")], 2, hidden, 3), "cpu")
    assert isinstance(network.passes, DensePasses)
    network.weights.mul_(3)
    features, action, pull = torch.randn(50, 5), torch.randn(50, 2), torch.randn(50, 3)
    array, pull = action.numpy(), pull.numpy()
    by_hand, by_autograd = (
        (x.trace(features, action), x.gradient(pull), x.slope(features, array, np.cos))
        for x in (network.passes, AutogradPasses(network))
    )
    torch.testing.assert_close(by_hand, by_autograd)


def test_climbing_equals_ascending_with_both_penalties():
    agent = make_driver(scheme="none", imitation=0.5, action_penalty=0.3).agents[0]
    behaviour, steps = agent.behaviour, []
    behaviour.trainable.descend = lambda gradient, rate: steps.append(gradient)
    rows = agent.memory.stored()
    rows.present[::3] = False
    batch = behaviour.batch(rows, rows.reward)
    slope = torch.randn_like(batch.action)
    behaviour.climb(batch, lambda action: slope.numpy(), 1)
    proposal = behaviour.propose(batch)
    behaviour.ascend(proposal, slope * proposal.action, 1)
    torch.testing.assert_close(*steps)


def test_epochs_repeat_the_steps_and_the_gain_scales_the_error():
    def critic_gradients(**settings):
        driver = make_driver(scheme="none", dp="none", local_steps=2, **settings)
        steps = []
        driver.agents[0].critic.trainable.descend = lambda x, rate: steps.append(x)
        driver.exchange(1)
        return torch.stack(steps)

    torch.testing.assert_close(
        critic_gradients(local_epochs=3, error_gain=2),
        2 * critic_gradients(local_epochs=1, error_gain=1).repeat(3, 1),
    )


def test_the_init_scale_shrinks_the_first_weights_of_a_critic_and_its_target():
    usual, small = (
        make_driver(scheme="none", warm=False, critic_init_scale=x).agents[0].critic.trainable
        for x in (1, 0.25)
    )
    expected = usual.weights.clone()
    expected[: 14 * 8] /= 4
    torch.testing.assert_close((small.weights, small.target_weights), (expected, expected))


def test_the_audit_counts_the_local_steps():
    def count(epochs):
        driver = make_driver(scheme="none", local_steps=1, local_epochs=epochs)
        return multiply_adds(lambda: driver.exchange(1))

    # By hand, for 12 observed numbers, 2 of action and 8 units. Inputs need no gradient.
    critic, actor = 14 * 8 + 8, 12 * 8 + 8 * 2
    fit, climb = 2 * critic + 8, 2 * actor + 8 * 2 + 2 * critic
    assert count(2) - count(1) == 3 * 64 * (fit + climb)


def test_dp_sgd_refuses_a_second_epoch():
    with pytest.raises(ConfigError, match="local_epochs must be 1"):
        make_driver(dp="sgd", local_epochs=2)
