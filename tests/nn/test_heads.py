import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Categorical, Normal

from ppmarl.nn.heads import make_head
from ppmarl.simulation.spaces import describe_agent

NONE = torch.zeros(0)


def head_of(space):
    return make_head(describe_agent("a", spaces.Discrete(2), space).action)


def test_a_box_head_is_torchs_normal():
    head, outputs, log_std = head_of(spaces.Box(0, 5, (3,))), torch.randn(50, 80, 3), torch.randn(3)
    draw = head.sample(outputs, log_std, NONE, np.random.default_rng(0))
    normal = Normal(outputs, log_std.exp())
    torch.testing.assert_close(
        head.log_prob_and_entropy(outputs, log_std, NONE, draw),
        (normal.log_prob(draw).sum(-1), normal.entropy().sum(-1)),
    )
    assert (draw - outputs).std(dim=(0, 1)) == pytest.approx(log_std.exp(), rel=0.05)
    assert torch.equal(head.from_draw(outputs), head.greedy(outputs, NONE))


def test_a_choice_head_is_torchs_categorical_over_the_legal_options():
    head, mask = head_of(spaces.MultiDiscrete([3, 2])), torch.tensor([1.0, 0, 1, 1, 1])
    outputs = torch.randn(5).expand(50, 80, 5)
    draw = head.sample(outputs, NONE, mask, np.random.default_rng(0))
    parts = [Categorical(logits=x) for x in (outputs + mask.log()).split([3, 2], dim=-1)]
    picks = head.to_env(head.from_draw(draw)).unbind(-1)
    torch.testing.assert_close(
        head.log_prob_and_entropy(outputs, NONE, mask, draw),
        (sum(map(Categorical.log_prob, parts, picks)), sum(x.entropy() for x in parts)),
    )
    expected = torch.cat([x.probs[0, 0] for x in parts])
    assert draw.mean(dim=(0, 1)) == pytest.approx(expected, abs=0.03)
    assert not draw[..., 1].any()
