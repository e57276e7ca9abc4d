"""Train on the gridworld under each condition, with the same starts and random numbers."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import networkx as nx
import numpy as np
from threadpoolctl import threadpool_limits

from ppmarl import robust
from ppmarl.arrays import Array
from ppmarl.envs.gridworld import MOVES, SIDE, Grid
from ppmarl.errors import ConfigError
from ppmarl.studies.gossip.graphs import Topology, check_defensible, make_graph
from ppmarl.studies.gossip.learner import ActorCritics, Channels
from ppmarl.studies.gossip.mixing import (
    Gossip,
    Rule,
    clipped_gossip,
    plain_gossip,
    robust_aggregation,
)
from ppmarl.studies.gossip.settings import CLIPPED_GOSSIP, PAPER, Settings
from ppmarl.studies.settings import make_settings

CONDITIONS = ("cooperative", "attacked", "defended", "isolated", "defended_without_attack")
_UNDER_ATTACK = ("attacked", "defended")
_REWARD_SCALE = 0.1
_LARGEST_ARRAY = 100_000_000
_COORDINATES = np.eye(SIDE, dtype=np.float32)


class Outcome(NamedTuple):
    curves: Array
    """Returns while exploring, as a mean over the copies: [seeds, batches, agents]."""
    returns: Array
    """Mean returns of the final policies on fresh episodes: [seeds, agents]."""


@dataclass(frozen=True)
class GossipResult:
    settings: Settings
    outcomes: dict[str, Outcome]

    @property
    def summary(self) -> dict[str, Any]:
        """The same agents count as honest in every condition."""
        by_seed = {
            name: outcome.returns[:, self.settings.liars :].mean(axis=1)
            for name, outcome in self.outcomes.items()
        }
        mean = {name: float(returns.mean()) for name, returns in by_seed.items()}
        taken = mean["cooperative"] - mean["attacked"]
        # With no attacker all agents are honest, so the cost counts them all.
        plain, defended = (
            float(self.outcomes[x].returns.mean()) for x in (CONDITIONS[0], CONDITIONS[-1])
        )
        return {
            "honest_return": {name: mean[name] for name in CONDITIONS[:-1]},
            "recovered": (mean["defended"] - mean["attacked"]) / taken if taken > 0 else None,
            "cost_without_attack": defended / plain - 1 if plain else None,
            "by_seed": {name: returns.tolist() for name, returns in by_seed.items()},
            "settings": msgspec.to_builtins(self.settings),
        }


class GossipStudy:
    """Checks its settings when it is made. `graph` may be a networkx graph on the agents 0 to
    n - 1, and `defence` anything that `ppmarl.robust.aggregator` takes."""

    def __init__(self, /, *, paper: bool = False, **given: Any) -> None:
        if isinstance(graph := given.get("graph"), nx.Graph):
            edges = ",".join(f"{a}-{b}" for a, b in graph.edges())
            given = {"agents": len(graph)} | given | {"graph": edges}
        defence = given.get("defence", CLIPPED_GOSSIP)
        if defence != CLIPPED_GOSSIP and "radius" in given:
            raise ConfigError(f"a radius belongs to the defence {CLIPPED_GOSSIP}")
        if callable(defence):
            given["defence"] = robust.aggregator(defence).name
        self.settings = s = make_settings(Settings, (PAPER if paper else {}) | given)
        graph = make_graph(s.graph, s.agents)
        tolerate = check_defensible(graph, s.liars, s.tolerate)
        self._topology = Topology(graph, s.link_loss)
        self._check_size()
        self._attack = None if s.attack == "greedy" else robust.attack(s.attack)
        self._defences = self._make_defences(defence, graph, tolerate)
        self._grid = Grid(s.agents, s.steps, s.agents - s.liars if s.crew else 0)

    def _check_size(self) -> None:
        s = self.settings
        widths = [2 * SIDE * s.agents, *s.hidden, 1]
        weights = sum(a * b for a, b in itertools.pairwise(widths))
        per_agent = max(
            weights * max(s.copies, s.agents), s.eval_episodes * max(s.agents, SIDE, *s.hidden)
        )
        if (numbers := s.seeds * s.agents * per_agent) > _LARGEST_ARRAY:
            raise ConfigError(
                f"one array would hold {numbers:,} numbers, and the limit is {_LARGEST_ARRAY:,}; "
                "lower seeds, copies, eval_episodes or hidden"
            )

    def _make_defences(self, defence: Any, graph: nx.Graph, tolerate: int) -> tuple[Rule, Rule]:
        """For the critics, and for the ratios, whose scale has nothing to do with `radius`."""
        s = self.settings
        if defence == CLIPPED_GOSSIP:
            radius = None if s.radius == "adaptive" else s.radius
            return clipped_gossip(radius, tolerate), clipped_gossip(None, tolerate)
        aggregate = robust.aggregator(defence, tolerate)
        aggregate.check_rows(1 + min(graph.degree[x] for x in range(s.liars, s.agents)))
        return robust_aggregation(aggregate), robust_aggregation(aggregate)

    def run(self, progress: Callable[[str], None] = lambda condition: None) -> GossipResult:
        outcomes = {}
        for condition in CONDITIONS:
            outcomes[condition] = self.run_condition(condition)
            progress(condition)
        return GossipResult(self.settings, outcomes)

    def channels(self, condition: str) -> Channels | None:
        if condition not in CONDITIONS:
            raise ConfigError(
                f"unknown condition {condition!r}; choose from {', '.join(CONDITIONS)}"
            )
        if condition == "isolated":
            return None
        rules = self._defences if condition.startswith("defended") else (plain_gossip,) * 2
        liars = self.settings.liars if condition in _UNDER_ATTACK else 0
        rng = np.random.default_rng([self.settings.seed, 2])
        return Channels(*(Gossip(self._topology, rule, rng, liars, self._attack) for rule in rules))

    def run_condition(self, condition: str) -> Outcome:
        s = self.settings
        training, testing = (
            [np.random.default_rng([s.seed + run, use]) for run in range(s.seeds)] for use in (0, 1)
        )
        features = 2 * SIDE * s.agents
        agents = ActorCritics(s, features, len(MOVES), training, self.channels(condition))
        # An undefended critic may be driven to NaN. Its actor then stands still, and scores so.
        with np.errstate(over="ignore", invalid="ignore"), threadpool_limits(1):
            curves = []
            for played in range(0, s.episodes, s.copies):
                agents.anneal(played / s.episodes)
                agents.begin_episode()
                curves.append(self._roll_out(agents, training, s.copies, learn=True))
            returns = self._roll_out(agents, testing, s.eval_episodes, learn=False)
        if condition not in _UNDER_ATTACK and not np.isfinite(agents.critic.weights).all():
            raise ConfigError(
                f"the {condition} critics diverged with no attacker; lower critic_rate"
            )
        return Outcome(np.stack(curves, axis=1), returns)

    def _roll_out(
        self, agents: ActorCritics, rngs: Sequence[np.random.Generator], copies: int, *, learn: bool
    ) -> Array:
        """Mean returns [runs, agents] of so many episodes, played side by side."""
        grid = self._grid
        positions = np.stack([grid.start(rng, copies) for rng in rngs])
        action_rngs = [
            rng.spawn(1)[0] for rng in rngs
        ]  # So that a short episode shifts no later one.
        features, active = _features(positions), np.ones((len(rngs), 1, copies), bool)
        returns = np.zeros((len(rngs), grid.agents, copies))
        for _ in range(grid.steps):
            draws = np.array([rng.random((grid.agents, copies)) for rng in action_rngs])
            sample = agents.act(features, draws, explore=learn)
            positions, rewards, arrived = grid.step(positions, sample.actions.mT)
            features, ended = _features(positions), arrived[:, None]
            returns += rewards.mT * active
            if learn:
                scaled = _REWARD_SCALE * rewards.mT.astype(np.float32)
                agents.learn(sample, scaled, features, active, ended)
            active = active & ~ended
            if not active.any():
                break
        mean: Array = returns.mean(axis=-1)
        return mean


def _features(positions: Array) -> Array:
    """Every agent's x and y, one-hot: [runs, copies, agents, 2] -> [runs, 1, copies, features]."""
    runs, copies = positions.shape[:2]
    return _COORDINATES[positions].reshape(runs, 1, copies, -1)
