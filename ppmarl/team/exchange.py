"""PP-MARL's agent: its side of an exchange, and of a release."""

import numpy as np
import torch

from ppmarl.algorithms.agent import Belongings
from ppmarl.algorithms.local import Batch, to_array
from ppmarl.arrays import Array
from ppmarl.errors import PeerError
from ppmarl.privacy.accounting import Mechanism
from ppmarl.privacy.releases import blur_release
from ppmarl.protocol.messages import Factors, Release, Reply, SignQuery, Signs, Sums, Upload
from ppmarl.protocol.party import COORDINATOR, Script
from ppmarl.protocol.session import Session
from ppmarl.team.critics.base import ERROR_CLIP
from ppmarl.team.critics.relu import BLINDING_BITS
from ppmarl.team.secure import KeyedAgent

_COPIES_OF_A_MEAN = 64  # Reply noise is sized for one row, and averages out over the copies.


class PrivateAgent(KeyedAgent):
    def __init__(self, session: Session, index: int, belongings: Belongings) -> None:
        super().__init__(session, index, belongings)
        self.critic = self.make_critic(len(self.team))
        self.global_critic = session.critic(len(self.team))

    def train(self, batch: Batch) -> Script[None]:
        with self.learning:
            q, q_next = self.critic.values(batch)
        arrays = [to_array(tensor) for tensor in (q, q_next, batch.reward[:, 0])]
        if self.config.dp == "sgd":  # Stopping on a NaN would show that its episode was drawn.
            arrays = [np.nan_to_num(array) for array in arrays]
        own_q, vectors = arrays[0], self.global_critic.uploads(*arrays)
        willing = self.session.release_due(self.round_id) and (
            "release" not in self.ledger.allowances or self.ledger.can_afford("release")
        )
        ciphertexts = list(map(self.speak, vectors, self.global_critic.upload_bounds()))
        self.send(COORDINATOR, Upload(ciphertexts, willing))
        for _ in range(self.global_critic.sign_rounds):
            yield from self._answer_signs()
        reply = yield from self.expect(Reply, COORDINATOR)
        error, slopes = self._read(reply)
        if reply.releasing:
            if not willing:
                raise PeerError(
                    COORDINATOR, f"it asks for a release that {self.name} did not offer"
                )
            yield from self._release((error / ERROR_CLIP).clip(-1, 1), own_q)
        if self.spoiled:
            return
        with self.learning:
            share = self.behaviour.tensor(error[:, None] / len(self.members))
            slopes_by_row = torch.broadcast_to(self.behaviour.tensor(slopes.T), q.shape)
            self.critic.learn(batch, q, share, slopes_by_row, self.round_id)

    def _answer_signs(self) -> Script[None]:
        query = yield from self.expect(SignQuery, COORDINATOR)
        bound, signs = self.global_critic.shape.q_bound * 2**BLINDING_BITS, []
        for ciphertext in query.ciphertexts:
            [blinded] = self.decrypt(ciphertext, (1, self.session.rows), bound)
            signs.append(self.key.encrypt(np.where(blinded > 0, 1.0, -1.0)))
        self.send(COORDINATOR, Signs(signs))

    def _read(self, reply: Reply) -> tuple[Array, Array]:
        """The team's TD error, [rows], and this agent's slopes, [q_size, rows or 1]."""
        critic, size = self.global_critic, self.config.q_size
        shape = (1 + size * critic.hidden_slopes, self.session.rows)
        vectors = self.decrypt(reply.ciphertext, shape, critic.terms()[0].bound)
        if critic.hidden_slopes:
            return vectors[0], vectors[1:]
        if len(reply.plain_slopes) != size or not np.isfinite(reply.plain_slopes).all():
            raise PeerError(COORDINATOR, f"it needs {size} finite slopes: {reply.plain_slopes}")
        return vectors[0], np.array(reply.plain_slopes)[:, None]

    def _release(self, error: Array, q: Array) -> Script[None]:
        """Every member pays. The first adds the noise, and alone speaks in the clear."""
        mechanism = self._pay_for_release()
        critic, rows = self.global_critic, self.session.rows
        bounds = critic.statistic_bounds()
        means, leading = np.empty(0), self.index == self.members[0]
        if critic.hidden_slopes:
            # Whoever is last among those present plays the part of the team's last member.
            part = len(self.team) - 1 if self.index == self.members[-1] else 0
            factors = critic.factors(part, error, q)
            self.send(COORDINATOR, Factors([self.key.encrypt(factor) for factor in factors]))
            if leading:
                sums = yield from self.expect(Sums, COORDINATOR)
                totals = self.decrypt(sums.ciphertext, (len(bounds), 1), rows * bounds.max())
                means = totals[:, 0] / (rows * bounds)
        elif len(bounds):
            # A weight's gradient needs only its own agent's q; the sum just brings them together.
            own = np.zeros((len(self.team), self.config.q_size))
            seat = self.team.index(self.index)
            own[seat] = np.mean(critic.factors(seat, error, q), axis=1)
            copies = np.tile(own.ravel(), _COPIES_OF_A_MEAN)
            added = yield from self.add_up(copies, bound=1.0)
            means = added.reshape(_COPIES_OF_A_MEAN, -1).mean(axis=0)
        if leading:
            values = self._blur(np.append(means, np.mean(error**2)), mechanism)
            self.send(COORDINATOR, Release(values[:0] if self.spoiled else values))

    def _pay_for_release(self) -> Mechanism | None:
        if self.config.dp == "sgd":  # The round's own charge covers it.
            return Mechanism("gaussian", self.multiplier_of_one_part())
        return self.ledger.charge("release") if "release" in self.ledger.allowances else None

    def _blur(self, values: Array, mechanism: Mechanism | None) -> Array:
        if self.session.repeatable:
            return values
        episode_steps = self.session.sampling.steps if self.session.sampling else None
        return blur_release(values, mechanism, self.session.rows, episode_steps)
