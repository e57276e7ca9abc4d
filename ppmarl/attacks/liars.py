"""Agents that lie on purpose, to try the defences. docs/byzantine.md lists the attacks."""

import os
from collections.abc import Sequence
from typing import cast

import numpy as np

from ppmarl import robust
from ppmarl.algorithms.agent import Agent
from ppmarl.algorithms.fedavg import FedAvgAgent
from ppmarl.arrays import Array
from ppmarl.errors import ConfigError
from ppmarl.protocol.session import Session
from ppmarl.schemes.plain import Plain
from ppmarl.team.secure import KeyedAgent

IDLE = "idle"
ATTACKS = ("garbage", "spike", *robust.ATTACKS, IDLE)
_LIES_STREAM = 12
_PAST_THE_RANGE = 2


def planned_attacks(session: Session) -> dict[int, str]:
    """By the agent's index."""
    config, names = session.config, session.task.names
    for agent, attack in config.attacks.items():
        if agent not in names:
            raise ConfigError(f"cannot attack with {agent!r}: the agents are {', '.join(names)}")
        if attack not in ATTACKS:
            raise ConfigError(f"unknown attack {attack!r}; choose from {', '.join(ATTACKS)}")
        if config.algo not in ("ppmarl", "fedavg"):
            raise ConfigError(f"attacks need algo ppmarl or fedavg, not {config.algo}")
        if attack == "greedy" and config.algo != "fedavg":
            raise ConfigError("a greedy agent ignores an average of weights, so it needs fedavg")
        if attack == "nan" and not isinstance(session.scheme, Plain):
            raise ConfigError(f"{session.scheme.name} cannot encrypt NaN; the nearest is garbage")
    attacks = {names.index(agent): attack for agent, attack in config.attacks.items()}
    if session.too_few([agent for agent, attack in attacks.items() if attack == IDLE]):
        raise ConfigError("too few agents would be left beside the idle ones")
    return attacks


def corrupt(agents: Sequence[Agent], attacks: dict[int, str]) -> None:
    """A liar overhears its honest teammates in this process, so they must speak before it."""
    voices = {x.index: _Voice(cast(KeyedAgent, x)) for x in agents if x.index not in attacks}
    for agent in agents:
        if (attack := attacks.get(agent.index)) == IDLE:
            agent.behaviour.trainable.weights.zero_()
        elif attack:
            honest = [voices[other] for other in agent.team if other in voices]
            _Liar(cast(KeyedAgent, agent), attack, honest)


class _Voice:
    """Speaks for an agent, and remembers the true vectors of its current round."""

    def __init__(self, agent: KeyedAgent) -> None:
        self.agent, agent.speak = agent, self._speak
        self.said: list[Array] = []
        self._round = 0

    def _speak(self, values: Array, bound: float) -> bytes:
        if self._round != self.agent.round_id:
            self._round, self.said = self.agent.round_id, []
        self.said.append(values)
        return self.ciphertext(values, bound)

    def ciphertext(self, values: Array, bound: float) -> bytes:
        return self.agent.key.encrypt(values)


class _Liar(_Voice):
    def __init__(self, agent: KeyedAgent, attack: str, honest: list[_Voice]) -> None:
        super().__init__(agent)
        self._attack, self._honest = attack, honest
        if isinstance(agent, FedAvgAgent):
            agent.mixes = attack != "greedy"

    def ciphertext(self, values: Array, bound: float) -> bytes:
        agent, scheme = self.agent, self.agent.session.scheme
        public, secret = agent.secret.public, agent.secret.secret
        if self._attack == "garbage":
            if isinstance(scheme, Plain):
                return bytes(np.nan_to_num(np.frombuffer(os.urandom(4 * len(values)), "<f4")))
            public, [secret] = scheme.generate(agent.workload, 1)
        else:
            values = self._lie(values, bound)
        # Not through its own key, which would refuse.
        return scheme.key_holder(agent.workload, public, secret).encrypt(values.astype(float))

    def _lie(self, own: Array, bound: float) -> Array:
        session, turn = self.agent.session, len(self.said) - 1
        rng = np.random.default_rng(session.seed(_LIES_STREAM, self.agent.index, self._round, turn))
        far = _PAST_THE_RANGE * self.agent.workload.result_bound
        if self._attack == "spike":
            return np.where(np.arange(len(own)) == rng.integers(len(own)), far, own)
        if self._attack == "huge" and not isinstance(session.scheme, Plain):
            return rng.choice(np.array([-far, far]), len(own))  # A ciphertext holds little more.
        heard = [x.said[turn] for x in self._honest if x.agent.index not in self.agent.absent]
        liars = len(self.agent.members) - len(heard) if heard else 1
        lie = robust.attack(self._attack)(np.array(heard or [own]), own, liars, rng)
        # Where there is a range check, a liar that means to stay keeps within it.
        unchecked = session.aggregators or self._attack in ("nan", "huge")
        return lie if unchecked else lie.clip(-bound, bound)
