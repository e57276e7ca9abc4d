"""`network = "pairwise"`: smaller kin of the default networks, for continuous moves in full sight.

One small MLP reads each nearby target in turn, from distances alone. Nothing here assigns a drone
to a target: which target to head for, and how fast, is learnt from the reward.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ppmarl.nn.networks import Describing, mlp

_NEIGHBOURS, _RIVALS = 5, 2
# In kilometres, as observations are.
_FAR, _TYPICAL, _CLOSE = 1.0, 0.3, 0.08
_STEP = 0.15
_TOP_SPEED, _SHARPNESS = 0.999, 2
_DISTANCES = 2 * (1 + _RIVALS)
_FEATURES = 2 * _DISTANCES


def _lengths(x: Tensor, y: Tensor) -> Tensor:
    return (x * x + y * y + 1e-8).sqrt()


def _nearest(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    if x.shape[1] <= _NEIGHBOURS:
        return x, y
    order = (x * x + y * y).topk(_NEIGHBOURS, largest=False).indices
    return x.gather(1, order), y.gather(1, order)


def _coarse_and_fine(distances: Tensor) -> Tensor:
    return torch.cat([distances / _TYPICAL - 1, 2 * (distances / -_CLOSE).exp()], dim=-1)


def describe(observations: Tensor, targets: int) -> Tensor:
    """[rows, width] -> [rows, nearby targets, 2 + features]: a target's offset, then its features.

    Those are its distance from this drone and from its nearest rivals, and each of these drones'
    distance to its nearest other target.
    """
    x, y = observations[:, 2::2], observations[:, 3::2]
    target_x, target_y = _nearest(x[:, :targets], y[:, :targets])
    peer_x, peer_y = _nearest(x[:, targets:], y[:, targets:])
    drone_x, drone_y = (nn.functional.pad(each, (1, 0))[:, None] for each in (peer_x, peer_y))
    # [rows, targets, drones], with this drone first, and far-off stand-ins where there are too few.
    gaps = _lengths(target_x[..., None] - drone_x, target_y[..., None] - drone_y)
    gaps = nn.functional.pad(gaps, (0, max(_RIVALS - peer_x.shape[1], 0)), value=_FAR)
    best = gaps.amin(dim=1, keepdim=True)
    second = torch.where(gaps == best, _FAR, gaps).amin(dim=1, keepdim=True)
    elsewhere = torch.where(gaps == best, second, best)
    order = nn.functional.pad(gaps[..., 1:].topk(_RIVALS, largest=False).indices + 1, (1, 0))
    distances = torch.cat([gaps.gather(2, order), elsewhere.gather(2, order)], dim=-1)
    return torch.cat([target_x[..., None], target_y[..., None], _coarse_and_fine(distances)], -1)


def _by_target(described: Tensor) -> Tensor:
    return described.reshape(described.shape[0], -1, 2 + _FEATURES)


class PairwiseActor(Describing):
    """Attends to the targets, and gives a signed speed towards each."""

    def __init__(self, targets: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self.targets = targets
        self.layers = mlp(_FEATURES, hidden, 2)

    def describe(self, observations: Tensor) -> Tensor:
        return describe(observations, self.targets).flatten(1)

    def forward(self, described: Tensor) -> Tensor:
        described = _by_target(described)
        offsets = described[..., :2]
        attention, speed = self.layers(described[..., 2:]).unbind(dim=-1)
        reach = _lengths(*offsets.unbind(dim=-1)).clamp_min(_CLOSE)
        # A tanh and a bare softmax go flat, and a drone that starts out wrong then stays wrong.
        shares = (_SHARPNESS * attention.asinh()).T.softmax(dim=0).T
        shares = shares * speed.sin() * (_TOP_SPEED / reach)
        # The head's tanh would bend the heading, so it is undone beforehand.
        velocity: Tensor = (shares[..., None] * offsets).sum(dim=1)
        return velocity.atanh()


class PairwiseCritic(nn.Module):
    """A sum over the targets, each also given its distance from where the action leads."""

    def __init__(self, targets: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.share = 3 / targets  # One target is worth less among many.
        self.layers = mlp(_FEATURES + 2, hidden, outputs)

    def forward(self, described: Tensor, action: Tensor) -> Tensor:
        described = _by_target(described)
        if not action.shape[1]:  # A state's value.
            action = described.new_zeros(len(action), 2)
        move = action * _STEP / _lengths(*action.unbind(dim=-1)).clamp_min(1)[:, None]
        after = _lengths(described[..., 0] - move[:, :1], described[..., 1] - move[:, 1:])
        inputs = torch.cat([described[..., 2:], _coarse_and_fine(after[..., None])], dim=-1)
        values: Tensor = self.layers(inputs).sum(dim=1)
        return values * self.share


@dataclass(frozen=True)
class Pairwise:
    targets: int

    @property
    def width(self) -> int:
        return min(self.targets, _NEIGHBOURS) * (2 + _FEATURES)

    def describe(self, observations: Tensor) -> Tensor:
        return describe(observations, self.targets).flatten(1)

    def actor(self, hidden: Sequence[int]) -> nn.Module:
        return PairwiseActor(self.targets, hidden)

    def critic(self, hidden: Sequence[int], outputs: int) -> nn.Module:
        return PairwiseCritic(self.targets, hidden, outputs)
