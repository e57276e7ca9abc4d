"""The team signal: all that a member does to what it puts into the sum, and takes out of it.

    reward -> cover or DP noise, once, at storage -> scale -> term -> weigh -> secure sum
           -> take out its own term -> bound the rest -> tame outliers -> (own, rest), apart

Noise comes before any factor that can change, as two multiples of a reward under one noise would
give it away.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.buffers.rollout import Rollout, Transitions
from ppmarl.errors import DivergenceError
from ppmarl.nn.architecture import NetworkSettings
from ppmarl.privacy.accounting import Mechanism
from ppmarl.privacy.cover import Cover
from ppmarl.privacy.rewards import NoisedInTurn, NoisedRewards, Payments, RawRewards
from ppmarl.protocol.party import Script
from ppmarl.protocol.session import FEWEST_MEMBERS, Session
from ppmarl.team.bounds import global_critic, q_bound, reward_bound
from ppmarl.team.critic_client import CriticClient
from ppmarl.team.critics import CriticSettings
from ppmarl.team.floor import MOST_WEIGHT, Floor, GainSettings
from ppmarl.team.influence import bound_influence, mirrors
from ppmarl.team.link import Link
from ppmarl.team.outliers import Outliers
from ppmarl.team.reward_scale import RewardScale, settling_shift
from ppmarl.team.secure import SecureLink
from ppmarl.team.settlement import settle

_LOTS_STREAM = 3
_NO_LOSS_UNIT = 2 * MOST_WEIGHT
"""Under `no_loss`, a term of 1 is this many of its sender's standard deviations."""
_LEAST_OUTLIER = 2  # In one member's spreads.


class TdError(NamedTuple):
    """The team's TD error in each row is `own` + `rest`, in the units of this member's critic.

    Where a member values its own return, `own` is its critic's whole error, free of cover.
    """

    own: Array
    rest: Array
    slopes: Array
    """∂Q/∂q, [rows or 1, q_size]."""


def needs_cover(session: Session, team: tuple[int, ...]) -> bool:
    """DP noise on a reward is all that it gets. In the clear, nothing is hidden."""
    exposed = len(team) > 1 and not session.config.rewards.shared_reward
    return exposed and not session.mode.noises_rewards and session.scheme.security_bits > 0


def bounds_influence(session: Session, team: tuple[int, ...]) -> bool:
    """Not under DP-SGD, where one episode must not change what is learned from the others."""
    wanted = session.config.team.bound_influence and len(team) >= FEWEST_MEMBERS
    return wanted and not (session.config[CriticSettings].learned or session.mode.samples_episodes)


