"""A member's side of a learned global critic, and of the releases that train it."""

from collections.abc import Callable
from typing import cast

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import PeerError
from ppmarl.privacy.accounting import Mechanism
from ppmarl.privacy.releases import blur_release
from ppmarl.protocol.messages import Factors, Offer, Release, Reply, SignQuery, Signs, Sums, Upload
from ppmarl.protocol.party import COORDINATOR, Script
from ppmarl.team.critics import CriticSettings, GlobalCritic
from ppmarl.team.critics.base import ERROR_CLIP, LARGEST_LINEAR_WEIGHT
from ppmarl.team.critics.relu import BLINDING_BITS
from ppmarl.team.secure import SecureLink

_COPIES_OF_A_MEAN = 64  # Reply noise is sized for one row, and averages out over the copies.


class CriticClient:
    def __init__(
        self, link: SecureLink, critic: GlobalCritic, sgd_mechanism: Callable[[], Mechanism] | None
    ) -> None:
        self._link, self._party, self._ledger = link, link.party, link.ledger
        self.critic, self._sgd_mechanism = critic, sgd_mechanism
        self.settings = link.session.config[CriticSettings]

    def evaluate(self, q: Array, q_next: Array, reward: Array) -> Script[tuple[Array, Array]]:
        """The team's TD error, [rows], and this member's slopes, [rows or 1, q_size]."""
        link, critic, (rows, size) = self._link, self.critic, q.shape
        uploads = yield from link.upload(critic.uploads(q, q_next, reward), critic.upload_bounds())
        self._party.send(COORDINATOR, Upload(uploads))
        for _ in range(critic.sign_rounds):
            yield from self._answer_signs(rows)
        reply = yield from self._party.expect(Reply, COORDINATOR)
        shape = (1 + size * critic.hidden_slopes, rows)
        [read] = yield from link.decrypt(
            [reply.ciphertext], shape, critic.terms()[0].bound, common=not critic.hidden_slopes
        )
        if critic.hidden_slopes:
            return read[0], read[1:].T
        slopes = np.array([reply.plain_slopes])
        if slopes.size != size or not ((slopes >= 0) & (slopes <= LARGEST_LINEAR_WEIGHT)).all():
            fault = f"it needs {size} slopes from 0 to {LARGEST_LINEAR_WEIGHT:g}: {slopes[0]}"
            raise PeerError(COORDINATOR, fault)
        return read[0], slopes

    def _answer_signs(self, rows: int) -> Script[None]:
        query = yield from self._party.expect(SignQuery, COORDINATOR)
        bound = self.critic.shape.q_bound * 2**BLINDING_BITS
        units = yield from self._link.decrypt(query.ciphertexts, (1, rows), bound, common=False)
        signs = [np.where(blinded > 0, 1.0, -1.0) for [blinded] in units]
        self._party.send(COORDINATOR, Signs((yield from self._link.upload(signs))))

    def release_if_due(self, error: Array, q: Array) -> Script[None]:
        """Every member pays. The first adds the noise, and alone sends anything in the clear."""
        if not self.settings.releases or self._party.round_id % self.settings.release_every:
            return
        error = (error / ERROR_CLIP).clip(-1, 1)
        budgeted = "release" in self._ledger.allowances
        willing = not budgeted or self._ledger.can_afford("release")
        yield from self._link.confirm()
        self._party.send(COORDINATOR, Offer(willing))
        if not (yield from self._party.expect(Offer, COORDINATOR)).willing:
            return
        if not willing:
            raise PeerError(
                COORDINATOR, f"it asks for a release that {self._party.name} did not offer"
            )
        mechanism = self._ledger.charge("release") if budgeted else None
        means = yield from self._statistics(error, q)
        if self._link.index == self._link.members[0]:
            values = self._blur(np.append(means, np.mean(error**2)), mechanism, len(error))
            self._party.send(COORDINATOR, Release(values[:0] if self._link.spoiled else values))

    def _statistics(self, error: Array, q: Array) -> Script[Array]:
        """The means that give the global critic's gradient. Only the first member needs them."""
        link, critic, rows = self._link, self.critic, len(error)
        if not len(bounds := critic.statistic_bounds()):
            return bounds
        if not critic.hidden_slopes:
            # A weight's gradient needs only its own agent's q; the sum just brings them together.
            own, seat = np.zeros((len(link.seats), q.shape[1])), link.seats.index(link.index)
            own[seat] = np.mean(critic.factors(seat, error, q), axis=1)
            added = yield from link.sum(np.tile(own.ravel(), _COPIES_OF_A_MEAN), bound=1.0)
            return cast(Array, added.reshape(_COPIES_OF_A_MEAN, -1).mean(axis=0))
        # Whoever is last among those present plays the part of the team's last member.
        part = len(link.seats) - 1 if link.index == link.members[-1] else 0
        factors = critic.factors(part, error, q)
        self._party.send(COORDINATOR, Factors((yield from link.upload(factors))))
        replies = []
        if link.index == link.members[0]:
            replies.append((yield from self._party.expect(Sums, COORDINATOR)).ciphertext)
        read = yield from link.decrypt(replies, (len(bounds), 1), rows * bounds.max(), common=False)
        return cast(Array, read[0][:, 0] / (rows * bounds)) if read else bounds[:0]

    def _blur(self, values: Array, mechanism: Mechanism | None, rows: int) -> Array:
        session = self._link.session
        if session.repeatable:
            return values
        if self._sgd_mechanism:
            steps = session.config.rewards.episode_steps
            return blur_release(values, self._sgd_mechanism(), rows, steps)
        return blur_release(values, mechanism, rows)
