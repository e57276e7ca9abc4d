"""Two tasks for five members with rewards of their own, where what one does pays the others."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

MEMBERS, STEPS = 5, 20


class Members(ParallelEnv):
    """At every step, each member sees a private cue, uniform from 0 to 1."""

    metadata: ClassVar = {"name": "members"}
    render_mode = None

    def __init__(self):
        self.possible_agents = [f"member_{n}" for n in range(MEMBERS)]
        self.cue_space = spaces.Box(0, 1, (1,))

    def observation_space(self, agent):
        return self.cue_space

    def look(self):
        self.cues = self.rng.random(MEMBERS, np.float32)
        return dict(zip(self.possible_agents, self.cues[:, None], strict=True))

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self.look(), {agent: {} for agent in self.agents}

    def step(self, actions):
        names, self.time = self.possible_agents, self.time + 1
        paid = self.pay(np.array([actions[agent] for agent in names], float).ravel())
        self.agents = names if self.time < STEPS else []
        rewards = dict(zip(names, paid.tolist(), strict=True))
        never, over = dict.fromkeys(names, False), dict.fromkeys(names, not self.agents)
        return self.look(), rewards, never, over, {agent: {} for agent in names}


class Commons(Members):
    """Taking pays a member its cue, and costs each of the others 0.15.

    Alone, all take, for −2 an episode. The team does best to take above 0.6, for 1.6. With `rare`,
    the last member's cost comes instead as a penalty of 7.5, after one take in fifty.
    """

    choice = spaces.Discrete(2)

    def __init__(self, rare=False):
        super().__init__()
        self.rare = rare

    def action_space(self, agent):
        return self.choice

    def pay(self, takes):
        others = takes.sum() - takes
        costs = 0.15 * others
        if self.rare:
            costs[-1] = 7.5 * self.rng.binomial(int(others[-1]), 0.02)
        return takes * self.cues - costs


class Neighbours(Members):
    """On a ring, each member pays for its own effort, and for its neighbour's distance from a goal.

    The goal is 2 × cue − 1. Alone, nobody makes an effort, for −6.7 an episode. The team does best
    to go four fifths of the way, for −1.3.
    """

    effort = spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return self.effort

    def pay(self, efforts):
        return -0.25 * efforts**2 - np.roll(efforts - (2 * self.cues - 1), 1) ** 2
