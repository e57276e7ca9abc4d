"""The coordinator of a global critic: it applies each team's under encryption."""

import functools
import itertools

import numpy as np

from ppmarl import randomness
from ppmarl.arrays import State
from ppmarl.protocol.messages import Factors, Offer, Release, Reply, SignQuery, Signs, Sums, Upload
from ppmarl.protocol.party import Script, check_shapes
from ppmarl.protocol.session import Session
from ppmarl.schemes.base import Workload
from ppmarl.schemes.guarded import Hidden
from ppmarl.team.bounds import global_critic
from ppmarl.team.coordinator import Coordinator
from ppmarl.team.critics import CriticSettings
from ppmarl.team.critics.base import ERROR_CLIP, Evaluation
from ppmarl.team.critics.relu import BLINDING_BITS
from ppmarl.team.members import Team


class CriticCoordinator(Coordinator):
    def __init__(self, session: Session, workloads: list[Workload]) -> None:
        super().__init__(session, workloads)
        self._settings = session.config[CriticSettings]
        self.services |= {Upload: self._evaluate} if self._settings.learned else {}
        self.services |= {Offer: self._release} if self._settings.releases else {}
        self._evaluations: dict[int, Evaluation] = {}
        self.critics = [global_critic(session, len(team)) for team in session.teams]
        rng = np.random.default_rng(session.seed())
        self.weights = [critic.initial_weights(rng) for critic in self.critics]
        self.losses: list[tuple[int, int, float]] = []
        """(round, team, noised mean squared TD error), one for each release."""

    def _evaluate(self, team: Team) -> Script[None]:
        critic, size = self.critics[team.index], self._settings.q_size
        messages = yield from self.expect_all(Upload, team.members)
        ciphertexts, bounds = [x.ciphertexts for x in messages], critic.upload_bounds()
        loaded = team.load(ciphertexts, team.workload.rows, [bounds] * len(messages))
        uploads = team.seated(loaded, bounds)
        signs = functools.partial(self._ask_signs, team)
        result = yield from critic.evaluate(self.weights[team.index], uploads, signs)
        self._evaluations[team.index] = result
        common = b"" if critic.hidden_slopes else team.reply([result.error])
        for member in team.members:
            seat = team.seats.index(member)
            own = slice(seat * size, (seat + 1) * size)
            ciphertext = common or team.reply([result.error, *result.slopes[own]])
            self.send(member, Reply(ciphertext, result.plain_slopes[own]))

    def _ask_signs(self, team: Team, units: list[Hidden]) -> Script[list[Hidden]]:
        """Blind each unit's rows, each by a fresh sign and size, and deal the units at random."""
        rows, members = team.workload.rows, team.members
        flips = np.sign(randomness.uniform(len(units) * rows) - 0.5).reshape(-1, rows)
        order = randomness.uniform(len(units)).argsort()
        hands = [order[position :: len(members)] for position in range(len(members))]
        for member, hand in zip(members, hands, strict=True):
            blinded = [
                units[unit] * (flips[unit] * 2 ** (BLINDING_BITS * randomness.uniform(rows)))
                for unit in hand
            ]
            # A reply each: in a shared one, a large unit's error would swamp a small one's sign.
            self.send(member, SignQuery([team.reply([unit]) for unit in blinded]))
        answers = yield from self.expect_all(Signs, members)
        loaded = team.load([x.ciphertexts for x in answers], rows, [[1.0] * len(x) for x in hands])
        masks: dict[int, Hidden] = {}
        for hand, signs in zip(hands, loaded, strict=True):
            masks |= {u: sign * (flips[u] / 2) + 0.5 for u, sign in zip(hand, signs, strict=True)}
        return [masks[unit] for unit in range(len(units))]

    def _release(self, team: Team) -> Script[None]:
        offers = yield from self.expect_all(Offer, team.members)
        self.tell(team, Offer(agreed := all(offer.willing for offer in offers)))
        if not agreed:
            return
        critic, releaser = self.critics[team.index], team.members[0]
        count = len(critic.statistic_bounds())
        if critic.hidden_slopes:
            messages = yield from self.expect_all(Factors, team.members)
            rows, size = team.workload.rows, self._settings.q_size
            bounds = [[1.0] * size] * (len(messages) - 1)
            bounds.append([1.0] * critic.factor_count(len(team.seats) - 1))
            loaded = team.load([message.ciphertexts for message in messages], rows, bounds)
            seated = team.seated([own[:size] for own in loaded], [1.0] * size)
            factors = [*itertools.chain(*seated), *loaded[-1][size:]]
            vectors = self._evaluations[team.index].statistics(factors)
            self.send(releaser, Sums(team.reply(vectors, summed=True)))
        elif count:
            yield from self.add_up(team)
        release = yield from self.expect(Release, releaser)
        if not release.values.size:  # Withheld, as the round was spoiled.
            return
        check_shapes(releaser, [release.values], [(count + 1,)])
        weights, means = self.weights[team.index], release.values[:-1].clip(-1, 1)
        self.weights[team.index] = critic.descend(weights, means, self._settings.global_lr)
        self.losses.append((self.round_id, team.index, float(release.values[-1]) * ERROR_CLIP**2))

    def tables(self) -> dict[str, list[tuple[object, ...]]]:
        return {"releases.csv": [("update", "team", "loss"), *self.losses]} if self.losses else {}

    def state_dict(self) -> State:
        weights = {str(team): weights for team, weights in enumerate(self.weights)}
        return super().state_dict() | {"weights": weights, "losses": self.losses}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.weights = [state["weights"][str(team)] for team in range(len(self.critics))]
        self.losses = state["losses"]
