"""The delay model. docs/iov.md gives the reason for each constant.

Demand is [..., zones], in units of one controller's capacity. A split has, for each station, the
share that it serves of each zone that it covers: [..., covered]. The cloud serves the rest.
"""

from collections.abc import Sequence

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import TaskError

RADIO_MS = 2.0
MS_PER_KM = 1.0
SERVICE_MS = 2.0
CLOUD_MS = 25.0
SATURATION = 0.9
HIGHEST_BID = 2.0
Split = Sequence[Array]


def queue_delay(utilisation: Array) -> Array:
    """Milliseconds in an M/M/1 queue, service included. Past saturation, along its tangent."""
    idle = 1 - np.minimum(utilisation, SATURATION)
    delay: Array = SERVICE_MS * (1 / idle + np.maximum(utilisation - SATURATION, 0) / idle**2)
    return delay


def zone_centres(side: float, zones: int) -> Array:
    """Kilometres east + i·north of the south-west corner, row by row from the south."""
    ticks = (np.arange(zones) + 0.5) * side / zones
    return (ticks + 1j * ticks[:, None]).ravel()


class Network:
    def __init__(self, stations: Array, radii: Array, centres: Array) -> None:
        self.stations, self.radii, self.centres = stations, radii, centres
        # Rounded, so that stations which are equally far tie.
        distances = np.abs(stations[:, None] - centres).round(9)
        in_range = distances <= radii[:, None]
        self.covered = [np.flatnonzero(row) for row in in_range]
        for station in np.flatnonzero(~in_range.any(axis=1)):
            raise TaskError(
                f"station {station} reaches no zone's centre; stations are in km east and north "
                "of the square's south-west corner: move it, or raise radius or zones"
            )
        self._reach = np.where(in_range, distances, np.inf)
        nearest = distances == distances.min(axis=0)
        self.ownership: Array = nearest / nearest.sum(axis=0)
        """[stations, zones]: a zone's vehicles are the nearest station's customers. Ties share."""
        access = RADIO_MS + MS_PER_KM * distances
        self.cloud_delay: Array = access.min(axis=0) + CLOUD_MS
        self.head_start = [
            (self.cloud_delay - own)[zones] for own, zones in zip(access, self.covered, strict=True)
        ]
        """By station and covered zone: how much sooner than the cloud it is, queueing aside."""

    def split(self, bids: Sequence[Array]) -> Split:
        """Bids that add up to 1 or more divide a zone in proportion; the cloud gets a shortfall."""
        bids = [np.clip(own, 0, HIGHEST_BID) for own in bids]
        asked = np.zeros((*bids[0].shape[:-1], len(self.centres)))
        for own, zones in zip(bids, self.covered, strict=True):
            asked[..., zones] += own
        asked = np.maximum(asked, 1)
        return [own / asked[..., zones] for own, zones in zip(bids, self.covered, strict=True)]

    def nearest_split(self) -> Split:
        """DB: each zone goes to the nearest station in range, and ties share it."""
        nearest = self._reach == self._reach.min(axis=0)
        return self.split([1.0 * x[zones] for x, zones in zip(nearest, self.covered, strict=True)])

    def cloud_split(self) -> Split:
        """RC: the cloud serves everything."""
        return [np.zeros(len(zones)) for zones in self.covered]

    def zone_delays(self, demand: Array, split: Split) -> Array:
        """Demand × ms, in each zone: [..., zones]."""
        batch = np.broadcast_shapes(demand.shape[:-1], split[0].shape[:-1])
        delays: Array = np.tile(self.cloud_delay, (*batch, 1)) * demand
        for shares, zones, head_start in zip(split, self.covered, self.head_start, strict=True):
            served = shares * demand[..., zones]
            queue = queue_delay(served.sum(axis=-1, keepdims=True))
            delays[..., zones] += served * (queue - head_start)
        return delays

    def total_delay(self, demand: Array, split: Split) -> Array:
        """Demand × ms, over all zones: [...]. Divide by the demand for the mean."""
        total: Array = self.zone_delays(demand, split).sum(axis=-1)
        return total
