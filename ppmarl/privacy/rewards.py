"""What an agent does to its rewards before they are stored, and so before any is summed."""

import numpy as np

from ppmarl import randomness
from ppmarl.arrays import Array, State
from ppmarl.privacy.ledger import Ledger
from ppmarl.privacy.noise import Sensitivity, add_noise

_POOL = 4096
_DITHER = 0.25


class RawRewards:
    """Where all are paid alike, or nothing is protected."""

    def __call__(self, rewards: Array, present: Array, update: int) -> Array:
        """Fresh rewards, [rows] -> what is stored in their place. No row comes here twice."""
        return rewards

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        """It keeps nothing."""


class Cover(RawRewards):
    """Adds to each reward a decoy: another of this agent's recent rewards, less their mean.

    Whoever reads the result cannot tell the reward from the decoy, so can explain at most half of
    the reward's variance, whatever its distribution and whatever else is in the sum. A little
    Gaussian noise keeps rewards that take few values from being decoded. This is no differential
    privacy: it does not hide that some rare, large reward was paid.
    """

    def __init__(self) -> None:
        self._pool = np.zeros(0)

    def __call__(self, rewards: Array, present: Array, update: int) -> Array:
        own = rewards[paid := present | (rewards != 0)]
        self._pool = pool = np.concatenate([self._pool, own])[-max(_POOL, len(own)) :]
        if not len(own):
            return rewards
        decoys = pool[randomness.integers_below(len(pool), len(own))] - pool.mean()
        covered = rewards.copy()
        covered[paid] += decoys + _DITHER * pool.std() * randomness.normal(len(own))
        return covered

    def state_dict(self) -> State:
        return {"pool": self._pool[-_POOL:]}

    def load_state_dict(self, state: State) -> None:
        self._pool = state.get("pool", self._pool)


class NoisedRewards(RawRewards):
    """`dp reward`: each reward is cut to the public range, and gets the whole of its noise here."""

    def __init__(self, ledger: Ledger, reward_range: tuple[float, float]) -> None:
        self._ledger, (self._low, self._high) = ledger, reward_range

    def __call__(self, rewards: Array, present: Array, update: int) -> Array:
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

    def __call__(self, rewards: Array, present: Array, update: int) -> Array:
        lots = np.random.default_rng([self._seed, update]).integers(self._seats, size=len(rewards))
        mine, centre = lots == self._seat, (min(self._low, 0) + max(self._high, 0)) / 2
        noised = super().__call__(rewards[mine], present[mine], update)
        stored = np.full(len(rewards), centre)
        stored[mine] += self._seats * (noised - centre)
        return stored
