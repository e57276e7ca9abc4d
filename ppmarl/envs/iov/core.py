"""The IoV task's episodes, for many copies at once."""

from collections.abc import Sequence

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.envs.iov.city import City
from ppmarl.envs.iov.network import RADIO_MS, SERVICE_MS, Network
from ppmarl.simulation.simulator import Step

_NEUTRAL_MS = 2 * (RADIO_MS + SERVICE_MS)  # Twice the least delay, so rewards lie within ±1.


def observations(network: Network, demand: Array) -> list[Array]:
    """Each controller sees the demand in the zones that it covers."""
    return [demand[..., zones].astype(np.float32) for zones in network.covered]


def _rewards(city: City, demand: Array, delays: Array) -> Array:
    """[copies, zones] of demand, and of demand × ms -> [stations, copies].

    A controller is paid for its own zones, whoever serves them, or else for every zone. Its pay is
    weighted by their share of the requests, as the score is a mean over requests.
    """
    paid_for = city.network.ownership
    if city.rules.rewards == "shared":
        paid_for = np.ones_like(paid_for)
    requests, delay, total = paid_for @ demand.T, paid_for @ delays.T, demand.sum(axis=1)
    # Bounded, so that an overload does not drown the milliseconds at stake in other slots.
    merit = _NEUTRAL_MS * requests / np.where(delay > 0, delay, 1) - 1
    rewards: Array = merit * requests / np.where(total > 0, total, 1)
    return rewards


class IovSimulator:
    """An episode is a short spell of training demand, or else a whole day."""

    def __init__(
        self, city: City, copies: int, seed: int | None, *, whole_days: bool = False
    ) -> None:
        self._city, self._copies = city, copies
        self._draw = city.whole_days if whole_days else city.training_spells
        self._rng = np.random.default_rng(seed)
        self._all_present = np.ones((len(city.network.stations), copies), bool)
        self.restart()

    def restart(self) -> None:
        self._rng_at_start = self._rng.bit_generator.state
        self._episodes = self._draw(self._copies, self._rng)
        # Points then add up, in the mean over copies, to the mean delay of all their requests.
        self._usual_demand = self._episodes.sum() / self._copies or 1.0
        self._go_to(0)

    def _go_to(self, time: int) -> None:
        self.time = time
        self.demand = self._episodes[:, min(time, self._episodes.shape[1] - 1)]
        self._observations = observations(self._city.network, self.demand)

    def observe(self) -> tuple[list[Array], Array]:
        return self._observations, self._all_present

    def advance(self, actions: Sequence[Array]) -> Step:
        """One step, with no restart after the last."""
        network, everyone = self._city.network, self._all_present.shape
        delays = network.zone_delays(self.demand, network.split(actions))
        total, self.served = delays.sum(axis=1), self.demand.sum(axis=1)
        self.mean_delay = total / np.where(self.served > 0, self.served, 1)
        rewards = _rewards(self._city, self.demand, delays)
        self._go_to(self.time + 1)
        return Step(
            rewards=rewards,
            observations=self._observations,
            continuing=self._all_present,
            ended=np.full(self._copies, self.time == self._episodes.shape[1]),
            points=np.broadcast_to(total / self._usual_demand, everyone),
        )

    def step(self, actions: Sequence[Array]) -> Step:
        step = self.advance(actions)
        if step.ended[0]:
            self.restart()
        return step

    def state_dict(self) -> State:
        return {"time": self.time, "rng": self._rng_at_start}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self.restart()
        self._go_to(state["time"])

    def close(self) -> None:
        """Nothing is held open."""
