"""An agent's own experiences. A row's number is the only thing about it that a team shares."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ppmarl import randomness
from ppmarl.arrays import Array, State
from ppmarl.config import Config
from ppmarl.simulation.spaces import AgentSpec


class Rows(NamedTuple):
    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    present: Array
    """The agent acted in this row."""
    continuing: Array
    """Its next state has a value."""


def blank_rows(spec: AgentSpec, *shape: int) -> Rows:
    observations = (*shape, spec.observation_width)
    return Rows(
        np.zeros(observations, spec.observation_dtype),
        np.zeros((*shape, spec.action.width), np.float32),
        np.zeros(shape, np.float64),
        np.zeros(observations, spec.observation_dtype),
        np.zeros(shape, bool),
        np.zeros(shape, bool),
    )


def row_bytes(spec: AgentSpec) -> int:
    return sum(column.nbytes for column in blank_rows(spec, 1))


class Memory(Protocol):
    def add(self, rows: Rows, ended: Array) -> None:
        """One step of each copy of the task, and whether it ended that copy's episode."""

    def sample(self, secret: bytes, round_id: int) -> Rows:
        """The same rows for all who share the secret, and no hint of them for anyone else."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class RowMemory:
    """The latest `capacity` rows. A sample holds no row twice, as a release's noise assumes."""

    def __init__(self, spec: AgentSpec, capacity: int, sample_rows: int) -> None:
        self._columns = blank_rows(spec, capacity)
        self._capacity, self._sample_rows = capacity, sample_rows
        self._added = 0

    def add(self, rows: Rows, ended: Array) -> None:
        places = self._next_places(len(ended))
        for column, values in zip(self._columns, rows, strict=True):
            column[places] = values
        self._added += len(ended)

    def _next_places(self, count: int) -> Array:
        return (self._added + np.arange(count)) % self._capacity

    def stored(self) -> Rows:
        return Rows(*(column[: self._added] for column in self._columns))

    def sampled_places(self, secret: bytes, round_id: int) -> Array:
        digest = hashlib.shake_256(secret + f"rows {round_id}".encode()).digest(32)
        rng = np.random.default_rng(int.from_bytes(digest))
        return rng.choice(min(self._added, self._capacity), self._sample_rows, replace=False)

    def sample(self, secret: bytes, round_id: int) -> Rows:
        places = self.sampled_places(secret, round_id)
        return Rows(*(column.take(places, axis=0) for column in self._columns))

    def state_dict(self) -> State:
        return {"added": self._added, **self.stored()._asdict()}

    def load_state_dict(self, state: State) -> None:
        self._added = state["added"]
        for name, column in self.stored()._asdict().items():
            column[:] = state[name]


class LookaheadMemory(RowMemory):
    """A sampled row runs on for up to `lookahead` steps: to its episode's end, or to the present.

    Its reward is their discounted sum, and `continuing` carries the discount of the added steps.
    """

    def __init__(self, spec: AgentSpec, config: Config, *, resumes_episodes: bool) -> None:
        super().__init__(spec, config.memory_rows, config.rows)
        self._config, self._resumes_episodes = config, resumes_episodes
        self._ended = np.ones(self._capacity, bool)

    def add(self, rows: Rows, ended: Array) -> None:
        self._ended[self._next_places(len(ended))] = ended
        super().add(rows, ended)

    def sample(self, secret: bytes, round_id: int) -> Rows:
        config, columns = self._config, self._columns
        first = last = self.sampled_places(secret, round_id)
        reward, weight = columns.reward[first], np.ones(len(first))
        for _ in range(config.lookahead - 1):
            rows_since = (self._added - 1 - last) % self._capacity
            runs_on = ~self._ended[last] & (rows_since >= config.copies)
            last = (last + runs_on * config.copies) % self._capacity
            weight[runs_on] *= config.discount
            reward += runs_on * weight * columns.reward[last]
        return Rows(
            columns.observation[first], columns.action[first], reward,
            columns.next_observation[last], columns.present[first],
            weight * columns.continuing[last],
        )  # fmt: skip

    def state_dict(self) -> State:
        return super().state_dict() | {"ended": self._ended[: self._added]}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._ended[: self._added] = state.get("ended", True)  # Blank rows lead nowhere.
        if not self._resumes_episodes:
            self._ended[(self._added - 1 - np.arange(self._config.copies)) % self._capacity] = True


class EpisodeSampling(NamedTuple):
    slots: int
    steps: int
    rate: float
    capacity: int
    """Episodes in a sample, padding included, so that its size says nothing."""
    life: int
    """How many samples an episode may be considered for."""


class EpisodeMemory:
    """Whole episodes for DP-SGD, each drawn independently at a fixed rate until it retires.

    `clock` counts the samples that the ledger has paid for. It never goes back, so an episode
    that comes back with an older checkpoint is no younger for it.
    """

    def __init__(
        self, spec: AgentSpec, sampling: EpisodeSampling, clock: Callable[[], int]
    ) -> None:
        self._spec, self._sampling, self._clock = spec, sampling, clock
        # The extra slot stays blank, and pads samples.
        self._episodes = blank_rows(spec, sampling.slots + 1, sampling.steps)
        self._retires = np.zeros(sampling.slots, np.int64)
        self._added = 0
        self._running = blank_rows(spec, 0, sampling.steps)
        self._ages = np.zeros(0, int)

    def add(self, rows: Rows, ended: Array) -> None:
        sampling = self._sampling
        if len(self._ages) != len(ended):
            self._running = blank_rows(self._spec, len(ended), sampling.steps)
            self._ages = np.zeros(len(ended), int)
        [fitting] = np.nonzero(self._ages < sampling.steps)
        slots = (self._added + np.arange(ended.sum())) % sampling.slots
        for stored, running, values in zip(self._episodes, self._running, rows, strict=True):
            running[fitting, self._ages[fitting]] = values[fitting]
            stored[slots] = running[ended]
            running[ended] = 0
        self._ages = np.where(ended, 0, self._ages + 1)
        self._retires[slots] = self._clock() + sampling.life
        self._added += len(slots)

    def sample(self, secret: bytes, round_id: int) -> Rows:
        """Call after the ledger is charged. Each episode's rows are consecutive."""
        sampling, now = self._sampling, self._clock()
        draws = randomness.shared_uniform(secret, f"episodes {round_id}", sampling.slots)
        [chosen] = np.nonzero((draws < sampling.rate) & (now <= self._retires))
        slots = np.full(sampling.capacity, sampling.slots)
        slots[: len(chosen)] = chosen[: sampling.capacity]
        taken = (column.take(slots, axis=0) for column in self._episodes)
        return Rows(*(column.reshape(-1, *column.shape[2:]) for column in taken))

    def state_dict(self) -> State:
        """Unfinished episodes are left out: a resumed private run starts new ones."""
        return {"added": self._added, "retires": self._retires, **self._episodes._asdict()}

    def load_state_dict(self, state: State) -> None:
        self._added, self._retires = state["added"], state["retires"]
        self._episodes = Rows(*(state[name] for name in Rows._fields))
