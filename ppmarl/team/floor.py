"""A member's floor, its own score under the policies that all start from, and its gain over that.

Under `no_loss` it also gives the member's private weight, which rises while it is under its floor.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from ppmarl.arrays import State
from ppmarl.buffers.rollout import Rollout

MOST_WEIGHT = 8.0
_ALONE, _STILL = 1 / 3, 1 / 12
"""Of the updates: for training alone first, or for measuring policies that are trained already."""
_LONGEST_EPISODE = 1000  # A longer one counts as several.
_FEWEST_EPISODES = 64
_MARGIN, _FAR = 0.1, 0.25
"""In standard deviations of an episode's return: its aim above the floor, and a wide gap."""
_TRAVEL = 0.05
"""A wide gap moves the weight through its whole range in this share of the updates."""
_SAVED = ("until", "floor", "deviation", "spread", "weight", "recent", "running", "lengths")


class GainSettings(Struct, frozen=True, kw_only=True):
    """An algorithm's defaults turn `own_values` on where it applies. Runs of 0.3.0 lack it."""

    own_values: bool = False
    objective: Literal["total", "no_loss"] = "total"
    currency: Annotated[str, Meta(min_length=1, max_length=32)] | None = None


def asks_for_floors(given: Mapping[str, Any]) -> bool:
    """Only then does the off-policy learner take own values, which mostly slow its learning."""
    return given.get("objective") == "no_loss" or bool(given.get("currency"))


class Floor:
    def __init__(self, updates: int, copies: int) -> None:
        self._updates, self._kept = updates, max(copies, _FEWEST_EPISODES)
        self.trained = False
        """Every member starts with a policy from an earlier run."""
        self.until = 0
        """The last update before the team learns together. With 0, there is no floor."""
        self.floor: float | None = None
        self.deviation, self.spread, self.weight = 0.0, 0.0, 1.0
        """Of an episode's return, and of a step's reward, as they were when the floor was set."""
        self.recent, self.running, self.lengths = np.zeros(0), np.zeros(copies), np.zeros(copies)
        """The returns of the latest whole episodes, and of those under way with their steps."""

    def begin(self) -> None:
        self.until = self.until or max(
            round(self._updates * (_STILL if self.trained else _ALONE)), 1
        )

    def measuring(self, update: int) -> bool:
        return update <= self.until

    def note(self, rollout: Rollout, update: int) -> None:
        """`update` is the one that will learn from these steps."""
        finished = [self.recent]
        for reward, starting, ended in zip(rollout.steps.reward, *rollout[1:], strict=True):
            self.running = self.running * ~starting + reward
            self.lengths = self.lengths * ~starting + 1
            finished.append(self.running[over := ended | (self.lengths >= _LONGEST_EPISODE)])
            self.running[over] = self.lengths[over] = 0
        self.recent = np.concatenate(finished)[-self._kept :]
        if self.measuring(update):
            variance = float(rollout.steps.reward.var())
            self.spread = math.sqrt(self.spread**2 + (variance - self.spread**2) / update)
        # A member that was never paid had nothing to measure its rewards by.
        self.spread = self.spread or float(rollout.steps.reward.std())
        if len(self.recent) and (self.measuring(update) or self.floor is None):
            self.floor, self.deviation = float(self.recent.mean()), float(self.recent.std())

    @property
    def gain(self) -> float:
        """An episode, over the latest ones."""
        return 0.0 if self.floor is None else float(self.recent.mean()) - self.floor

    def adapt(self, update: int) -> None:
        """Once an update. It aims a little above the floor, where noise cannot hide a loss."""
        deviation = self.deviation or self.spread
        if self.measuring(update) or self.floor is None or not deviation:
            return
        short = _MARGIN + len(self.recent) ** -0.5 - self.gain / deviation
        step = np.clip(short / _FAR, -1, 1) / (_TRAVEL * self._updates)
        self.weight = float(np.clip(self.weight * MOST_WEIGHT**step, 1, MOST_WEIGHT))

    def state_dict(self) -> State:
        return {name: getattr(self, name) for name in _SAVED}

    def load_state_dict(self, state: State) -> None:
        vars(self).update(state)
