"""Whether a policy beats the logged actions, as an agent can tell from its own log alone.

With no critic in it, the estimate cannot flatter a policy that has learned its critic's errors.
"""

from typing import NamedTuple

import numpy as np
import torch

from ppmarl.arrays import Array
from ppmarl.nn.actor import Actor, to_array
from ppmarl.nn.networks import FederatedQ
from ppmarl.simulation.logs import Log

GAIN, GAIN_ERROR = "log_gain", "log_gain_error"
"""Its names among an agent's losses."""
_MOST_NUMBERS, _MOST_REGRESSORS = 1 << 22, 64


class Gain(NamedTuple):
    mean: float
    error: float

    def __str__(self) -> str:
        return f"{self.mean:+.3g} ± {self.error:.2g}"


class LogGain:
    """The return that one step of the policy adds, if the logged behaviour takes all the others.

    It is E[A (a − μ)ᵀ Σ⁻¹ (π − μ)]: A is a step's return less a baseline, a the logged action with
    mean μ and covariance Σ, and π the policy's. For choices logged uniformly this is importance
    sampling. For continuous actions it is the slope of the return, times the policy's move.
    """

    def __init__(self, actor: Actor, log: Log, discount: float) -> None:
        self._actor = actor
        most = max(_MOST_NUMBERS // log.observation.shape[1], 1024)
        log = Log(*(column[-most:] for column in log))
        ends = log.terminated | log.truncated | ~log.present
        starts, returns = np.append(True, ends[:-1]), log.reward.astype(float)
        for step in reversed(range(len(returns) - 1)):
            returns[step] += discount * returns[step + 1] * (not ends[step])
        self._seen, kept = log.observation[log.present], log.present
        self._episodes = np.unique(np.cumsum(starts)[kept], return_inverse=True)[1]
        if not kept.any():
            return
        # The last reward and the step's place in its episode say much of the return to come.
        last_reward = np.where(starts, 0, np.roll(log.reward, 1))[kept]
        age = (np.arange(len(starts)) - np.flatnonzero(starts)[np.cumsum(starts) - 1])[kept]
        seen = self._seen[:, :: -(-self._seen.shape[1] // _MOST_REGRESSORS)]
        known = np.column_stack([np.ones(len(seen)), last_reward, age, seen])
        action = to_array(actor.head.from_env(actor.tensor(log.action[kept]))).astype(float)
        self._usual = _fitted(known, action)
        offsets, advantage = action - self._usual, returns[kept] - _fitted(known, returns[kept])
        precision = np.linalg.pinv(offsets.T @ offsets / len(offsets), 1e-6)
        self._slopes = advantage[:, None] * offsets @ precision

    @torch.no_grad()
    def __call__(self) -> Gain | None:
        """With its standard error, from the spread between episodes.

        None with a single episode, or if the action depends on more than the observation.
        """
        actor, training = self._actor, self._actor.training
        count = self._episodes.max(initial=0) + 1
        if count < 2 or actor.state_size or isinstance(actor.network, FederatedQ):
            return None
        features, mask = actor.split(actor.tensor(self._seen))
        chosen = to_array(actor.head.greedy(actor.eval().network(features), mask))
        actor.train(training)
        gains = (self._slopes * (chosen - self._usual)).sum(axis=1)
        totals = np.bincount(self._episodes, gains - gains.mean())
        return Gain(float(gains.mean()), float(totals.std(ddof=1) * count**0.5 / len(gains)))


def _fitted(known: Array, values: Array) -> Array:
    return known @ np.linalg.lstsq(known, values)[0]
