"""A member's side of the global critic: the team's TD error, and the releases that train it."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import PeerError
from ppmarl.privacy.accounting import Mechanism
from ppmarl.privacy.ledger import Ledger
from ppmarl.privacy.releases import blur_release
from ppmarl.protocol.messages import Factors, Offer, Release, Reply, SignQuery, Signs, Sums, Upload
from ppmarl.protocol.party import COORDINATOR, Script
from ppmarl.protocol.session import FEWEST_MEMBERS, Session
from ppmarl.team.critics import CriticSettings, GlobalCritic, Shape, make_critic
from ppmarl.team.critics.base import ERROR_CLIP, LARGEST_LINEAR_WEIGHT
from ppmarl.team.critics.relu import BLINDING_BITS
from ppmarl.team.influence import bound_influence
from ppmarl.team.link import Link
from ppmarl.team.reward_scale import VALUE_RANGE
from ppmarl.team.secure import SecureLink

_TEAM_VALUE_BOUND, _LEAST_Q_BOUND = 8.0, 2.0
_REWARD_BOUND = 8.0
_NOISE_TAIL = 8
_COPIES_OF_A_MEAN = 64  # Reply noise is sized for one row, and averages out over the copies.


def q_bound(agents: int) -> float:
    return max(_TEAM_VALUE_BOUND / agents, _LEAST_Q_BOUND)


def reward_bound(session: Session) -> float:
    """Noised rewards get room for their tails, since cutting those would bias them."""
    if (allowance := session.allowances.get("reward")) is None:
        return _REWARD_BOUND
    half_widths = 1 + 2 * _NOISE_TAIL * allowance.mechanism.multiplier
    largest = VALUE_RANGE * (1 - session.config.rewards.discount) * half_widths
    return _REWARD_BOUND + math.ceil(largest * max(map(len, session.teams)))


def global_critic(session: Session, agents: int) -> GlobalCritic:
    settings, discount = session.config[CriticSettings], session.config.rewards.discount
    shape = Shape(agents, settings.q_size, q_bound(agents), reward_bound(session), discount)
    return make_critic(settings.critic, shape, rank=settings.rank, hidden=settings.critic_hidden)


def bounds_influence(session: Session, team: tuple[int, ...]) -> bool:
    """Not under DP-SGD, where one episode must not change what is learned from the others."""
    learned, dp = session.config[CriticSettings].learned, session.config.privacy.dp
    wanted = session.config.team.bound_influence and len(team) >= FEWEST_MEMBERS
    return wanted and not learned and dp != "sgd"


class Exchange:
    """Under `sum` it works over any link. A learned critic, or a release, needs a secure one."""

    def __init__(
        self, link: Link, ledger: Ledger, sgd_mechanism: Callable[[], Mechanism] | None = None
    ) -> None:
        """Under DP-SGD, the sample's own charge pays for a release with `sgd_mechanism`."""
        self._link, self._ledger, self._sgd_mechanism = link, ledger, sgd_mechanism
        self._secure, self._party = cast(SecureLink, link), link.party
        self._settings = link.session.config[CriticSettings]
        self.critic = global_critic(link.session, len(link.seats))
        self.figures: dict[str, float] = {}
        """To log beside the losses: the others' weight in the latest sum, if it was below 1."""

    def sum_terms(self, term: Array, bound: float, unit: float = 1.0) -> Script[Array]:
        """The team's sum of terms to learn from, with the other members' influence bounded.

        A term of 1 stands for `unit` in the critic's units.
        """
        link, session = self._link, self._link.session
        total = yield from link.sum(term, bound)
        secure = isinstance(link, SecureLink)
        if secure and not link.spoiled and bounds_influence(session, link.seats):
            shared = session.config.rewards.shared_reward
            total, weight = bound_influence(
                total, term, len(link.members), shared_reward=shared, unit=unit
            )
            self.figures = {"team_weight": weight} if weight < 1 else {}
        return total

    def td_error(
        self, q: Array, q_next: Array, reward: Array, *, unit: float = 1.0
    ) -> Script[tuple[Array, Array]]:
        """The team's error e = Q(q) − γ Q(q') − mean reward, and this member's slopes ∂Q/∂q.

        [rows, q_size], [rows, q_size], [rows] -> [rows], [rows or 1, q_size].
        """
        vectors, bounds = self.critic.uploads(q, q_next, reward), self.critic.upload_bounds()
        if self._settings.learned:
            error, slopes = yield from self._evaluate(vectors, bounds)
        else:
            error = yield from self.sum_terms(vectors[0], bounds[0], unit)
            slopes = np.ones((1, q.shape[1]))
        if self._settings.releases and self._party.round_id % self._settings.release_every == 0:
            yield from self._release((error / ERROR_CLIP).clip(-1, 1), q)
        return error, slopes

    def _evaluate(self, vectors: list[Array], bounds: list[float]) -> Script[tuple[Array, Array]]:
        critic, size, rows = self.critic, self._settings.q_size, len(vectors[0])
        self._party.send(COORDINATOR, Upload((yield from self._secure.upload(vectors, bounds))))
        for _ in range(critic.sign_rounds):
            yield from self._answer_signs(rows)
        reply = yield from self._party.expect(Reply, COORDINATOR)
        shape = (1 + size * critic.hidden_slopes, rows)
        [read] = yield from self._secure.decrypt(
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
        units = yield from self._secure.decrypt(query.ciphertexts, (1, rows), bound, common=False)
        signs = [np.where(blinded > 0, 1.0, -1.0) for [blinded] in units]
        self._party.send(COORDINATOR, Signs((yield from self._secure.upload(signs))))

    def _release(self, error: Array, q: Array) -> Script[None]:
        """Every member pays. The first adds the noise, and alone sends anything in the clear."""
        budgeted = "release" in self._ledger.allowances
        willing = not budgeted or self._ledger.can_afford("release")
        yield from self._secure.confirm()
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
        link, critic, rows = self._secure, self.critic, len(error)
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
