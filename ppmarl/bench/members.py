"""How the cost of training grows with the size of a team."""

import time
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from ppmarl.arrays import Array
from ppmarl.bench.timing import Figure
from ppmarl.protocol.world import World
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import make_plan
from ppmarl.simulation.batched import BatchedEnv, ByAgent

SIZES = (10, 100)
_UPDATES = 12


class Relay(BatchedEnv):
    """Each member sees one of three requests, and answering it pays only the next member.

    So random play and training alone score 1/3, and a team that cooperates scores 1. A member's
    spaces are the same in a team of any size.
    """

    def __init__(self, members: int = 3) -> None:
        self.possible_agents = [f"member_{n}" for n in range(members)]

    def observation_space(self, agent: str) -> Any:
        return spaces.Discrete(3)

    action_space = observation_space

    def reset(self, copies: int, rng: np.random.Generator) -> ByAgent:
        self._rng = rng
        return self.restart(np.ones(copies, bool))

    def restart(self, ended: Array) -> ByAgent:
        self._requests = self._rng.integers(3, size=(len(self.possible_agents), len(ended)))
        return self._by_agent(self._requests)

    def _by_agent(self, rows: Array) -> ByAgent:
        return dict(zip(self.possible_agents, rows, strict=True))

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, Any, Any]:
        answered = np.array([actions[x] for x in self.possible_agents]) == self._requests
        paid, over = np.roll(answered, 1, axis=0), np.ones(answered.shape[1], bool)
        return self._by_agent(self._requests), self._by_agent(paid), over, ~over


def team_sizes() -> Iterator[Figure]:
    """Private PPO on its defaults, but for a short schedule."""
    costs = []
    for members in SIZES:
        plan = make_plan(Relay, {"env_args": {"members": members}, "decay_updates": _UPDATES})
        parties, began = Parties.on_trial(plan), time.process_time()
        parties.set_up()
        keyed = time.process_time()
        parties.collect(plan.warm_up_steps)
        for _ in range(_UPDATES):
            parties.advance()
        costs.append((time.process_time() - began) / members)
        name = f"{members} members"
        yield Figure(f"{name}, making keys", (keyed - began) / members, "s a member")
        yield Figure(f"{name}, keys and {_UPDATES} updates", costs[-1], "s a member")
        yield Figure(name, cast(World, parties.world).latest_score, "score, from 1/3 to 1")
    yield Figure(name, costs[-1] / costs[0], f"times the cost a member with {SIZES[0]}")
