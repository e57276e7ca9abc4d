"""One round of gossip, and the rules by which an agent weighs what it hears."""

import functools
from collections.abc import Callable

import numpy as np

from ppmarl.arrays import Array
from ppmarl.robust import Aggregator, Attack
from ppmarl.robust.rules import clipping_factors
from ppmarl.studies.gossip.graphs import Links

Rule = Callable[[Array, Array], Array]
"""(offsets [runs, agents, neighbours, d], weights [runs or 1, agents, neighbours]) -> each agent's
move [runs, agents, d]. An offset is a neighbour's vector less the agent's own."""


def plain_gossip(offsets: Array, weights: Array) -> Array:
    moves: Array = (weights[..., None, :] @ offsets)[..., 0, :]
    return moves


def clipped_gossip(radius: float | None, tolerate: int) -> Rule:
    """The paper's Definition 1: the clip is centred on the agent, and not on its neighbour.

    With no radius, each agent takes the root of the weighted squared distances to its neighbours,
    leaving out the `tolerate` furthest (He et al., 2022).
    """

    def rule(offsets: Array, weights: Array) -> Array:
        lengths = np.sqrt(np.einsum("...d,...d->...", offsets, offsets))
        if not (usable := np.isfinite(lengths)).all():
            offsets = np.where(usable[..., None], offsets, 0)
            lengths[~usable] = np.inf
        reach = radius or _adaptive_radius(lengths, weights, tolerate)
        return plain_gossip(offsets, weights * clipping_factors(lengths, reach))

    return rule


def _adaptive_radius(lengths: Array, weights: Array, tolerate: int) -> Array:
    heard = np.where(weights > 0, lengths, 0)
    squares = weights * heard**2
    np.put_along_axis(squares, np.argsort(heard, axis=-1)[..., -tolerate:], 0, axis=-1)
    radius: Array = np.sqrt(squares.sum(axis=-1, keepdims=True))
    return radius


def through_hook(aggregate: Aggregator) -> Rule:
    """Each agent aggregates its own vector with its neighbours', if enough are heard."""
    needed = aggregate.rows_needed(aggregate.tolerate)

    def rule(offsets: Array, weights: Array) -> Array:
        heard = np.broadcast_to(weights > 0, offsets.shape[:-1])
        moves = np.zeros_like(offsets[:, :, 0])
        for run, agent in np.ndindex(moves.shape[:2]):
            rows = np.vstack([moves[run, agent], offsets[run, agent, heard[run, agent]]])
            if len(rows) >= needed:
                moves[run, agent] = aggregate(rows)
        return moves

    return rule


class Gossip:
    """The first `liars` agents never mix. With a `lie`, they also forge what each victim hears."""

    def __init__(
        self,
        links: Links,
        rule: Rule,
        rng: np.random.Generator,
        liars: int = 0,
        lie: Attack | None = None,
    ) -> None:
        self.links, self.liars = links, liars
        self._rule, self._rng, self._lie = rule, rng, lie

    def mix(self, vectors: Array) -> Array:
        """[runs, agents, d] -> the same."""
        weights = self.links.weights(len(vectors), self._rng)
        offsets = vectors[:, self.links.neighbours] - vectors[:, :, None]
        if self._lie:
            self._forge(offsets, self._lie)
        moves = self._rule(offsets, weights)
        moves[:, : self.liars] = 0
        mixed: Array = vectors + moves
        return mixed

    def agree(self, vectors: Array) -> Array:
        for _ in range(self.links.rounds_to_agree):
            vectors = self.mix(vectors)
        return vectors

    def _forge(self, offsets: Array, lie: Attack) -> None:
        for victim, honest_places, lying_places in self._victims:
            heard = offsets[:, victim]
            honest = np.concatenate([np.zeros_like(heard[:, :1]), heard[:, honest_places]], axis=1)
            for place in lying_places:
                heard[:, place] = lie(honest, heard[:, place], len(lying_places), self._rng)

    @functools.cached_property
    def _victims(self) -> list[tuple[int, Array, Array]]:
        lying = self.links.neighbours < self.liars
        honest = self.links.real & ~lying
        return [
            (agent, np.flatnonzero(honest[agent]), np.flatnonzero(lying[agent]))
            for agent in range(self.liars, len(lying))
            if lying[agent].any()
        ]
