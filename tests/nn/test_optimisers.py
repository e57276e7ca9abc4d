"""Adam and SOAP, against exact maths."""

import copy

import pytest
import torch
from torch import nn

from ppmarl.nn.optimisers import Adam, OptimiserSettings, Soap
from ppmarl.nn.trainable import Trainable

SOAP = OptimiserSettings(optimiser="soap")


def test_the_adam_step_follows_kingma_and_ba():
    network = Trainable(nn.Linear(4, 3), "cpu")
    expected, first, second = network.weights.clone(), 0, 0
    for step, gradient in enumerate(torch.randn(5, 15), 1):
        network.apply(gradient, 0.1)
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        expected -= 0.1 * first / (1 - 0.9**step) / ((second / (1 - 0.999**step)).sqrt() + 1e-8)
    torch.testing.assert_close(network.weights, expected)


@pytest.mark.parametrize("bias", [True, False])
def test_soap_steps_equally_along_each_singular_direction_of_a_steady_gradient(bias):
    left, right = (torch.linalg.qr(torch.randn(4, 4)).Q for _ in range(2))
    # Small, so that Adam's 1e-8 swamps the rounding errors between the directions.
    gradient = left @ torch.diag(torch.tensor([4e-5, 3e-5, 2e-5, 1e-5])) @ right

    def flat(matrix):
        return torch.cat([matrix[:, :3].ravel(), matrix[:, 3]]) if bias else matrix.ravel()

    network = Trainable(nn.Linear(4 - bias, 4, bias), "cpu", SOAP)
    for _ in range(60):
        before = network.weights.clone()
        network.apply(flat(gradient), 0.1)
        step = (before - network.weights) / 0.1
        torch.testing.assert_close(step, flat(left @ right), atol=0.01, rtol=0)


def test_soap_solves_a_regression_on_correlated_inputs_that_adam_crawls_through():
    mixing = torch.linalg.qr(torch.randn(8, 8)).Q
    inputs = torch.randn(200, 8) * torch.logspace(-1.5, 1, 8) @ mixing + 3
    goals = inputs @ torch.randn(8, 2) + 1

    def error_after_training(name):
        network = Trainable(
            nn.Linear(8, 2), "cpu", OptimiserSettings(optimiser=name, adam_betas=(0.5, 0.9))
        )
        for step in range(300):
            network.step((network.forward(inputs) - goals).square(), 0.1 * (1 - step / 300))
        return (network.module(inputs) - goals).square().mean()

    assert error_after_training("soap") < 0.25 * error_after_training("adam")


def test_soap_gives_plain_adam_to_wide_layers_and_filters():
    def weights_after_training(optimising):
        torch.manual_seed(0)
        network = Trainable(nn.Sequential(nn.Conv2d(1, 2, 3), nn.Linear(200, 2)), "cpu", optimising)
        for gradient in torch.randn(30, len(network.weights)):
            network.apply(gradient, 0.1)
        return network.weights

    torch.testing.assert_close(
        weights_after_training(SOAP), weights_after_training(OptimiserSettings())
    )


def test_soap_keeps_its_bases_orthogonal_with_dead_units_and_gradients_of_any_size():
    for _ in range(300):
        network = Trainable(nn.Linear(41, 41, bias=False), "cpu", SOAP)
        sizes = 10 ** (-8 * torch.rand(41, 1)) * (torch.rand(41, 1) < torch.rand(1))
        gradient = sizes * torch.randn(41, 41) * 10 ** (-16 * torch.rand(1))
        network.apply(gradient.ravel(), 0.1)
        for side in (1, 2):
            basis = torch.from_numpy(network.state_dict()[f"soap.0.{side}"])
            torch.testing.assert_close(basis.T @ basis, torch.eye(41), atol=1e-4, rtol=0)


def train_with(optimiser, module, steps):
    for _ in range(steps):
        module.zero_grad()
        module(torch.linspace(-1, 2, 12).reshape(3, 4)).square().sum().backward()
        optimiser.step()
    return nn.utils.parameters_to_vector(module.parameters())


def test_adam_is_a_torch_optimiser_that_equals_torchs_own():
    ours = nn.Linear(4, 3)
    theirs = copy.deepcopy(ours)
    expected = train_with(torch.optim.Adam(theirs.parameters(), 0.1, (0.5, 0.9)), theirs, 9)
    torch.testing.assert_close(
        train_with(Adam(ours.parameters(), 0.1, (0.5, 0.9)), ours, 9), expected
    )


def test_soap_continues_from_its_state_dict():
    module = nn.Linear(4, 3)
    train_with(first := Soap(module.parameters(), 0.1), module, 5)
    second = Soap((twin := copy.deepcopy(module)).parameters())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert train_with(second, twin, 40).equal(train_with(first, module, 40))
