"""The drone task, for many copies at once. A position is a complex number, in metres."""

from collections.abc import Sequence

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.envs.drone.demand import Demand, walks
from ppmarl.envs.drone.rules import DroneRules
from ppmarl.simulation.simulator import Step

COLLISION_DISTANCE = 10.0
_CLOSENESS_REACH = 0.4  # Of the side.
_HEADINGS = np.exp(2j * np.pi * np.arange(8) / 8)
DISCRETE_MOVES = np.concatenate([[0], _HEADINGS, _HEADINGS * 0.4])


def fly(rules: DroneRules, drones: Array, velocity: Array) -> Array:
    """Move by `velocity`, in units of top speed, and stop at the square's edge."""
    moved = drones + rules.speed * velocity / np.maximum(np.abs(velocity), 1.0)
    return np.clip(moved.real, 0, rules.side) + 1j * np.clip(moved.imag, 0, rules.side)


def energy(velocity: Array) -> Array:
    """Of one step: a half for hovering, and 1 at top speed."""
    used: Array = (1 + np.minimum(np.abs(velocity), 1) ** 2) / 2
    return used


def target_gaps(drones: Array, targets: Array) -> Array:
    """Metres from each target to its nearest drone: [drones, ...], [targets, ...] -> targets'.

    NaN stands for a user who is away, or a drone that has landed. With either, it is infinite.
    """
    gaps: Array = np.fmin.reduce(np.abs(drones[:, None] - targets), axis=0, initial=np.inf)
    return gaps


def reward_range(rules: DroneRules) -> tuple[float, float]:
    most_users = -(-rules.targets // rules.drones) if rules.rewards == "own" else None
    weight = rules.drones / rules.targets
    return -rules.collision_penalty - rules.price * weight, most_users * weight if most_users else 1


class DroneSimulator:
    """Copies of the task. `drones` is [drones, copies] and `targets` is [targets, copies]."""

    def __init__(
        self, rules: DroneRules, copies: int, seed: int | None, demand: Demand | None = None
    ) -> None:
        self.rules, self._demand = rules, demand
        self._copies = copies
        self._rng = np.random.default_rng(seed)
        everyone = np.arange(rules.drones)
        self._peers = np.array([np.delete(everyone, drone) for drone in everyone])
        self._owns = np.arange(rules.targets) % rules.drones == everyone[:, None]
        self._all_present = np.ones((rules.drones, copies), bool)
        self.restart()

    def restart(self) -> None:
        rules = self.rules
        shape = (rules.drones + rules.targets, self._copies, 2)
        places = self._rng.uniform(0, rules.side, shape).view(complex)[..., 0]
        drones, users = np.split(places, [rules.drones])
        if self._demand:
            self._paths = self._demand.paths(self._copies, self._rng)
        else:
            self._paths = walks(rules, users, self._rng)
        self._charge = np.full(drones.shape, rules.battery or np.inf)
        self._place(drones, time=0)

    @property
    def flying(self) -> Array:
        """`drones`, with NaN for those that have landed."""
        return np.where(self._charge < 0, np.nan, self.drones)

    def _place(self, drones: Array, time: int) -> None:
        rules, self.drones, self.time = self.rules, drones, time
        self.targets = self._paths[time + 1]
        here = drones[:, None]
        offsets = np.concatenate([self.targets - here, self.flying[self._peers] - here], axis=1)
        extras = []
        if rules.hides:
            reach = np.inf if rules.observation_range is None else rules.observation_range
            seen = np.abs(offsets) <= reach
            offsets = np.where(seen, offsets, 0)
            extras.append(seen.swapaxes(1, 2))
        if rules.moving:
            moves = np.nan_to_num(self.targets - self._paths[time]) * seen[:, : rules.targets]
            extras.append(self._columns(moves))
        if rules.rewards == "own":
            extras.append(self._owns[:, None].repeat(self._copies, axis=1))
        if rules.battery is not None:
            extras.append((self._charge.clip(0) / rules.battery).astype(np.float32)[..., None])
        if rules.discrete:
            extras.append(np.ones((*drones.shape, len(DISCRETE_MOVES)), bool))
        points = self._columns(np.concatenate([here, offsets], axis=1))
        self._observations = list(np.concatenate([points, *extras], axis=2))

    def _columns(self, points: Array) -> Array:
        """[drones, points, copies] -> [drones, copies, x and y of each], in sides of the square."""
        scaled = points.swapaxes(1, 2) / self.rules.side
        return np.ascontiguousarray(scaled, np.complex64).view(np.float32)

    def observe(self) -> tuple[list[Array], Array]:
        return self._observations, self._all_present

    def velocities(self, actions: Sequence[Array]) -> Array:
        joint = np.stack(actions)
        if self.rules.discrete:
            return DISCRETE_MOVES.take(joint[..., 0])
        return joint.astype(float).view(complex)[..., 0]

    def covered(self) -> Array:
        """[targets, copies]."""
        return target_gaps(self.flying, self.targets) <= self.rules.coverage_radius

    def advance(self, actions: Sequence[Array]) -> Step:
        """One step, with no restart after the last."""
        rules, velocity = self.rules, self.velocities(actions)
        used = energy(velocity)
        self._charge = self._charge - used
        airborne = self._charge >= 0  # One that cannot pay for the step lands where it is.
        self._place(fly(rules, self.drones, velocity * airborne), self.time + 1)
        flying = self.flying
        gaps = target_gaps(flying, self.targets)
        covered = gaps <= rules.coverage_radius
        closeness = np.maximum(1 - gaps / (_CLOSENESS_REACH * rules.side), 0)
        collided = (np.abs(flying[self._peers] - flying[:, None]) < COLLISION_DISTANCE).any(axis=1)
        bills = rules.price * used * airborne
        earned = self._shares((covered + closeness) / 2, bills) / rules.targets
        return Step(
            rewards=earned - rules.collision_penalty * collided,
            observations=self._observations,
            continuing=self._all_present,  # The time limit truncates; nothing terminates.
            ended=np.full(self._copies, self.time == rules.episode_steps),
            points=self._shares(covered.astype(float), bills),
        )

    def _shares(self, service: Array, bills: Array) -> Array:
        """[drones, copies], whose mean over the drones is the team's service less its bills."""
        if self.rules.rewards == "own":
            own: Array = (self._owns @ service - bills) * self.rules.drones
            return own
        return np.broadcast_to(service.sum(axis=0) - bills.sum(axis=0), bills.shape)

    def step(self, actions: Sequence[Array]) -> Step:
        step = self.advance(actions)
        if self.time == self.rules.episode_steps:
            self.restart()
        return step

    def state_dict(self) -> State:
        state = {
            "places": np.concatenate([self.drones, self.targets]).view(float),
            "time": self.time,
            "rng": self._rng.bit_generator.state,
        }
        if self.rules.moving:
            state["paths"] = np.ascontiguousarray(self._paths).view(float)
        return state | ({"charge": self._charge} if self.rules.battery else {})

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        drones, users = np.split(state["places"].view(complex), [self.rules.drones])
        if self.rules.moving:
            self._paths = state["paths"].view(complex)
        else:
            self._paths = walks(self.rules, users, self._rng)
        self._charge = state.get("charge", self._charge)
        self._place(drones, state["time"])

    def close(self) -> None:
        """Nothing is held open."""
