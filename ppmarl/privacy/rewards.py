"""What an agent does to its rewards before they are stored, and so before any is summed."""

from typing import NamedTuple

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.privacy.ledger import Ledger
from ppmarl.privacy.noise import Sensitivity, add_noise


class Payments(NamedTuple):
    """Fresh rewards, and the steps that they were paid in. Each array is [steps, copies]."""

    reward: Array
    present: Array
    starting: Array
    ended: Array
    names: Array | None = None
    """Of logged rows, which a later run may be given again."""


class RawRewards:
    """Where all are paid alike, or nothing is protected."""

    drawn: dict[str, Array] | None = None
    """The cover that logged rows have had, which is handed on from run to run."""

    def __call__(self, paid: Payments, update: int) -> Array:
        """What is stored in the rewards' place. No row comes here twice in a run."""
        return paid.reward

    def state_dict(self) -> State:
        return {"drawn": self.drawn}

    def load_state_dict(self, state: State) -> None:
        self.drawn = state.get("drawn")


class NoisedRewards(RawRewards):
    """`dp reward`: each reward is cut to the public range, and gets the whole of its noise here."""

    def __init__(self, ledger: Ledger, reward_range: tuple[float, float]) -> None:
        self._ledger, (self._low, self._high) = ledger, reward_range

    def __call__(self, paid: Payments, update: int) -> Array:
        return self._noised(paid.reward.ravel()).reshape(paid.reward.shape)

    def _noised(self, rewards: Array) -> Array:
        if not self._ledger.uses["reward"]:
            self._ledger.charge("reward")
        mechanism, width = self._ledger.allowances["reward"].mechanism, self._high - self._low
        within = rewards.clip(self._low, self._high) - self._low
        return self._low + add_noise(within, mechanism, Sensitivity(width, width, 1))


class NoisedInTurn(NoisedRewards):
    """`dp reward` for a shared reward: in each row, one member drawn in public counts for the team.

    That estimates the team's mean without bias, and spends ε once instead of once a member.
    """

    def __init__(
        self, ledger: Ledger, reward_range: tuple[float, float], seat: int, seats: int, seed: int
    ) -> None:
        super().__init__(ledger, reward_range)
        self._seat, self._seats, self._seed = seat, seats, seed

    def __call__(self, paid: Payments, update: int) -> Array:
        shape = paid.reward.shape
        lots = np.random.default_rng([self._seed, update]).integers(self._seats, size=shape)
        mine, centre = lots == self._seat, (min(self._low, 0) + max(self._high, 0)) / 2
        stored = np.full(shape, centre)
        stored[mine] += self._seats * (self._noised(paid.reward[mine]) - centre)
        return stored
