"""An empirical lower bound on ε, from canaries planted in the real agents' memories.

A coin decides whether each trial's canary is planted, and an observer guesses the coin. Under
(ε, δ)-DP, its hit rate cannot pass e^ε times its false-alarm rate, plus δ. A bound below the claim
proves nothing; one above it shows a fault.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from scipy.stats import beta

from ppmarl import randomness
from ppmarl.algorithms.replaying import ReplayLearner
from ppmarl.arrays import Array
from ppmarl.buffers.rollout import Rollout, Transitions, blank_transitions
from ppmarl.errors import ConfigError
from ppmarl.nn.dp_sgd import PrivateTrainable
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import make_plan
from ppmarl.schemes.plain import Plain

_SETTINGS: dict[str, dict[str, Any]] = {
    # An episode is drawn with chance ½ in each of two rounds. Any real gradient is clipped.
    "sgd": {
        "memory_episodes": 2, "sample_episodes": 1, "copies": 1, "steps_per_update": 1,
        "episode_steps": 1, "clip_norm": 1e-5, "hidden": (8,), "action_penalty": 1.0,
        "actor_lr": 1e-30, "critic_lr": 1e-30,  # The weights stay put, so that trials are alike.
    },
    "reward": {"rows": 1},
}  # fmt: skip
TRIALS = {"sgd": 1500, "reward": 30_000}
_FEWEST_TRIALS, _MOST_TRIALS = 30, 200_000
_AIMING_TRIALS = 20


@dataclass(frozen=True)
class CanaryAudit:
    dp: str
    claimed_epsilon: float
    delta: float
    epsilon_lower_bound: float
    confidence: float
    trials: int

    @property
    def consistent(self) -> bool:
        return self.epsilon_lower_bound <= self.claimed_epsilon


def audit_privacy(
    dp: str = "sgd", *, trials: int | None = None, confidence: float = 0.95, **settings: Any
) -> CanaryAudit:
    """Audit `dp` on the drone task. `settings` are training's, such as epsilon and mechanism."""
    if dp not in _SETTINGS:
        raise ConfigError(f"canaries can audit dp sgd or reward, not {dp!r}")
    trials = TRIALS[dp] if trials is None else trials
    if not (_FEWEST_TRIALS <= trials <= _MOST_TRIALS and 0.5 <= confidence < 1):
        raise ConfigError(
            f"need {_FEWEST_TRIALS} to {_MOST_TRIALS:,} trials, and a confidence from 0.5 up to 1"
        )
    plan = make_plan(
        "drone", {"algo": "ppmarl", "dp": dp, "memory_rows": trials, **_SETTINGS[dp], **settings}
    )
    # The observer reads what the agents make, not the wire, so encryption would only cost time.
    driver = Parties.on_trial(replace(plan, session=replace(plan.session, scheme=Plain())))
    ledger = driver.agents[0].ledger
    driver.set_up()
    planted = randomness.uniform(trials) < 0.5
    scores = _GradientObserver(driver).scores(planted) if dp == "sgd" else _rewards(driver, planted)
    epsilon, delta = ledger.allowances[dp].cost(ledger.uses[dp])
    bound = lower_bound(scores, planted, delta, confidence)
    return CanaryAudit(dp, epsilon, delta, bound, confidence, trials)


def lower_bound(scores: Array, planted: Array, delta: float, confidence: float) -> float:
    """Pick a threshold on the first third of the trials, then test it on the rest."""
    split, risk = len(scores) // 3, (1 - confidence) / 2

    def bound_at(threshold: float, trials: slice) -> float:
        guesses, truth = scores[trials] > threshold, planted[trials]
        hits, alarms = (guesses & truth).sum(), (guesses & ~truth).sum()
        if not hits or alarms == (~truth).sum():
            return 0.0
        # Clopper and Pearson's exact intervals.
        hit_rate = beta.ppf(risk, hits, truth.sum() - hits + 1)
        alarm_rate = beta.ppf(1 - risk, alarms + 1, (~truth).sum() - alarms)
        return math.log(max((hit_rate - delta) / alarm_rate, 1))

    candidates = np.unique(np.quantile(scores[:split], np.linspace(0, 1, 200), method="lower"))
    threshold = max(candidates, key=lambda candidate: bound_at(candidate, slice(split)))
    return bound_at(threshold, slice(split, None))


def _rewards(driver: Parties, planted: Array) -> Array:
    """The canary is a team reward far above the declared range; the observer reads all copies."""
    scores = np.zeros(len(planted))
    for agent in driver.agents:
        rows = blank_transitions(agent.spec, 1, len(planted))
        rows.reward[:] = np.where(planted, 1e3, -1e3)
        agent.remember(_single_steps(rows))
        scores += cast(ReplayLearner, agent.learner).memory.stored().reward
    return scores


def _single_steps(rows: Transitions) -> Rollout:
    return Rollout(rows, *np.ones((2, *rows.reward.shape), bool))


class _GradientObserver:
    """Sees every network's noised gradient in every round, which is more than a policy shows."""

    def __init__(self, driver: Parties) -> None:
        self._driver, self._round = driver, 0
        self._networks = [
            cast(PrivateTrainable, network)
            for agent in driver.agents
            for network in agent.learner.networks()
        ]

    def scores(self, planted: Array) -> Array:
        noised = [network.clipping for network in self._networks]
        for network in self._networks:
            network.clipping = replace(network.clipping, multiplier=0)
        direction = np.sum([self._trial(True) for _ in range(_AIMING_TRIALS)], axis=0)
        for network, clipping in zip(self._networks, noised, strict=True):
            network.clipping = clipping
        return np.array([self._trial(canary) @ direction for canary in planted])

    def _trial(self, canary: bool) -> Array:
        for agent in self._driver.agents:
            rows = blank_transitions(agent.spec, 1, 1)
            for column in rows:
                column[:] = canary
            agent.remember(_single_steps(rows))
        rounds = []
        for _ in range(self._driver.agents[0].ledger.allowances["sgd"].limit):
            self._round += 1
            self._driver.exchange(self._round)
            rounds.append(torch.cat([x.latest for x in self._networks]).numpy())
        total: Array = np.sum(rounds, axis=0)
        return total
