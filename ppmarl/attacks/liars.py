"""Links that lie on purpose, to try the defences. docs/byzantine.md lists the attacks."""

import functools
import os
from collections.abc import Sequence

import numpy as np

from ppmarl import robust
from ppmarl.algorithms.agent import Agent, LinkMaker
from ppmarl.algorithms.algorithm import Algorithm
from ppmarl.arrays import Array
from ppmarl.errors import ConfigError
from ppmarl.protocol.messages import Values
from ppmarl.protocol.party import Party, Script
from ppmarl.protocol.session import Session, agent_address
from ppmarl.schemes.conformance.rig import agree_locally
from ppmarl.schemes.membership import Exchange
from ppmarl.schemes.plain import Plain
from ppmarl.team.secure import SecureLink

IDLE = "idle"
ATTACKS = ("garbage", "spike", *robust.ATTACKS, IDLE)
_OVERHEARING = ("little_is_enough", "inner_product", "mimic", "dissensus")
_LIES_STREAM = 12
_PAST_THE_RANGE = 2


class Attacks:
    """A run's `attacks`. A liar overhears its teammates only where all are `together`."""

    def __init__(self, session: Session, algorithm: Algorithm, *, together: bool) -> None:
        self.session, self.algorithm = session, algorithm
        names, given = session.task.names, session.config.team.attacks
        for agent, attack in given.items():
            if agent not in names:
                raise ConfigError(
                    f"cannot attack with {agent!r}: the agents are {', '.join(names)}"
                )
            if attack not in ATTACKS:
                raise ConfigError(f"unknown attack {attack!r}; choose from {', '.join(ATTACKS)}")
            if attack == "greedy" and algorithm.sums_rewards:
                raise ConfigError(
                    "a greedy agent ignores an average of weights, so it needs fedavg"
                )
            if attack == "nan" and not isinstance(session.scheme, Plain):
                raise ConfigError(
                    f"{session.scheme.name} cannot encrypt NaN; the nearest is garbage"
                )
        self.by_agent = {names.index(agent): attack for agent, attack in given.items()}
        self.idle = {agent for agent, attack in self.by_agent.items() if attack == IDLE}
        if session.too_few(self.idle):
            raise ConfigError("too few agents would be left beside the idle ones")
        self.listeners = {
            x for x, attack in self.by_agent.items() if together and attack in _OVERHEARING
        }

    def link_maker(self, index: int) -> LinkMaker | None:
        """None for an agent that keeps its algorithm's own link."""
        if self.by_agent.get(index, IDLE) != IDLE:
            return functools.partial(LyingLink, attacks=self)
        return functools.partial(OverheardLink, attacks=self) if self.listeners else None

    def still_the_idle(self, agents: Sequence[Agent]) -> None:
        for agent in (agent for agent in agents if agent.index in self.idle):
            agent.learner.policy.weights.zero_()


class OverheardLink(SecureLink):
    """An honest member that is made to show the liars each vector, as encryption never would."""

    def __init__(self, party: Party, session: Session, index: int, attacks: Attacks) -> None:
        workload = attacks.algorithm.workload(session, len(session.team_of(index)))
        super().__init__(party, session, index, workload)
        self.attacks = attacks

    def encrypt(self, values: Array, bound: float, exchange: Exchange) -> Script[bytes]:
        for liar in self.attacks.listeners.intersection(self.members):
            self.party.send(agent_address(liar), Values([values]))
            yield from self.party.expect(Values, agent_address(liar))
        return (yield from super().encrypt(values, bound, exchange))


class LyingLink(OverheardLink):
    def __init__(self, party: Party, session: Session, index: int, attacks: Attacks) -> None:
        super().__init__(party, session, index, attacks)
        self._attack = attacks.by_agent[index]
        self._rng = np.random.default_rng(session.seed(_LIES_STREAM, index))
        self.adopts_average = self._attack != "greedy"

    def encrypt(self, values: Array, bound: float, exchange: Exchange) -> Script[bytes]:
        scheme, holder = self.session.scheme, self.keyring.key.holder
        if self._attack != "garbage":
            values = self._lie(values, bound, (yield from self._overhear()))
        elif isinstance(scheme, Plain):
            return bytes(np.nan_to_num(np.frombuffer(os.urandom(4 * len(values)), "<f4")))
        else:
            foreign = agree_locally(scheme, self.workload, exchange.members)[self.index]
            holder = scheme.key_holder(self.workload, *foreign)
        return holder.on(exchange).encrypt(values.astype(float))  # Past the guards' refusal.

    def _overhear(self) -> Script[list[Array]]:
        if self.index not in self.attacks.listeners:
            return []
        honest = [agent_address(x) for x in self.members if x not in self.attacks.by_agent]
        heard = []
        for member in honest:
            heard += (yield from self.party.expect(Values, member)).arrays
            self.party.send(member, Values([]))  # So that it never runs far ahead.
        return heard

    def _lie(self, own: Array, bound: float, heard: list[Array]) -> Array:
        far, rng = _PAST_THE_RANGE * self.workload.result_bound, self._rng
        if self._attack == "spike":
            return np.where(np.arange(len(own)) == rng.integers(len(own)), far, own)
        if self._attack == "huge" and not isinstance(self.session.scheme, Plain):
            return rng.choice(np.array([-far, far]), len(own))  # A ciphertext holds little more.
        liars = len(self.members) - len(heard) if heard else 1
        lie = robust.attack(self._attack)(np.array(heard or [own]), own, liars, rng)
        # Where there is a range check, a liar that means to stay keeps within it.
        unchecked = self.attacks.algorithm.reads_uploads(self.session) or self._attack in (
            "nan",
            "huge",
        )
        return lie if unchecked else lie.clip(-bound, bound)
