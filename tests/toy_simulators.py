"""Small simulators in the shapes, and with the faults, that outside ones have."""

import ctypes
import os
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ppmarl.simulation import BatchedEnv
from ppmarl.simulation.outside import open_outside
from ppmarl.simulation.simulator import random_actions

SEEN, PICK = spaces.Box(0, 1, (2,)), spaces.Discrete(2)


def task_of(maker, **arguments):
    return open_outside("toy", maker, arguments)


def at_random(task):
    rng = np.random.default_rng(0)
    return lambda seen, *_: [
        random_actions(agent, x, rng) for agent, x in zip(task.spec.agents, seen, strict=True)
    ]


def random_score(task, episodes=6, **options):
    return task.score(at_random(task), episodes, 0, **options)["score"]


class Dial(ParallelEnv):
    """Shows the time and a random number, and pays 1 a step. `edit` changes step's results."""

    def __init__(self, names=("a", "b"), steps=5, seen=SEEN, action=PICK, show=None, edit=None):
        self.possible_agents, self.steps, self.metadata = list(names), steps, {}
        self.observation_space, self.action_space = lambda _: seen, lambda _: action
        self.show = show or (lambda env: np.array([env.time / env.steps, env.draw()], np.float32))
        self.edit = edit or (lambda env, results: results)

    def draw(self):
        return self.rng.uniform()

    def start(self, seed):
        self.rng = np.random.default_rng(seed)

    def reset(self, seed=None, options=None):
        self.start(seed)
        self.time, self.agents = 0, self.possible_agents[:]
        return {x: self.show(self) for x in self.agents}, {}

    def step(self, actions):
        assert all(self.action_space(x).contains(y) for x, y in actions.items()), actions
        self.time, self.actions = self.time + 1, actions
        over = self.time >= self.steps
        self.agents = [] if over else self.agents
        seen = {x: self.show(self) for x in actions}
        flags = dict.fromkeys(actions, False), dict.fromkeys(actions, over)
        return self.edit(self, (seen, dict.fromkeys(actions, 1.0), *flags, {}))


def replacing(place, value):
    """An `edit` that replaces one of step's results by `value(env)`."""
    return lambda env, results: (*results[:place], value(env), *results[place + 1 :])


def one_a_process(fault):
    """A second instance shares the first one's clock, raises, hangs or crashes."""
    library = {"time": 0, "running": set()}

    class Single(Dial):
        if fault == "shares":
            time = property(lambda _: library["time"], lambda _, now: library.update(time=now))

        def start(self, seed):
            super().start(seed)
            if library["running"] - {id(self)}:
                {"raises": lambda: 1 / 0, "hangs": lambda: time.sleep(600), "shares": int}.get(
                    fault, lambda: os._exit(3)
                )()
            library["running"].add(id(self))

        def close(self):
            library["running"].discard(id(self))

    return Single


def loud():
    print("from Python", file=sys.__stdout__)
    ctypes.CDLL(None).puts(b"from C")
    return Dial()


class OnlyOnce(Dial):
    """Even after it is closed, this process can never make another."""

    made = False

    def __init__(self):
        assert not OnlyOnce.made
        OnlyOnce.made = True
        super().__init__()


class Pair(gymnasium.Env):
    """Two agents, paid 1 and 2 for four steps, in one of Gymnasium's forms."""

    def __init__(self, form):
        self.form = form
        self.keys = (0, 1) if form == "tuples" else (7, "b")
        if form == "rllib":
            self.possible_agents = list(self.keys)
            self.observation_space, self.action_space = SEEN, PICK
        else:
            kind = spaces.Tuple if form == "tuples" else spaces.Dict
            self.observation_space = kind(self.each(SEEN, SEEN))
            self.action_space = kind(self.each(PICK, PICK))

    def each(self, *values):
        return values if self.form == "tuples" else dict(zip(self.keys, values, strict=True))

    def look(self):
        return self.each(*np.full((2, 2), self.time / 4, np.float32))

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.look(), {}

    def step(self, actions):
        assert all(actions[key] in PICK for key in self.keys)
        self.time += 1
        flags = False, self.time == 4
        if self.form == "rllib":
            flags = ({"__all__": flag} for flag in flags)
        return self.look(), self.each(1.0, 2.0), *flags, {}


class OldGym:
    """Lists by agent, a reset with no seed and no infos, and one flag."""

    observation_space, action_space = (SEEN, SEEN), (PICK, PICK)

    def reset(self):
        self.time = 0
        return [[0.0, 0.0]] * 2

    def step(self, actions):
        self.time += 1
        return [[self.time / 4] * 2] * 2, [1.0, 2.0], self.time == 4, {}

    def close(self):
        pass


class Cues(BatchedEnv):
    """A point for naming the cue. Even copies terminate at step 2, and odd ones are cut at 3."""

    possible_agents = ("a", "b")

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return PICK

    def look(self):
        self.cue = self.rng.integers(2, size=len(self.time))
        return dict.fromkeys(self.possible_agents, np.stack([self.time / 3, self.cue], axis=1))

    def reset(self, copies, rng):
        self.rng, self.time, self.odd = rng, np.zeros(copies), np.arange(copies) % 2 == 1
        return self.look()

    def step(self, actions):
        rewards = {agent: action == self.cue for agent, action in actions.items()}
        self.time += 1
        return self.look(), rewards, ~self.odd & (self.time == 2), self.time == 3

    def restart(self, ended):
        self.time[ended], kept = 0, self.cue
        seen = self.look()
        self.cue = np.where(ended, self.cue, kept)
        return seen

    def render(self):
        return np.full((8, 8, 3), 60 * self.time[0], np.uint8)
