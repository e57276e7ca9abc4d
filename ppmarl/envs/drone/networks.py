"""The drone task's default networks, over the sets of targets and drones in sight.

One small MLP reads each token of the `Description`. The networks know how a move changes a
distance, and no more: whether to fly to a target or from it, to which, and how to search, are
learnt from the reward.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ppmarl.envs.drone.core import DISCRETE_MOVES
from ppmarl.envs.drone.description import GEOMETRY, Description, lengths
from ppmarl.envs.drone.rules import DroneRules
from ppmarl.nn.networks import Describing, mlp

_TOP_SPEED = 0.995
_SURPLUS = 1.2  # Of speed, since a blend of headings is shorter than each.


class _Reader(nn.Module):
    """Each token is read with the sum of them all, as in DeepSets (Zaheer et al., 2017)."""

    def __init__(self, description: Description, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.tokens = description.tokens
        width, *rest = hidden or [description.features]
        self.encoder = nn.Linear(description.features, width)
        self.context = nn.Linear(width, width, bias=False)
        self.layers = mlp(width, rest, outputs)

    def forward(self, described: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each token's x, y and whether it is in sight, [rows, tokens], and the MLP's outputs."""
        tokens = described.reshape(described.shape[0], self.tokens, -1)
        seen, encoded = tokens[..., 2], self.encoder(tokens[..., GEOMETRY:]).relu()
        pooled = (encoded * (seen / self.tokens**0.5)[..., None]).sum(dim=1, keepdim=True)
        return tokens[..., 0], tokens[..., 1], seen, self.layers(encoded + self.context(pooled))


def _effect_count(description: Description) -> int:
    return 4 + 2 * description.roams


def _effects(description: Description, x: Tensor, y: Tensor, east: Tensor, north: Tensor) -> Tensor:
    """What a move does, seen from each token: [..., tokens] -> [..., tokens, effects]."""
    before, after = lengths(x, y), lengths(x - east, y - north)
    covers = (4 - after * (4 / description.radius)).sigmoid()
    effects = [torch.ones_like(after), before - after, description.closeness(after), covers]
    if description.roams:
        centre = description.is_centre(x)
        effects.append((x * north - y * east) * (centre / before.clamp_min(0.1)))
        effects.append((east * east + north * north - 0.5) * centre.expand_as(after))
    return torch.stack(effects, dim=-1)


def _moves(like: Tensor) -> Tensor:
    """[east and north, moves]."""
    return like.new_tensor([DISCRETE_MOVES.real.tolist(), DISCRETE_MOVES.imag.tolist()])


class _Actor(Describing):
    def __init__(self, description: Description) -> None:
        super().__init__()
        self.description = description

    def describe(self, observations: Tensor) -> Tensor:
        return self.description(observations)


class SteeringActor(_Actor):
    """Blends the tokens' directions by attention, at a signed speed."""

    def __init__(self, description: Description, hidden: Sequence[int]) -> None:
        super().__init__(description)
        if description.roams:
            # The angle to the centre. The reward says little of it, so it gets only two weights.
            self.bearing = nn.Linear(1, 1)
            nn.init.zeros_(self.bearing.weight)
            nn.init.uniform_(self.bearing.bias, -0.4, 0.4)
        self.reader = _Reader(description, hidden, 2)

    def forward(self, described: Tensor) -> Tensor:
        x, y, seen, outputs = self.reader(described)
        attention, speed = outputs.unbind(dim=-1)
        # A tanh and a bare softmax go flat, and a drone that starts out wrong then stays wrong.
        shares = (2 * attention.asinh()).exp() * seen
        speed = ((speed * seen).sum(dim=1) / seen.sum(dim=1)).sin() * _SURPLUS / shares.sum(dim=1)
        distances = lengths(x, y)
        if self.description.roams:
            centre = self.description.is_centre(x)
            turn = self.bearing(distances[:, -1:] * (4 / self.description.side) - 1) * (2 * centre)
            x, y = x * turn.cos() - y * turn.sin(), x * turn.sin() + y * turn.cos()
            shares = shares / distances.clamp_min(1 - 0.9 * centre)
        else:
            shares = shares / distances.clamp_min(1)
        east, north = (shares * x).sum(dim=1) * speed, (shares * y).sum(dim=1) * speed
        limit = _TOP_SPEED / lengths(east, north).clamp_min(1)
        # The head's tanh would bend the heading, so it is undone beforehand.
        return (torch.stack([east, north], dim=1) * limit[:, None]).atanh()


class ChoosingActor(_Actor):
    """Scores each discrete move as the critic would, so its outputs can be action values too."""

    def __init__(self, description: Description, hidden: Sequence[int]) -> None:
        super().__init__(description)
        self.reader = _Reader(description, hidden, _effect_count(description))

    def forward(self, described: Tensor) -> Tensor:
        x, y, seen, worth = self.reader(described)
        east, north = _moves(x)[..., None].unbind()
        effects = _effects(self.description, x[:, None], y[:, None], east, north)
        scores: Tensor = effects.flatten(2) @ (worth * 2 * seen[..., None]).flatten(1)[..., None]
        return scores[..., 0]


class SetCritic(nn.Module):
    """A sum over the tokens, of the action's effects at the worth that the MLP gives each."""

    def __init__(
        self, description: Description, hidden: Sequence[int], outputs: int, targets: int
    ) -> None:
        super().__init__()
        self.description, self.outputs = description, outputs
        self.share = 4 / targets  # One target is worth less among many.
        self.reader = _Reader(description, hidden, _effect_count(description) * outputs)

    def forward(self, described: Tensor, action: Tensor) -> Tensor:
        x, y, seen, worth = self.reader(described)
        worth, counts = worth.reshape(*x.shape, -1, self.outputs), (seen * self.share)[..., None]
        if not action.shape[1]:  # A state's value.
            return torch.sum(worth[:, :, 0] * counts, dim=1)
        if action.shape[1] == len(DISCRETE_MOVES):
            action = action @ _moves(action).T
        east, north = action[:, :1], action[:, 1:]
        excess = lengths(east, north).clamp_min(1)
        effects = _effects(self.description, x, y, east / excess, north / excess) * counts
        return torch.sum(worth * effects[..., None], dim=(1, 2))


class Sets:
    def __init__(self, rules: DroneRules) -> None:
        self._rules, self.describe = rules, Description(rules)
        self.width = self.describe.width

    def actor(self, hidden: Sequence[int]) -> nn.Module:
        return (ChoosingActor if self._rules.discrete else SteeringActor)(self.describe, hidden)

    def critic(self, hidden: Sequence[int], outputs: int) -> nn.Module:
        return SetCritic(self.describe, hidden, outputs, self._rules.targets)