class TeamSignal:
    """A member's reward on its way into the team's sum, and the sum on its way back."""

    def __init__(
        self, link: Link, sums_rewards: bool, sgd_mechanism: Callable[[], Mechanism] | None = None
    ) -> None:
        """Under DP-SGD, the sample's own charge pays for a release with `sgd_mechanism`."""
        self.link, self._session = link, link.session
        self.noise = self._noise(sums_rewards)
        self.scale = RewardScale(link.session.config, reward_bound(link.session))
        self.critic = global_critic(link.session, len(link.seats))
        self._client, self._bounded = None, False
        run, gains = link.session.config.run, link.session.config[GainSettings]
        self.apart = gains.own_values and len(link.seats) > 1
        """Its critic values its own return, and not a share of the team's."""
        self.sharers = 1 if self.apart else len(link.seats)
        self.q_bound = q_bound(self.sharers)
        self._no_loss = self.apart and gains.objective == "no_loss"
        self.floor = Floor(run.updates, run.copies)
        self._cover = np.zeros(0)
        """The part of its latest term that was cover."""
        self._outliers = {name: Outliers(run.copies) for name in ("own", "rest")}
        if isinstance(link, SecureLink):  # Any other has nobody to distrust, and no coordinator.
            self._client = CriticClient(link, self.critic, sgd_mechanism)
            self._bounded = bounds_influence(link.session, link.seats)
        # What a network recalls is in no row, so no test could show its part in an outlier.
        self._remembers = link.session.config[NetworkSettings].recurrent
        self.payment: dict[str, float] = {}
        """From the settlement, if there has been one."""
        self.figures: dict[str, float] = {}
        """To log beside the losses: the others' weight in the latest sum, if it was below 1."""

    def _noise(self, sums_rewards: bool) -> RawRewards:
        session, link = self._session, self.link
        team = session.team_of(link.index)
        if not session.mode.noises_rewards:
            return Cover() if sums_rewards and needs_cover(session, team) else RawRewards()
        bounds = cast(tuple[float, float], session.config.rewards.reward_range)
        if session.allowances["reward"].per_member:
            return NoisedRewards(link.ledger, bounds)
        lots = session.seed(_LOTS_STREAM, team[0])
        return NoisedInTurn(link.ledger, bounds, team.index(link.index), len(team), lots)

    def stored(self, rollout: Rollout, names: Array | None = None) -> Rollout:
        """With its rewards as they may be kept. Logged rows have `names`, for later runs."""
        self.link.party.observer.played(rollout)
        steps, ending = rollout.steps, rollout.ended | ~rollout.steps.continuing
        paid = Payments(steps.reward, steps.present, rollout.starting, ending, names)
        noised = self.noise(paid, update := self.link.party.round_id)
        cover = noised - steps.reward if isinstance(self.noise, Cover) else steps.cover
        if self._no_loss or (self.apart and self.link.settles):
            self.floor.begin()
            own = steps._replace(reward=noised - cover)
            self.floor.note(rollout._replace(steps=own), update + 1)
        return rollout._replace(steps=steps._replace(reward=noised, cover=cover))

    @property
    def alone(self) -> bool:
        """It is finding its floor, so its actor must not heed the rest yet."""
        return self.floor.measuring(self.link.party.round_id)

    @property
    def still(self) -> bool:
        """The policy that it starts from is being measured, and must not change."""
        return self.alone and self.floor.trained

    def agree_on_scale(self, rows: Transitions) -> Script[float]:
        """Gives the factor by which values change. Under `no_loss` no scale is common."""
        link = self.link
        if self._no_loss:
            link, rows = Link(link.party, link.session, link.index), _uncovered(rows)
        return (yield from self.scale.agree(link, rows))

    def exchange(
        self, rows: Transitions, q: Array, q_next: Array, settling: float
    ) -> Script[TdError]:
        """Of e = Q(q) − γ Q(q') − reward. Every member must call it on the same rows.

        `q` and `q_next` are [rows, q_size]. The values' mean fades by `settling` in each step.
        """
        link, scale, self.figures = self.link, self.scale, {}
        if self._session.mode.samples_episodes:  # Stopping on a NaN would show who was drawn.
            q, q_next = np.nan_to_num(q), np.nan_to_num(q_next)
            rows = rows._replace(reward=np.nan_to_num(rows.reward))
        if not np.isfinite(q.sum() + q_next.sum()):
            raise DivergenceError(self._session.task.names[link.index], link.party.round_id)
        link.party.observer.valued(q)
        shift, q, q_next = self._shift(rows, q, settling), q.astype(float), q_next.astype(float)
        rewards, change = scale.apply(rows, shift), (q - self.critic.shape.discount * q_next).sum(1)
        term = change - rewards / self.sharers
        own = change - scale.apply(_uncovered(rows), shift) / self.sharers
        self._cover = term - own
        if self.apart:
            rest = yield from self._rest(term)
            own, rest = self._tamed("own", own, rows), self._tamed("rest", rest, rows)
            return TdError(own, rest, np.ones((1, q.shape[1])))
        total, slopes = yield from self._total(term, q, q_next, rewards)
        return TdError(term, self._tamed("rest", total, rows) - term, slopes)

    def _shift(self, rows: Transitions, q: Array, settling: float) -> Array | float:
        if not self.scale.measured:
            return 0.0
        self.scale.note_values(q / self.q_bound)
        value = float(q.sum(axis=1).mean()) * self.sharers
        return settling_shift(value, self.scale.decay(rows), rows.present, settling)

    def _rest(self, term: Array) -> Script[Array]:
        """The sum of the others' own errors, at the worth that it has beside this member's."""
        link, unit, [bound] = self.link, self.scale.unit, self.critic.upload_bounds()
        seats, weight, least = len(link.seats), 1.0, 0.0
        if self._no_loss:
            self.floor.adapt(link.party.round_id)
            spread = self.scale.factor * (self.floor.spread or self.scale.spread)
            unit, weight = _NO_LOSS_UNIT * spread, self.floor.weight
            # Honest terms, cover and all, stay so narrow that no weight meets the bound.
            term, least = term / max(term.std() / spread / 2, 1), MOST_WEIGHT * spread / 2 / seats
            self.figures = {"own_weight": weight, "gain": self.floor.gain}
        sent = (term * (weight / unit / seats)).clip(-bound, bound)
        total = yield from link.sum(sent, bound)
        if self._client:
            yield from self._client.release_if_due(total, np.zeros((len(total), 1)))
        return self._heeded((total - sent) * unit, term / seats, least)[0] * (seats / weight)

    def _total(
        self, term: Array, q: Array, q_next: Array, rewards: Array
    ) -> Script[tuple[Array, Array]]:
        """Where each critic learns a share of the team's value: its error, and the slopes."""
        link, unit, client = self.link, self.scale.unit, self._client
        slopes = np.ones((1, q.shape[1]))
        if client and client.settings.learned:
            total, given = yield from client.evaluate(q / unit, q_next / unit, rewards / unit)
            slopes = slopes if self.scale.drowned else given
        else:
            total = yield from link.sum(term / unit, *self.critic.upload_bounds())
        rest, weight = self._heeded(total * unit - term, term)
        # Its own term fills the gap, so that at weight 0 it learns as if alone.
        total = (term + rest) * (len(link.members) / (1 + (len(link.members) - 1) * weight))
        if client:
            yield from client.release_if_due(total / unit, q / unit)
        return total, slopes

    def _heeded(self, rest: Array, own: Array, least: float = 0) -> tuple[Array, float]:
        weight = 1.0
        # Under DP-SGD, one episode must not change what is learned from the others.
        lie = not self._session.mode.samples_episodes and mirrors(rest, self._cover)
        if self.scale.drowned or lie:  # A drowned total is only noise.
            rest, weight = 0 * rest, 0.0
        elif self._bounded and not self.link.spoiled:
            shared = self._session.config.rewards.shared_reward
            rest, weight = bound_influence(
                rest, own, len(self.link.members), shared_reward=shared, least=least
            )
        self.figures |= {"team_weight": weight} if weight < 1 else {}
        return rest, weight

    def _tamed(self, part: str, errors: Array, rows: Transitions) -> Array:
        scale, run, outliers = self.scale, self._session.config.run, self._outliers[part]
        if scale.unit == 1 or self.link.spoiled or self._remembers:
            return errors
        least = scale.factor * scale.spread * _LEAST_OUTLIER / self.sharers
        replays = max(len(errors) / (run.copies * run.steps_per_update), 1)
        tamed = outliers.tamed(errors, rows, least, replays)
        self.figures["outlier_weight"] = min(outliers.weight, self.figures.get("outlier_weight", 1))
        return tamed

    def settle(self) -> Script[None]:
        """After the run's last update, if every member has named one currency."""
        if self.apart and self.link.settles and not self.alone:
            self.payment = yield from settle(self.link, self.floor.gain)

    def standing(self) -> State:
        """For the member's owner alone, by episode. It is empty if the member has no floor."""
        if self.floor.floor is None:
            return {}
        own = {"floor": self.floor.floor, "gain": self.floor.gain, "weight": self.floor.weight}
        return own | {"team_gain": None, "settlement": None} | self.payment

    def state_dict(self) -> State:
        outliers = {name: x.state_dict() for name, x in self._outliers.items()}
        own = {"outliers": outliers, "floor": self.floor.state_dict(), "payment": self.payment}
        return self.noise.state_dict() | own

    def load_state_dict(self, state: State) -> None:
        self.noise.load_state_dict(state)
        self.floor.load_state_dict(state["floor"])
        self.payment = state["payment"]
        for name, outliers in self._outliers.items():
            outliers.load_state_dict(state["outliers"][name])


