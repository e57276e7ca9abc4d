"""How a measurement watches a party."""

from typing import Any

from ppmarl.arrays import Array
from ppmarl.simulation.simulator import Step


class Observer:
    """Set one as a party's `observer`. This base notes nothing."""

    def played(self, rollout: Any) -> None:
        """The `Rollout` of an agent's latest steps, before any mechanism."""

    def valued(self, q: Array) -> None:
        """Its own values of the rows that it is about to sum."""

    def sent(self, values: Array) -> None:
        """A vector of its terms, as it is encrypted."""

    def read(self, reply: bytes, values: Array) -> None:
        """A reply, and what it decrypted to."""

    def acting(self, actions: list[Array]) -> None:
        """The actions that a world is about to play."""

    def stepped(self, step: Step) -> Step:
        """What came of them. The world goes on with the result, which only a control changes."""
        return step
