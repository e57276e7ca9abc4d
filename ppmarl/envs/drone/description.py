"""What a drone's networks read: a token of distances for each nearby target, in any order.

Lengths are in steps at top speed. Tensors hold the rows on their last axis until the end, since
torch reduces over a short last axis slowly.
"""

import torch
from torch import Tensor

from ppmarl.envs.drone.rules import DroneRules

GEOMETRY = 3
"""A token's first columns: its offset east and north, and whether it is in sight."""
_NEARBY, _RIVALS = 10, 2
_FAR, _HIDDEN = 8.0, 1e4


def lengths(x: Tensor, y: Tensor) -> Tensor:
    return (x * x + y * y + 1e-6).sqrt()


def _least(values: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The least along an axis, and what to add to the values to put all others out of reach."""
    least = values.amin(dim, keepdim=True)
    return least, (values - least).sign() * _HIDDEN


class Description:
    """Observations -> [rows, tokens × (GEOMETRY + features)]."""

    def __init__(self, rules: DroneRules) -> None:
        self._rules, self._layout = rules, rules.layout
        self._nearby, self._rivals = min(rules.targets, _NEARBY), min(rules.drones - 1, _RIVALS)
        self._crowded, self._own = rules.targets > rules.drones, rules.rewards == "own"
        self.side, self.radius = rules.side / rules.speed, rules.coverage_radius / rules.speed
        self.roams = rules.hides or rules.price > 0
        """The square's centre is a last token, for a drone that no target is worth flying to."""
        self.tokens = self._nearby + self.roams
        rivalry = 4 * (1 + self._rivals) + bool(self._rivals)
        crowding = self._crowded * (2 + self._own)
        self.features = rivalry + self._own + crowding + self.roams + bool(rules.battery)
        self.width = self.tokens * (GEOMETRY + self.features)

    def closeness(self, distances: Tensor) -> Tensor:
        return (distances / -max(1.6 * self.radius, 0.3)).exp()

    def is_centre(self, like: Tensor) -> Tensor:
        """[tokens]."""
        return like.new_tensor([0] * self._nearby + [1])

    def __call__(self, observations: Tensor) -> Tensor:
        columns = observations.T.contiguous()
        users, peers = self._in_sight(columns)
        tokens = users
        if self._nearby < self._rules.targets:
            order = lengths(users[0], users[1]).T.topk(self._nearby, largest=False).indices.T
            tokens = users.gather(1, order.expand(len(users), -1, -1))
        if self.roams:
            centre = self.side / 2 - self._points(columns[self._layout.place])
            tokens = torch.cat([tokens, torch.cat([centre, 0 * centre])[: len(tokens)]], dim=1)
        x, y = tokens[0], tokens[1]
        own = lengths(x, y)
        seen = (own < _HIDDEN / 2).to(x)
        parts = [
            torch.stack([x * seen, y * seen, seen]),
            *self._rivalry(own, x, y, peers),
            tokens[2:],
        ]
        if self._crowded:
            parts.append(self._crowding(x, y, users, peers))
        if self.roams:
            parts.append(self.is_centre(x)[:, None].expand_as(x)[None])
        if self._rules.battery:
            parts.append((2 * columns[self._layout.charge] - 1).expand_as(x)[None])
        return torch.cat(parts).permute(2, 1, 0).flatten(1)

    def _points(self, columns: Tensor) -> Tensor:
        return torch.stack([columns[::2], columns[1::2]]) * self.side

    def _in_sight(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """The users and the other drones, [x and y, any, rows]. Those not seen are far away.

        A user who moves is put one step further on. Under own rewards, a third plane marks whose.
        """
        layout = self._layout
        users, peers = self._points(columns[layout.targets]), self._points(columns[layout.peers])
        if self._rules.moving:
            users = users + self._points(columns[layout.velocities])
        if self._rules.hides:
            users = users + (1 - columns[layout.targets_seen]) * _HIDDEN
            peers = peers - (1 - columns[layout.peers_seen]) * _HIDDEN
        return torch.cat([users, columns[None, layout.owned]]) if self._own else users, peers

    def _rivalry(self, own: Tensor, x: Tensor, y: Tensor, peers: Tensor) -> list[Tensor]:
        """How far this drone and those nearest to a token are from it, and from another target."""
        each = [own, self._elsewhere(own)]
        if self._rivals:
            gaps = lengths(x[:, None] - peers[0], y[:, None] - peers[1])  # [tokens, peers, rows]
            elsewhere = self._elsewhere(gaps)
            for _ in range(self._rivals):
                nearest, others = _least(gaps, dim=1)
                each += [nearest[:, 0], (elsewhere + others).amin(dim=1)]
                gaps = gaps + (_HIDDEN - others)
        distances = torch.stack(each).clamp_max(_FAR)
        features = [distances / 2 - 1, 2 * self.closeness(distances)]
        if self._rivals:  # A ratio tells two drones apart even when both are on the spot.
            mine, rivals = distances[:1], distances[2:3]
            features.append(2 * (mine - rivals) / (mine + rivals + 0.05))
        return features

    def _elsewhere(self, gaps: Tensor) -> Tensor:
        """For each token, the least of the gaps to the other targets."""
        targets = gaps[: self._nearby]
        best, others = _least(targets, dim=0)
        second = (targets + (_HIDDEN - others)).amin(dim=0, keepdim=True)
        elsewhere = torch.maximum(best, second.clamp_max(_FAR) - others)
        return torch.cat([elsewhere, best]) if self.roams else elsewhere

    def _crowding(self, x: Tensor, y: Tensor, users: Tensor, peers: Tensor) -> Tensor:
        """How many users are near each token: in all, with no other drone near, and its own."""

        def nearness(x: Tensor, y: Tensor, others: Tensor) -> Tensor:
            squares = (x[:, None] - others[0]).square() + (y[:, None] - others[1]).square()
            return 1 / (1 + (squares / self.radius**2).square())

        near = nearness(x, y, users) * (users[0] < _HIDDEN / 2)
        served = nearness(users[0], users[1], peers).sum(dim=1).clamp_max(1)
        weights = [torch.ones_like(served), 1 - served, *users[2:].unbind()]
        return torch.stack([(near * weight).sum(dim=1) for weight in weights]).log1p()
