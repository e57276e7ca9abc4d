"""Small tasks whose right answers are known."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch import cat, nn


class Toy(ParallelEnv):
    """Each step shows a fresh cue, 0 or 1. Subclasses say how it looks and what is paid."""

    metadata: ClassVar = {"name": "toy", "is_parallelizable": True}
    possible_agents = ("a", "b")
    render_mode = None
    steps = 3
    terminates = False

    def __init__(self, **settings):
        self.__dict__.update(settings)
        self.possible_agents = list(self.possible_agents)

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def show(self, agent):
        return np.array([self.cue], np.float32)

    def info(self, agent):
        return {}

    def pay(self, agent, action):
        return float(action == self.cue)

    def playing(self):
        return self.possible_agents if self.time < self.steps else []

    def look(self, agents):
        self.cue = int(self.rng.integers(2))
        return {x: self.show(x) for x in agents}, {x: self.info(x) for x in agents}

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        self.agents = list(self.playing())
        return self.look(self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action), (agent, action)
        rewards = {agent: self.pay(agent, action) for agent, action in actions.items()}
        self.time += 1
        self.agents = list(self.playing())
        everyone = dict.fromkeys([*actions, *self.agents])
        seen, infos = self.look(everyone)
        gone = {agent: agent not in self.agents for agent in everyone}
        never = dict.fromkeys(everyone, False)
        return seen, rewards, *((gone, never) if self.terminates else (never, gone)), infos


class Mixed(Toy):
    """Odd ids, and a different kind of observation and action for each agent."""

    possible_agents = (7, ("x", 1), "../coordinator", "[b]<i>")
    SPACES: ClassVar = {
        7: (
            spaces.Dict({"noise": spaces.MultiBinary(2), "cue": spaces.Discrete(2, start=5)}),
            spaces.Box(np.array([100.0, -3.0]), np.array([200.0, -1.0]), dtype=np.float64),
        ),
        ("x", 1): (
            spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-np.inf, np.inf, (1,))]),
            spaces.MultiDiscrete([3, 2], start=[-1, 4]),
        ),
        "../coordinator": (spaces.Box(0, 255, (6, 6, 3), np.uint8), spaces.Discrete(3, start=10)),
        "[b]<i>": (spaces.Discrete(2), spaces.Box(0, np.inf, (1,))),
    }

    def observation_space(self, agent):
        return self.SPACES[agent][0]

    def action_space(self, agent):
        return self.SPACES[agent][1]

    def show(self, agent):
        if agent == "../coordinator":
            image = np.zeros((6, 6, 3), np.uint8)
            image[4 * self.cue, 2] = 255
            return image
        return {
            7: {"noise": self.rng.integers(2, size=2), "cue": 5 + self.cue},
            ("x", 1): (np.array([1, 2]), np.array([5e4 + 1e3 * self.cue], np.float32)),
            "[b]<i>": self.cue,
        }[agent]

    def best(self, agent):
        return {
            7: [(125, -1.5), (175, -2.5)],
            ("x", 1): [(-1, 5), (1, 4)],
            "../coordinator": [12, 10],
            "[b]<i>": [(0.5,), (2.0,)],
        }[agent][self.cue]

    def pay(self, agent, action):
        unit = (50, 1) if agent == 7 else 1
        return -min(float(np.abs((action - np.array(self.best(agent))) / unit).mean()), 2)


class Masked(Toy):
    """Action 2 would pay most but is never legal; of the others, the cue's is best."""

    in_info = False

    def action_space(self, agent):
        return spaces.Discrete(4)

    def mask(self):
        return np.array([1, 1, 0, self.cue], np.int8)

    def observation_space(self, agent):
        box = super().observation_space(agent)
        return (
            box if self.in_info else spaces.Dict(observation=box, action_mask=spaces.MultiBinary(4))
        )

    def show(self, agent):
        cue = super().show(agent)
        return cue if self.in_info else {"observation": cue, "action_mask": self.mask()}

    def info(self, agent):
        return {"action_mask": self.mask()} if self.in_info else {}

    def pay(self, agent, action):
        assert self.mask()[action], "an illegal action was played"
        return [0.0, 0.5, 9.0, 1.0][action]


class Leavers(Toy):
    """ "early" plays steps 0 and 1, "late" plays steps 1 and 2. Each observes the time."""

    possible_agents = ("always", "early", "late")
    terminates = True

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def playing(self):
        return [["always", "early"], self.possible_agents, ["always", "late"], []][self.time]

    def show(self, agent):
        return np.array([self.time / 4], np.float32)

    def pay(self, agent, action):
        return 1.0 + self.time


