"""What each party receives about each row, read from the frames addressed to it and no others.

The networks are frozen, and the attacker is told which row each slot holds: both favour it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ppmarl.algorithms.agent import Agent
from ppmarl.algorithms.baselines.central import Experience, Gradients
from ppmarl.algorithms.off_policy import ActorCritic
from ppmarl.algorithms.replaying import OffPolicySettings, ReplayLearner
from ppmarl.arrays import Array, State
from ppmarl.attacks.collusion import open_upload
from ppmarl.audit.counting import CountingScheme
from ppmarl.buffers.replay import ReplayMemory, ReplaySettings
from ppmarl.buffers.rollout import Transitions
from ppmarl.envs.drone.core import DroneSimulator, fly
from ppmarl.nn.actor import to_array
from ppmarl.protocol import messages
from ppmarl.protocol.party import COORDINATOR
from ppmarl.protocol.wire import Envelope, read_frame
from ppmarl.protocol.world import World
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import Plan
from ppmarl.schemes.guarded import GuardedKey
from ppmarl.team.secure import SecureLink

Table = dict[str, Array]
"""Columns by name, all with the same rows."""
_FROZEN = {"actor_lr": 1e-30, "critic_lr": 1e-30, "target_rate": 1e-30}
_BYTES_A_ROW = 4
_QUIET_EVERY = 50  # Rounds 2 to 9 after a multiple of this carry no release and no rescaling.


class Wiretap:
    """Plays fresh episodes with a run's parties, and notes what its largest team is told."""

    def __init__(self, plan: Plan, states: dict[str, State]) -> None:
        self.scheme = CountingScheme(plan.session.scheme)
        config = plan.session.config.changed(**_FROZEN)
        self._plan = replace(plan, session=replace(plan.session, config=config, scheme=self.scheme))
        self.driver = Parties.on_trial(self._plan)
        for name, state in states.items():
            self.driver.parties[name].load_state_dict(state | {"spent": {}})
        for agent in self.driver.agents:
            vars(agent.learner)["standardise"] = lambda rows: None
        self._round = _QUIET_EVERY * (self.driver.agents[0].round_id // _QUIET_EVERY + 1) + 1
        self._team = [self.driver.agents[index] for index in max(plan.session.teams, key=len)]
        self._curious = self._team[-1]
        self._frames: list[Envelope] = []
        self.driver.tap = self._frames.append
        self.driver.set_up()
        link = self._curious.link
        self._colluder = link if isinstance(link, SecureLink) else None
        """The curious agent's hold on the key, which is also the one handed to the coordinator."""
        self._plain: dict[bytes, Array] = {}
        if self._colluder:
            self._note_replies(self._colluder.keyring.key)

    def _note_replies(self, key: GuardedKey) -> None:
        """A reply may take several members to decrypt, so it is noted as the agent reads it."""
        decrypt = key.decrypt

        def noting(reply: bytes, *context: Any) -> Array:
            self._plain[reply] = decrypt(reply, *context)
            return self._plain[reply]

        vars(key)["decrypt"] = noting

    def _received(self, party: str, sender: str | None = None) -> list[messages.Message]:
        return [
            (
                frame.frame or read_frame(frame.sender, frame.data, self._plan.session.messages)
            ).message
            for frame in self._frames
            if frame.recipient == party and sender in (None, frame.sender)
        ]

    def next_exchange(self) -> None:
        self._round += 1
        self._frames.clear()
        self._plain.clear()
        self.driver.exchange(self._round)

    def record(self, seed: int, exchanges: int) -> Table:
        """Episodes from `seed` replace all that the agents remember; then they exchange."""
        truth = self._play(seed, exchanges)
        parts = defaultdict(list)
        for _ in range(exchanges):
            self.next_exchange()
            memory, secret = _memory(self._curious), self._curious.link.sampling_secret
            places = memory.sampled_places(secret, self._round)
            table = self._views(memory.sample(secret, self._round)) | self._q_values()
            for name, columns in (table | {key: x[places] for key, x in truth.items()}).items():
                parts[name].append(columns)
            parts["place"].append(places)
        _, first = np.unique(np.concatenate(parts.pop("place")), return_index=True)
        return {name: np.concatenate(x)[first].astype(np.float32) for name, x in parts.items()}

    def _play(self, seed: int, exchanges: int) -> Table:
        session, world = self._plan.session, cast(World, self.driver.world)
        rows, copies = self._plan.rows, session.config.run.copies
        steps = max(math.ceil(exchanges * rows / copies), self._plan.warm_up_steps)
        world.simulator.close()
        world.simulator = self._plan.task.simulator(copies, seed)
        sizes = ReplaySettings(rows=rows, memory_rows=steps * copies)
        for agent in self.driver.agents:
            cast(ReplayLearner, agent.learner).memory = ReplayMemory(agent.spec, sizes, 0)
            agent.learner.scale.voted = True
        flights = []
        for _ in range(steps):
            self._frames.clear()
            if isinstance(batch := world.simulator, DroneSimulator):
                drones, targets = batch.drones, batch.targets
            self.driver.collect(1)
            if isinstance(batch, DroneSimulator):
                acts = [
                    x.actions for x in self._received(world.name) if isinstance(x, messages.Act)
                ]
                moves = fly(batch.rules, drones, batch.velocities(acts)) - drones
                flights.append(np.nan_to_num(np.concatenate([drones, moves, targets]).T / 1000))
        return self._drone_truth(np.concatenate(flights)) if flights else self._stored_truth()

    def _drone_truth(self, flights: Array) -> Table:
        """Positions and movements, in kilometres."""
        own = [self._curious.index, len(self._team) + self._curious.index]
        others = np.delete(flights, own, axis=1)
        pairs = {"truth": flights, "others_truth": others}
        return {name: np.ascontiguousarray(points).view(float) for name, points in pairs.items()}

    def _stored_truth(self) -> Table:
        """Observations as the networks take them, and actions."""
        private = []
        for agent in self._team:
            rows = _memory(agent).stored()
            features = agent.learner.batch(rows).features
            private.append(np.hstack([to_array(features), rows.action]))
        return {"truth": np.hstack(private), "others_truth": np.hstack(private[:-1] or private)}

    def _views(self, own: Transitions) -> Table:
        curious = self._curious
        heard = self._read(curious.name, [COORDINATOR, *curious.link.teammates], with_key=True)
        experience = [own.observation, own.action, own.reward[:, None], own.next_observation]
        names = [agent.name for agent in self._team]
        views = {
            "coordinator": self._read(COORDINATOR, names, with_key=not self.scheme.security_bits),
            "messages": heard,
            "agent": np.hstack([*experience, heard]),
        }
        if self.scheme.security_bits and self._colluder:
            views["keyed_coordinator"] = self._read(COORDINATOR, names, with_key=True)
        return views

    def _read(self, party: str, senders: Sequence[str], *, with_key: bool) -> Array:
        rows = self._plan.rows
        columns = [np.empty((rows, 0))]
        for sender in senders:
            by_step = []
            for message in self._received(party, sender):
                if not isinstance(message, Experience | Gradients | messages.Values):
                    columns += self._ciphertext_columns(sender, message, with_key)
                elif len(message.arrays[0]) == rows:
                    columns += [array.reshape(rows, -1) for array in message.arrays]
                else:
                    by_step.append(message.arrays)
            if by_step:
                columns.append(
                    _stacked(by_step, rows, self._plan.session.config[OffPolicySettings])
                )
        return np.hstack(columns)

    def _ciphertext_columns(
        self, sender: str, message: messages.Message, with_key: bool
    ) -> list[Array]:
        match message:
            case messages.Upload(ciphertexts=uploads):
                return [self._upload_column(sender, upload, with_key) for upload in uploads]
            case messages.Addend(ciphertext=upload):
                return [self._upload_column(sender, upload, with_key)]
            case messages.Reply(ciphertext=reply) | messages.Total(ciphertext=reply):
                return [self._plain[reply].T]
            case messages.SignQuery(ciphertexts=blinded) if blinded:
                # Units are dealt anew each round, so only their sorted sizes can be compared.
                sizes = [np.log1p(np.abs(self._plain[unit][0])) for unit in blinded]
                return [np.sort(sizes, axis=0).T]
        return []

    def _upload_column(self, sender: str, upload: bytes, with_key: bool) -> Array:
        if not with_key or self._colluder is None or self.scheme.quorum > 1:
            return _bytes_by_row(upload, self._plan.rows)
        link = cast(SecureLink, cast(Agent, self.driver.parties[sender]).link)
        exchange = next(x.exchange for x in link.sent.values() if x.ciphertext == upload)
        return open_upload(self._colluder, upload, self._plan.rows, exchange)[:, None]

    def _q_values(self) -> Table:
        kinds = messages.Reply | messages.Total
        replies = [x for x in self._received(self._curious.name) if isinstance(x, kinds)]
        if not replies or len(self._team) < 2:
            return {}
        values = []
        for agent in self._team:
            learner = cast(ActorCritic, agent.learner)
            batch = learner.batch(learner.memory.sample(agent.link.sampling_secret, self._round))
            values.append(to_array(learner.value(batch, batch.action)))
        [read] = self._ciphertext_columns(COORDINATOR, replies[-1], with_key=True)
        return {"own_q": values[-1], "others_q": np.hstack(values[:-1]), "reply": read}


def _memory(agent: Agent) -> ReplayMemory:
    return cast(ReplayMemory, cast(ReplayLearner, agent.learner).memory)


def _stacked(messages: list[list[Array]], rows: int, settings: OffPolicySettings) -> Array:
    """There is a message for each local step, or each actor's step. Rows without any are zero."""
    steps = list(range(settings.local_steps * settings.local_epochs))
    if len(messages) < len(steps):
        steps = list(filter(settings.actor_steps, steps))
    places = np.array_split(np.arange(rows), settings.local_steps)
    parts = [np.hstack(arrays) for arrays in messages]
    columns = np.zeros((rows, max(part.shape[1] for part in parts)))
    for step, part in zip(steps, parts, strict=True):
        columns[places[step % len(places)], : part.shape[1]] = part
    return columns


def _bytes_by_row(ciphertext: bytes, rows: int) -> Array:
    """Bytes from the stretch of a ciphertext that would be the row's, if its rows lay in order."""
    data = np.frombuffer(ciphertext, np.uint8)
    stretch = max(len(data) // rows, 1)
    return np.resize(data[-rows * stretch :], (rows, stretch))[:, :_BYTES_A_ROW].astype(float)
