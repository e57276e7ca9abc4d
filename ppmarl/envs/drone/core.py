"""The drone task's rules, for many copies at once. A position is a complex number, in metres."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from ppmarl.arrays import Array, State
from ppmarl.simulation.simulator import Step

SIDE = 1000.0
SPEED = 150.0
COVERAGE_RADIUS = 50.0
COLLISION_DISTANCE = 10.0
STEPS = 10
_CLOSENESS_REACH = 400.0
_MOST_OFFSETS = 1 << 21
_HEADINGS = np.exp(2j * np.pi * np.arange(8) / 8)
DISCRETE_MOVES = np.concatenate([[0], _HEADINGS, _HEADINGS * 0.4])


class DroneRules(Struct, frozen=True, forbid_unknown_fields=True):
    drones: Annotated[int, Meta(ge=1, le=256)] = 3
    targets: Annotated[int, Meta(ge=1, le=256)] = 3
    observation_range: Annotated[float, Meta(ge=0)] | None = None
    collision_penalty: Annotated[float, Meta(ge=0, le=100)] = 0.1
    discrete: bool = False

    def copies_within_memory(self, wanted: int) -> int:
        """Each copy holds an offset from every drone to everything else."""
        return min(wanted, _MOST_OFFSETS // (self.drones * (self.drones + self.targets)))

    @property
    def observation_width(self) -> int:
        others = self.targets + self.drones - 1
        return 2 + others * (2 if self.observation_range is None else 3)


def fly(drones: Array, velocity: Array) -> Array:
    """Move by `velocity`, in units of top speed, and stop at the square's edge."""
    moved = drones + SPEED * velocity / np.maximum(np.abs(velocity), 1.0)
    clipped: Array = np.clip(moved.real, 0, SIDE) + 1j * np.clip(moved.imag, 0, SIDE)
    return clipped


def target_gaps(drones: Array, targets: Array) -> Array:
    """Metres from each target to its nearest drone: [drones, ...], [targets, ...] -> targets'."""
    gaps: Array = np.abs(drones[:, None] - targets).min(axis=0)
    return gaps


class DroneSimulator:
    """Copies of the task. `drones` is [drones, copies] and `targets` is [targets, copies]."""

    def __init__(self, rules: DroneRules, copies: int, seed: int | None) -> None:
        self.rules = rules
        self._copies = copies
        self._rng = np.random.default_rng(seed)
        everyone = np.arange(rules.drones)
        self._peers = np.array([np.delete(everyone, drone) for drone in everyone])
        self._all_present = np.ones((rules.drones, copies), bool)
        self.restart()

    def restart(self) -> None:
        shape = (self.rules.drones + self.rules.targets, self._copies, 2)
        places = self._rng.uniform(0, SIDE, shape).view(complex)[..., 0]
        self._place(places[: self.rules.drones], places[self.rules.drones :], time=0)

    def _place(self, drones: Array, targets: Array, time: int) -> None:
        self.drones, self.targets, self.time = drones, targets, time
        here = drones[:, None]
        offsets = np.concatenate([targets - here, drones[self._peers] - here], axis=1)
        flags = []
        if self.rules.observation_range is not None:
            seen = np.abs(offsets) <= self.rules.observation_range
            offsets, flags = offsets * seen, [seen.swapaxes(1, 2)]
        points = np.concatenate([here, offsets], axis=1).swapaxes(1, 2) / SIDE
        columns = [np.ascontiguousarray(points, np.complex64).view(np.float32), *flags]
        if self.rules.discrete:
            columns.append(np.ones((*drones.shape, len(DISCRETE_MOVES)), bool))
        self._observations = list(np.concatenate(columns, axis=2))

    def observe(self) -> tuple[list[Array], Array]:
        return self._observations, self._all_present

    def velocities(self, actions: Sequence[Array]) -> Array:
        joint = np.stack(actions)
        if self.rules.discrete:
            return DISCRETE_MOVES.take(joint[..., 0])
        return joint.astype(float).view(complex)[..., 0]

    def advance(self, actions: Sequence[Array]) -> Step:
        """One step, with no restart after the last."""
        self._place(fly(self.drones, self.velocities(actions)), self.targets, self.time + 1)
        gaps = target_gaps(self.drones, self.targets)
        covered = (gaps <= COVERAGE_RADIUS).sum(axis=0)
        closeness = np.maximum(1 - gaps / _CLOSENESS_REACH, 0).mean(axis=0)
        spacing = np.abs(self.drones[self._peers] - self.drones[:, None])
        collided = (spacing < COLLISION_DISTANCE).any(axis=1)
        shared = (covered / self.rules.targets + closeness) / 2
        return Step(
            rewards=shared - self.rules.collision_penalty * collided,
            observations=self._observations,
            continuing=self._all_present,  # The time limit truncates; nothing terminates.
            ended=np.full(self._copies, self.time == STEPS),
            points=np.broadcast_to(covered, self.drones.shape),
        )

    def step(self, actions: Sequence[Array]) -> Step:
        step = self.advance(actions)
        if self.time == STEPS:
            self.restart()
        return step

    def state_dict(self) -> State:
        places = np.concatenate([self.drones, self.targets])
        return {
            "places": places.view(float),
            "time": self.time,
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        drones, targets = np.split(state["places"].view(complex), [self.rules.drones])
        self._place(drones, targets, state["time"])

    def close(self) -> None:
        """Nothing is held open."""
