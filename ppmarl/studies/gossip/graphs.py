"""Who talks to whom, and with what weight."""

import math
import re

import networkx as nx
import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import ConfigError, RobustnessError

_NAMED = {"complete": nx.complete_graph, "ring": nx.cycle_graph}
_AGREEMENT = 1e-3


def make_graph(description: str, agents: int) -> nx.Graph:
    """A name, or edges as in "0-1,1-2,2-0"."""
    if description in _NAMED:
        return _NAMED[description](agents)
    edges = [re.fullmatch(r"\s*(\d{1,9})\s*-\s*(\d{1,9})\s*", x) for x in description.split(",")]
    if not all(edges):
        raise ConfigError(
            f"unknown graph {description!r}; use {', '.join(_NAMED)}, or edges as in 0-1,1-2,2-0"
        )
    graph = nx.empty_graph(agents)
    for a, b in (map(int, edge.groups()) for edge in edges if edge):
        if a == b or max(a, b) >= agents:
            raise ConfigError(f"edge {a}-{b} must join two of the agents 0 to {agents - 1}")
        graph.add_edge(a, b)
    return graph


def check_defensible(graph: nx.Graph, liars: int, tolerate: int | None) -> int:
    """Refuse a graph on which no rule could work. The liars are the first agents.

    Gives the lying neighbours to tolerate: by default, the most that an honest agent has.
    """
    honest = range(liars, len(graph))
    if liars >= len(honest):
        raise RobustnessError(f"too many liars: {liars} of {len(graph)} agents are no minority")
    for part, what in (
        (graph, "the graph"),
        (graph.subgraph(honest), "without its liars, the graph"),
    ):
        if not nx.is_connected(part):
            groups = " and ".join(str(sorted(x)) for x in nx.connected_components(part))
            raise RobustnessError(f"{what} is disconnected: nothing passes between {groups}")
    lying_neighbours = {agent: sum(other < liars for other in graph[agent]) for agent in honest}
    tolerate = tolerate or max(lying_neighbours.values())
    for agent, lying in lying_neighbours.items():
        if lying > tolerate:
            raise RobustnessError(
                f"too many liars: agent {agent} hears {lying}, and tolerate is {tolerate}"
            )
        if graph.degree[agent] < 2 * tolerate:
            raise RobustnessError(
                f"too many liars: to tolerate {tolerate}, agent {agent} needs {2 * tolerate} "
                f"neighbours, and it has {graph.degree[agent]}"
            )
    return tolerate


class Topology:
    """A graph as lists of neighbours, padded to one length, so that work grows with its edges.

    In each round, each edge is down with probability `loss`.
    """

    def __init__(self, graph: nx.Graph, loss: float = 0.0) -> None:
        agents = np.arange(len(graph))
        width = max(degree for _, degree in graph.degree)
        self.neighbours = np.tile(agents[:, None], (1, width))
        for agent in graph:
            self.neighbours[agent, : graph.degree[agent]] = sorted(graph[agent])
        self.real = self.neighbours != agents[:, None]
        ends = np.sort(np.broadcast_arrays(agents[:, None], self.neighbours), axis=0)
        edges, inverse = np.unique(ends[0] * len(graph) + ends[1], return_inverse=True)
        self._edges, self._edge_of = len(edges), inverse.reshape(self.neighbours.shape)
        self._loss = loss
        self._fixed = self._metropolis(self.real[None])
        self.consensus_rounds = self._consensus_rounds()

    def weights(self, runs: int, rng: np.random.Generator) -> Array:
        """This round's [runs or 1, agents, neighbours]. An agent keeps the rest for itself."""
        if not self._loss:
            return self._fixed
        up = rng.random((runs, self._edges)) >= self._loss
        return self._metropolis(up[:, self._edge_of] & self.real)

    def _metropolis(self, up: Array) -> Array:
        degrees = up.sum(axis=-1)
        weights: Array = up / (1 + np.maximum(degrees[..., None], degrees[:, self.neighbours]))
        return weights.astype(np.float32)

    def _consensus_rounds(self) -> int:
        """Rounds that shrink disagreement a thousandfold, by the spectral gap."""
        agents = len(self.neighbours)
        matrix = np.zeros((agents, agents))
        np.put_along_axis(matrix, self.neighbours, self._fixed[0] * (1 - self._loss), axis=1)
        matrix += np.diag(1 - matrix.sum(axis=1))
        rate = np.abs(np.linalg.eigvalsh(matrix - 1 / agents)).max()
        return math.ceil(math.log(_AGREEMENT) / math.log(max(rate, _AGREEMENT / 2)))