def _uncovered(rows: Transitions) -> Transitions:
    return rows._replace(reward=rows.reward - rows.cover)


def on_terms(session: Session) -> list[str]:
    """For the privacy statement: what teammates read in an exchange."""
    sizes = {len(team) for team in session.teams}
    if session.config[CriticSettings].critic in ("sum", "linear"):
        view = "An agent learns the total of its teammates' terms in each row that is summed"
        view += "; in a team of two, that is the other's own." if 2 in sizes else "."
    else:
        view = "An agent sees the TD error and its slope, which show much of its teammates' q."
    return [view] * (max(sizes) > 1)


def on_rewards(session: Session) -> list[str]:
    """And what that shows them of rewards that were stored here, however those are summed."""
    if max(map(len, session.teams)) == 1:
        return []
    learned = []
    if any(needs_cover(session, team) for team in session.teams):
        learned.append(
            "Each reward is summed only with a decoy added, so what teammates read explains at "
            "most half of its variance. That is no differential privacy: it does not hide that a "
            "rare, large reward was paid, nor a reward's average over many similar steps."
            + " Logs that another run sums too keep their decoys only if it starts --from this one."
            * bool(session.task.logged_steps)
        )
    elif session.config.rewards.shared_reward:
        learned.append("Rewards are declared to be shared, so nothing hides them from teammates.")
    if (gains := session.config[GainSettings]).objective == "no_loss":
        learned.append(
            "Floors, gains and weights are never sent. The size of the sums hints at the weights, "
            "and so at whether some member is under its floor."
        )
    if gains.currency:
        learned.append(
            "If all settle, teammates learn the sum of their gains, and each gain's power of two. "
            "A member's payment shows its gain, and in a team of two the sum shows the other's. "
            "Gains are self-reported, and understating one pays."
        )
    return [
        *learned,
        "A teammate who can watch an agent's observations and actions can work out its reward "
        "function.",
    ]
