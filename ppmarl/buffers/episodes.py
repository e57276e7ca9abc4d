"""Whole episodes for DP-SGD, each drawn independently at a fixed rate until it retires."""

from typing import NamedTuple

import numpy as np

from ppmarl import randomness
from ppmarl.arrays import State
from ppmarl.buffers.rollout import Rollout, Transitions, blank_transitions
from ppmarl.privacy.ledger import Ledger
from ppmarl.simulation.spaces import AgentSpec


class EpisodeSampling(NamedTuple):
    slots: int
    steps: int
    rate: float
    capacity: int
    """Episodes in a sample, padding included, so that its size says nothing."""
    life: int
    """How many samples an episode may be considered for."""


class EpisodeMemory:
    """Its clock is the number of samples that the ledger has paid for.

    That never goes back, so an episode that comes back with an older checkpoint is no younger.
    """

    def __init__(self, spec: AgentSpec, sampling: EpisodeSampling, ledger: Ledger) -> None:
        self._spec, self._sampling, self._ledger = spec, sampling, ledger
        # The extra slot stays blank, and pads samples.
        self._episodes = blank_transitions(spec, sampling.slots + 1, sampling.steps)
        self._retires = np.zeros(sampling.slots, np.int64)
        self.forget()

    def forget(self) -> None:
        self._retires[:], self._added = 0, 0
        self._running = blank_transitions(self._spec, 0, self._sampling.steps)
        self._ages = np.zeros(0, int)

    def add(self, rollout: Rollout) -> None:
        sampling, copies = self._sampling, rollout.ended.shape[1]
        if len(self._ages) != copies:
            self._running = blank_transitions(self._spec, copies, sampling.steps)
            self._ages = np.zeros(copies, int)
        for ended, *step in zip(rollout.ended, *rollout.steps, strict=True):
            [fitting] = np.nonzero(self._ages < sampling.steps)
            slots = (self._added + np.arange(ended.sum())) % sampling.slots
            for stored, running, values in zip(self._episodes, self._running, step, strict=True):
                running[fitting, self._ages[fitting]] = values[fitting]
                stored[slots] = running[ended]
                running[ended] = 0
            self._ages = np.where(ended, 0, self._ages + 1)
            self._retires[slots] = self._ledger.uses["sgd"] + sampling.life
            self._added += len(slots)

    def stored(self) -> Transitions:
        """None, as a statistic of them would carry no noise."""
        return blank_transitions(self._spec, 0)

    def sample(self, secret: bytes, round_id: int) -> Transitions:
        """Pays for the sample. Each episode's rows are consecutive."""
        self._ledger.charge("sgd")
        sampling, now = self._sampling, self._ledger.uses["sgd"]
        draws = randomness.shared_uniform(secret, f"episodes {round_id}", sampling.slots)
        [chosen] = np.nonzero((draws < sampling.rate) & (now <= self._retires))
        slots = np.full(sampling.capacity, sampling.slots)
        slots[: len(chosen)] = chosen[: sampling.capacity]
        taken = (column.take(slots, axis=0) for column in self._episodes)
        return Transitions(*(column.reshape(-1, *column.shape[2:]) for column in taken))

    def state_dict(self) -> State:
        """Unfinished episodes are left out: a resumed private run starts new ones."""
        return {"added": self._added, "retires": self._retires, **self._episodes._asdict()}

    def load_state_dict(self, state: State) -> None:
        self._added, self._retires = state["added"], state["retires"]
        self._episodes = Transitions(*(state[name] for name in Transitions._fields))
