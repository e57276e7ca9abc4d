"""Replay memories. Teammates' memories fill in step, so a place means the same row to all."""

import hashlib
from typing import Annotated, Protocol

import numpy as np
from msgspec import Meta, Struct

from ppmarl.arrays import Array, State
from ppmarl.buffers.rollout import Rollout, Transitions, blank_transitions
from ppmarl.config import Count
from ppmarl.errors import ConfigError
from ppmarl.simulation.spaces import AgentSpec


class ReplaySettings(Struct, frozen=True, kw_only=True):
    """The sizes of a replay memory and of its samples."""

    rows: Annotated[int, Meta(ge=1, le=1 << 20)] = 2048
    memory_rows: Count = 50_000
    lookahead: Annotated[int, Meta(ge=1, le=64)] = 1

    def __post_init__(self) -> None:
        if self.rows > self.memory_rows:
            raise ConfigError(f"need rows <= memory_rows, got {self.rows} and {self.memory_rows}")


class Memory(Protocol):
    def add(self, rollout: Rollout) -> None: ...

    def sample(self, secret: bytes, round_id: int) -> Transitions:
        """The same rows for all who share the secret, and no hint of them for anyone else."""

    def stored(self) -> Transitions:
        """The rows that statistics may be taken from."""

    def forget(self) -> None: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class ReplayMemory:
    """The latest rows. A sample holds no row twice, as a release's noise assumes.

    A sampled row runs on for up to `lookahead` steps: to its episode's end, or to the present.
    Its reward is their discounted sum, and `continuing` carries the discount of the added steps.
    """

    def __init__(self, spec: AgentSpec, settings: ReplaySettings, discount: float) -> None:
        self._settings, self._discount, self._capacity = settings, discount, settings.memory_rows
        # The extra row stays blank, and pads a sample while there are too few.
        self._columns = blank_transitions(spec, self._capacity + 1)
        self._ended = np.ones(self._capacity + 1, bool)
        self._added, self._copies = 0, 1

    def add(self, rollout: Rollout) -> None:
        self._copies, count = rollout.ended.shape[1], rollout.ended.size
        if self._added:  # A resumed world may have started new episodes.
            latest = (self._added - self._copies + np.arange(self._copies)) % self._capacity
            self._ended[latest] |= rollout.starting[0]
        kept = slice(-self._capacity, None)
        places = (self._added + np.arange(count)[kept]) % self._capacity
        for column, values in zip(self._columns, rollout.rows, strict=True):
            column[places] = values[kept]
        self._ended[places] = rollout.ended.ravel()[kept]
        self._added += count

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def stored(self) -> Transitions:
        return Transitions(*(column[: len(self)] for column in self._columns))

    def forget(self) -> None:
        self._added = 0

    def sampled_places(self, secret: bytes, round_id: int) -> Array:
        digest = hashlib.shake_256(secret + f"rows {round_id}".encode()).digest(32)
        rng, rows = np.random.default_rng(int.from_bytes(digest)), self._settings.rows
        places = rng.choice(max(len(self), rows), rows, replace=False)
        return np.where(places < len(self), places, self._capacity)

    def sample(self, secret: bytes, round_id: int) -> Transitions:
        columns = self._columns
        first = last = self.sampled_places(secret, round_id)
        reward, cover, weight = columns.reward[first], columns.cover[first], np.ones(len(first))
        for _ in range(self._settings.lookahead - 1):
            rows_since = (self._added - 1 - last) % self._capacity
            runs_on = ~self._ended[last] & (rows_since >= self._copies)
            last = np.where(runs_on, (last + self._copies) % self._capacity, last)
            weight[runs_on] *= self._discount
            reward += runs_on * weight * columns.reward[last]
            cover += runs_on * weight * columns.cover[last]
        return Transitions(
            columns.observation.take(first, axis=0), columns.action.take(first, axis=0), reward,
            columns.next_observation.take(last, axis=0), columns.present[first],
            weight * columns.continuing[last], cover,
        )  # fmt: skip

    def state_dict(self) -> State:
        counts = {"added": self._added, "copies": self._copies}
        return counts | {"ended": self._ended[: len(self)], **self.stored()._asdict()}

    def load_state_dict(self, state: State) -> None:
        self._added, self._copies = state["added"], state["copies"]
        self._ended[: len(self)] = state["ended"]
        for name, column in self.stored()._asdict().items():
            column[:] = state[name]
