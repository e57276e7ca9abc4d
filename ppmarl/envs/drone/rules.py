"""The task's arguments, and the observation that they lead to. docs/drones.md explains each."""

import itertools
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from ppmarl.envs.traces.rules import TraceRules

_MOST_OFFSETS = 1 << 21
_OWN_ENERGY_PRICE = 0.1
Metres = Annotated[float, Meta(gt=0, le=1e6)]


class Layout(NamedTuple):
    """The columns of an observation. A part that the rules do not call for is empty."""

    place: slice
    targets: slice
    peers: slice
    targets_seen: slice
    peers_seen: slice
    velocities: slice
    owned: slice
    charge: slice


class DroneRules(TraceRules, frozen=True):
    """They never hold demand, but some come from a trace. `DroneTask` says which are public."""

    drones: Annotated[int, Meta(ge=1, le=256)] = 3
    targets: Annotated[int, Meta(ge=1, le=256)] = 3
    observation_range: Annotated[float, Meta(ge=0)] | None = None
    collision_penalty: Annotated[float, Meta(ge=0, le=100)] = 0.1
    discrete: bool = False
    side: Metres = 1000.0
    speed: Metres = 150.0
    coverage_radius: Metres = 50.0
    episode_steps: Annotated[int, Meta(ge=1, le=1000)] = 10
    user_speed: Annotated[float, Meta(ge=0, le=1e6)] = 0.0
    battery: Annotated[float, Meta(le=1e6)] | None = None
    rewards: Literal["shared", "own"] = "shared"
    energy_price: Annotated[float, Meta(ge=0, le=100)] | None = None
    step_seconds: Annotated[float, Meta(ge=1, le=3600)] | None = None

    def __post_init__(self) -> None:
        for key in ("speed", "coverage_radius", "user_speed"):
            if (metres := getattr(self, key)) > self.side:
                raise ValueError(
                    f"{key} is {metres:g} m, and the square's side is only {self.side:g} m; "
                    "every length is in metres"
                )
        if self.battery is not None and self.battery < 1:
            raise ValueError(
                f"a battery of {self.battery:g} cannot fly one step; it counts steps at top speed"
            )
        if self.rewards == "own" and self.targets < self.drones:
            raise ValueError(
                f"rewards=own needs a user for each of {self.drones} operators, "
                f"and targets is {self.targets}"
            )

    @property
    def moving(self) -> bool:
        """Users move. It reads no private argument: a trace of fixes fills in `step_seconds`."""
        return self.user_speed > 0 or self.step_seconds is not None

    @property
    def hides(self) -> bool:
        """A user or a drone can be out of sight, out of the square or on the ground."""
        return self.observation_range is not None or self.moving or self.battery is not None

    @property
    def price(self) -> float:
        """Of a step at top speed, where covering one user for a step is worth 1."""
        usual = _OWN_ENERGY_PRICE * (self.rewards == "own")
        return usual if self.energy_price is None else self.energy_price

    @property
    def layout(self) -> Layout:
        users, peers = self.targets, self.drones - 1
        widths = (
            2, 2 * users, 2 * peers, users * self.hides, peers * self.hides,
            2 * users * self.moving, users * (self.rewards == "own"), self.battery is not None,
        )  # fmt: skip
        edges = itertools.pairwise(itertools.accumulate(widths, initial=0))
        return Layout(*itertools.starmap(slice, edges))

    @property
    def observation_width(self) -> int:
        return int(self.layout.charge.stop)

    def copies_within_memory(self, wanted: int) -> int:
        """Each copy holds an offset from every drone to everything else, and its users' paths."""
        paths = self.targets * self.episode_steps * self.moving
        return min(wanted, _MOST_OFFSETS // (self.drones * (self.drones + self.targets) + paths))
