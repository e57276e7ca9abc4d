"""Positive controls: the same parties, wiretap and attacks, with a protection taken away.

The first member is the victim. It is paid at random, or else its episodes all end, so that its
upload is its reward or its q and nothing more. Its teammates' terms are constant, and no reward
gets a decoy or noise. An attack that fails here says nothing by failing elsewhere.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from msgspec import msgpack

from ppmarl.arrays import State
from ppmarl.audit.leakage import Attacker
from ppmarl.audit.wiretap import Wiretap, critic_of
from ppmarl.errors import SchemeError
from ppmarl.privacy.rewards import RawRewards
from ppmarl.runs.planning import Plan
from ppmarl.schemes import Exchange, Member, Scheme, Workload, load_scheme
from ppmarl.schemes.secagg import SecAgg, SecAggHolder
from ppmarl.simulation.simulator import Step

SUCCESS = 0.9
"""The R² that a control must pass."""
CONTROLS = {
    "coordinator": ("coordinator",),
    "two_time_pad": ("coordinator",),
    "teammate": ("sent", "messages"),
    "collusion": ("opened", "coordinator"),
}
"""The columns that each reads."""
_ROWS = 512


class _StuckHolder(SecAggHolder):
    def on(self, exchange: Exchange) -> Self:
        return super().on(replace(exchange, round=0))


class InsecureTwoTimePad(SecAgg):
    """`secagg` with the same masks in every round."""

    def key_holder(self, workload: Workload, public: bytes, secret: bytes) -> SecAggHolder:
        return _StuckHolder(workload, msgpack.decode(secret, type=Member))


def run_controls(plan: Plan, states: Mapping[str, State], told: Mapping[str, bool]) -> State:
    """Control -> secret -> what its attack found, for the parties that are `told` anything."""
    session, clear = plan.session, load_scheme("none")
    if not told["coordinator"]:
        weakened = {clear: ["teammate"]} if told["teammate"] else {}
    elif session.scheme.security_bits and plan.algorithm.workloads(session)[0].only_adds:
        weakened = {
            clear: ["coordinator", "teammate"],
            InsecureTwoTimePad(): ["two_time_pad"],
            load_scheme("ckks", {"masks": False}): ["collusion"],
        }
    else:  # There are no pads or masks to take away.
        weakened = {clear: ["coordinator", "teammate", "collusion"]}
    found: State = {}
    for scheme, names in weakened.items():
        try:
            found |= control(plan, states, scheme, names)
        except SchemeError:  # It cannot hold this run's sums, so the attack stays inconclusive.
            found |= {name: {} for name in names}
    return found


def control(plan: Plan, states: Mapping[str, State], scheme: Scheme, names: Sequence[str]) -> State:
    found: State = {name: {} for name in names}
    with Wiretap(plan, states, scheme, shared_reward=False) as wiretap:
        victim, rng = wiretap.team[0], np.random.default_rng(0)
        scale = victim.learner.scale

        def ending(step: Step) -> Step:
            return step._replace(rewards=0 * step.rewards, continuing=step.continuing & False)

        def lottery(step: Step) -> Step:
            step = ending(step)
            step.rewards[victim.index] = scale.spread * rng.uniform(-1, 1, len(step.ended))
            return step

        for agent in wiretap.team:
            agent.signal.noise, agent.learner.scale.centre = RawRewards(), 0.0
        for secret, wiretap.rewrite, first in (("q", ending, 1), ("reward", lottery, 0)):
            if secret == "q" and not critic_of(victim):
                continue
            for critic in filter(None, map(critic_of, wiretap.team[first:])):
                critic.network.weights.zero_()
            attacker = Attacker(wiretap.record(_ROWS))
            for name in names:
                found[name] |= attacker.on_secrets(CONTROLS[name], 1, [secret])
    return found
