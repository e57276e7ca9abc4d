"""Sites on one power feeder, each with a battery. Their spaces do not depend on their number.

A site sees only its own surplus. All pay for the imbalance that is left, and each for its own wear.
"""

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv

STEPS, WEAR = 8, 0.5
SPACE = Box(-1, 1, (1,))


class Feeder(ParallelEnv):
    def __init__(self, sites=3):
        self.possible_agents, self.metadata = [f"site_{n}" for n in range(sites)], {}
        self.rng = np.random.default_rng()

    def observation_space(self, agent):
        return SPACE

    action_space = observation_space

    def _observe(self):
        self.surplus = self.rng.uniform(-1, 1, (len(self.agents), 1)).astype(np.float32)
        return dict(zip(self.agents, self.surplus, strict=True))

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        return self._observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        agents, self.time = self.agents, self.time + 1
        stored = {agent: float(actions[agent][0]) for agent in agents}
        imbalance = (float(self.surplus.sum()) - sum(stored.values())) ** 2 / len(agents)
        rewards = {agent: -imbalance - WEAR * stored[agent] ** 2 for agent in agents}
        seen, over = self._observe(), self.time == STEPS
        self.agents = [] if over else agents
        flags = dict.fromkeys(agents, False), dict.fromkeys(agents, over)
        return seen, rewards, *flags, {agent: {} for agent in agents}
