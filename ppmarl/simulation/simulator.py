"""What training needs of a task: many copies that step together and restart by themselves."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from msgspec import Struct

from ppmarl.arrays import Array, State
from ppmarl.simulation.fields import Field
from ppmarl.simulation.spaces import AgentSpec

LONGEST_EPISODE = 10_000
"""An episode is truncated here, so that one that never ends can still be scored."""


class TaskSpec(Struct, frozen=True):
    """Public facts about a task."""

    name: str
    agents: tuple[AgentSpec, ...]
    logged_steps: int = 0

    @property
    def names(self) -> list[str]:
        return [agent.name for agent in self.agents]


class Step(NamedTuple):
    """What followed one joint action in each copy, before any restart."""

    rewards: Array  # [agents, copies]
    observations: list[Array]  # Per agent, [copies, width].
    continuing: Array  # [agents, copies]: the next state has a value. False on termination.
    ended: Array  # [copies]: the episode is over.
    points: Array  # [agents, copies]: what this step adds to the score. NaN voids the episode's.


class Simulator(Protocol):
    def observe(self) -> tuple[list[Array], Array]:
        """Each agent's flat observations, and who acts now: [agents, copies]."""

    def step(self, actions: Sequence[Array]) -> Step: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...

    def close(self) -> None: ...


class Tally:
    """Each agent's score so far in each copy."""

    def __init__(self, agents: int, copies: int) -> None:
        self.points = np.zeros((agents, copies))

    def add(self, step: Step) -> Array:
        """The scores of the episodes that this step ended: [agents, episodes]."""
        self.points += step.points
        finished: Array = self.points[:, step.ended]
        self.points[:, step.ended] = 0
        return finished


def random_actions(agent: AgentSpec, observations: Array, rng: np.random.Generator) -> Array:
    """Uniform over the legal actions; standard normal in a direction that has no bound."""
    return _actions(agent.action, observations[:, agent.feature_width :], rng, idle=False)


def random_play(
    simulator: Simulator, agents: Sequence[AgentSpec], seed: int = 0
) -> Iterator[tuple[list[Array], Array, Step]]:
    """Without end: what the agents saw, who acted, and what followed."""
    rng = np.random.default_rng(seed)
    while True:
        seen, present = simulator.observe()
        actions = [random_actions(*pair, rng) for pair in zip(agents, seen, strict=True)]
        yield seen, present, simulator.step(actions)


def idle_actions(agent: AgentSpec, observations: Array) -> Array:
    """As near to zero as the bounds allow. A choice has no such neutral, so it is any legal one."""
    mask = observations[:, agent.feature_width :]
    return _actions(agent.action, mask, np.random.default_rng(0), idle=True)


def _actions(field: Field, mask: Array, rng: np.random.Generator, *, idle: bool) -> Array:
    shape = (len(mask), field.width)
    if field.kind == "mixed":
        masks = np.split(mask, np.cumsum([part.mask_width for part in field.parts])[:-1], axis=1)
        pairs = zip(field.parts, masks, strict=True)
        return np.hstack([_actions(*pair, rng, idle=idle) for pair in pairs])
    if field.kind == "choice":
        groups = np.split(rng.uniform(size=shape) + mask, np.cumsum(field.sizes)[:-1], axis=1)
        picks: Array = np.stack([group.argmax(axis=1) for group in groups], axis=1) + field.starts
        return picks
    low, high = field.bounds()
    if idle:
        return np.zeros(shape).clip(low, high)
    closed = np.isfinite(high - low)
    inside = rng.uniform(np.where(closed, low, 0), np.where(closed, high, 1), shape)
    return np.where(closed, inside, rng.normal(size=shape).clip(low, high))
