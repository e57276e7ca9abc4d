"""Episodes contrived so that rounding would hide the size of their gradient."""

import pytest
import torch
from torch import nn

from ppmarl.nn.dp_sgd import Clipping, PrivateTrainable


@pytest.mark.parametrize("size", [10.0**power for power in range(2, 20)])
def test_steps_that_nearly_cancel_cannot_pass_the_clipping_norm(size):
    """Two large steps pull opposite ways. In float32, their Gram matrix loses what is left."""
    private = PrivateTrainable(nn.Linear(2, 1), "cpu", Clipping(2, 1.0, 1.0, 1), [2])
    steps, signs = torch.tensor([[size, 4.8], [size, 0.0]]), torch.tensor([[1.0], [-1.0]])
    clipped = private.clipped_sum(signs * private.forward(steps))  # Unclipped, it is 2.4.
    assert clipped.norm() <= 1 + 1e-6
    if size <= 1e5:
        assert clipped.tolist() == pytest.approx([0, 1, 0], abs=1e-3)


def test_an_in_place_activation_on_a_view_is_differentiated():
    module = nn.Sequential(nn.Unflatten(1, (2, 3)), nn.Linear(3, 4), nn.ReLU(True), nn.Flatten())
    rows = torch.randn(4, 6)
    due = torch.autograd.grad(module(rows).sum() / 2, list(module.parameters()))
    private = PrivateTrainable(module, "cpu", Clipping(2, 1e6, 1.0, 2), [6])
    clipped = private.clipped_sum(private.forward(rows).sum(dim=1))
    torch.testing.assert_close(clipped, torch.cat([x.ravel() for x in due]))