class Clock(Toy):
    """One step from state 0 to state 1, paying 1. Later episodes start at 0 again."""

    steps = 1

    def show(self, agent):
        return np.array([self.time], np.float32)

    def pay(self, agent, action):
        return 1.0


class Steady(Clock):
    """Pays 1 in a state that never changes: worth 1 if it terminates, 1 / (1 − γ) if it is cut."""

    def show(self, agent):
        return np.zeros(1, np.float32)


class Favour(Toy):
    """Private rewards: by playing 1, "a" loses one unit and "b" gains three."""

    unit, base = 1.0, 0.0

    def step(self, actions):
        self.helped = actions["a"]
        return super().step(actions)

    def pay(self, agent, action):
        return self.base + self.unit * self.helped * (-1 if agent == "a" else 3)


class Faulty(Toy):
    """Goes wrong in step 2 of an episode, once `steps_left` steps have been taken in all."""

    fault, steps_left = "raise", 0

    def broken(self, fault):
        return self.fault == fault and self.time == 2 and Faulty.steps_left <= 0

    def show(self, agent):
        Faulty.steps_left -= 1
        if self.broken("raise"):
            raise ZeroDivisionError("the rotor fell off")
        if self.broken("shape") and agent == "b":
            return np.zeros(2)
        return np.array([np.nan if self.broken("nan") and agent == "b" else 0.5], np.float32)

    def pay(self, agent, action):
        return np.inf if self.broken("reward") and agent == "b" else 0.0


class Wordy(Toy):
    def observation_space(self, agent):
        return spaces.Text(5)


class Chatty(Toy):
    def reset(self, seed=None, options=None):
        print("hello from the environment")
        return super().reset(seed)


def dropout_actor(observation_size, action_size):
    return nn.Sequential(nn.Linear(observation_size, 9), nn.Dropout(0.1), nn.Linear(9, action_size))


class OwnCritic(nn.Module):
    def __init__(self, observation_size, action_size, q_size):
        super().__init__()
        width = observation_size + action_size
        self.layers = nn.Sequential(
            nn.Linear(width, 16), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, q_size)
        )

    def forward(self, observation, action):
        return self.layers(cat([observation, action], dim=1))


class Solo(ParallelEnv):
    """One agent's own plant, with nobody else in it."""

    def __init__(self, name):
        self.possible_agents, self.metadata = [name], {}

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return {self.agents[0]: np.zeros(1, np.float32)}, {}

    def step(self, actions):
        [(name, action)] = actions.items()
        self.time += 1
        self.agents = self.agents[: self.time < 5]
        results = action, float(action[0]), False, not self.agents, {}
        return tuple({name: result} for result in results)


class Recall(Toy):
    """The cue shows only in the first step, and only the last action is paid for matching it."""

    steps = 4

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (2,))

    def look(self, agents):
        self.cue = int(self.rng.integers(2)) if self.time == 0 else self.cue
        return {x: self.show(x) for x in agents}, {x: {} for x in agents}

    def show(self, agent):
        return np.array([(2 * self.cue - 1) * (self.time == 0), self.time / 4], np.float32)

    def pay(self, agent, action):
        return float(action == self.cue and self.time == self.steps - 1)


class OwnMemory(nn.Module):
    state_size = 8

    def __init__(self, observation_size, *sizes):
        super().__init__()
        self.cell, self.output = nn.RNNCell(observation_size, 8), nn.Linear(8, sizes[-1])

    def forward(self, features, state):
        state = self.cell(features, state)
        return self.output(state), state


class Lottery(Toy):
    """Independent rewards that nothing predicts. `sizes` scales them; `leaver` quits halfway."""

    sizes, draw, leaver, steps = (1, 1), "normal", None, 8

    def __init__(self, **settings):
        super().__init__(**settings)
        self.possible_agents = [f"p_{n}" for n in range(len(self.sizes))]
        self.terminates = self.leaver is not None

    def playing(self):
        return [x for x in super().playing() if x != self.leaver or self.time < self.steps // 2]

    def pay(self, agent, action):
        luck = {
            "normal": self.rng.normal(),
            "coin": self.rng.integers(2),
            "rare": self.rng.random() < 0.05,
        }
        return float(luck[self.draw]) * self.sizes[self.possible_agents.index(agent)]
