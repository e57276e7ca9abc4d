"""One round of gossip, and the rules by which an agent weighs what it hears."""

import functools
from collections.abc import Callable

import numpy as np

from ppmarl.arrays import Array
from ppmarl.robust import Aggregator, Attack
from ppmarl.robust.rules import clipping_factors
from ppmarl.studies.gossip.graphs import Topology

Rule = Callable[[Array, Array], Array]
"""(offsets [runs, agents, neighbours, d], weights [runs or 1, agents, neighbours]) -> each agent's
move [runs, agents, d]. An offset is a neighbour's vector less the agent's own."""


def plain_gossip(offsets: Array, weights: Array) -> Array:
    return (weights[..., None, :] @ offsets)[..., 0, :]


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
    received = np.where(weights > 0, lengths, 0)
    squares = weights * received**2
    np.put_along_axis(squares, np.argsort(received, axis=-1)[..., -tolerate:], 0, axis=-1)
    radius: Array = np.sqrt(squares.sum(axis=-1, keepdims=True))
    return radius


def robust_aggregation(aggregate: Aggregator) -> Rule:
    """Each agent aggregates its own vector with its neighbours', if it receives enough."""
    needed = aggregate.rows_needed(aggregate.tolerate)

    def rule(offsets: Array, weights: Array) -> Array:
        received = np.broadcast_to(weights > 0, offsets.shape[:-1])
        updates = np.zeros_like(offsets[:, :, 0])
        for run, agent in np.ndindex(updates.shape[:2]):
            rows = np.vstack([updates[run, agent], offsets[run, agent, received[run, agent]]])
            if len(rows) >= needed:
                updates[run, agent] = aggregate(rows)
        return updates

    return rule


class Gossip:
    """The first `liars` agents never mix. Under an `attack`, they also forge their messages."""

    def __init__(
        self,
        topology: Topology,
        rule: Rule,
        rng: np.random.Generator,
        liars: int = 0,
        attack: Attack | None = None,
    ) -> None:
        self.topology, self.liars = topology, liars
        self._rule, self._rng, self._attack = rule, rng, attack

    def mix(self, vectors: Array) -> Array:
        """[runs, agents, d] -> the same."""
        weights = self.topology.weights(len(vectors), self._rng)
        offsets = vectors[:, self.topology.neighbours] - vectors[:, :, None]
        if self._attack:
            self._apply_attack(offsets, self._attack)
        updates = self._rule(offsets, weights)
        updates[:, : self.liars] = 0
        return vectors + updates

    def consensus(self, vectors: Array) -> Array:
        for _ in range(self.topology.consensus_rounds):
            vectors = self.mix(vectors)
        return vectors

    def _apply_attack(self, offsets: Array, attack: Attack) -> None:
        for victim, honest_places, lying_places in self._victims:
            received = offsets[:, victim]
            honest = np.concatenate(
                [np.zeros_like(received[:, :1]), received[:, honest_places]], axis=1
            )
            for place in lying_places:
                received[:, place] = attack(
                    honest, received[:, place], len(lying_places), self._rng
                )

    @functools.cached_property
    def _victims(self) -> list[tuple[int, Array, Array]]:
        lying = self.topology.neighbours < self.liars
        honest = self.topology.real & ~lying
        return [
            (agent, np.flatnonzero(honest[agent]), np.flatnonzero(lying[agent]))
            for agent in range(self.liars, len(lying))
            if lying[agent].any()
        ]
