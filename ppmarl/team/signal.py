"""The team signal: all that a member does to what it puts into the sum, and takes out of it.

    reward -> cover or DP noise, once, at storage -> scale -> term -> secure sum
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
from ppmarl.team.bounds import global_critic, reward_bound
from ppmarl.team.critic_client import CriticClient
from ppmarl.team.critics import CriticSettings
from ppmarl.team.influence import bound_influence
from ppmarl.team.link import Link
from ppmarl.team.outliers import Outliers
from ppmarl.team.reward_scale import RewardScale, settling_shift
from ppmarl.team.secure import SecureLink

_LOTS_STREAM = 3
_LEAST_OUTLIER = 2  # In one member's spreads.


class TdError(NamedTuple):
    """The team's TD error in each row is `own` + `rest`, in the units of this member's critic."""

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
        self._outliers = Outliers(link.session.config.run.copies)
        if isinstance(link, SecureLink):  # Any other has nobody to distrust, and no coordinator.
            self._client = CriticClient(link, self.critic, sgd_mechanism)
            self._bounded = bounds_influence(link.session, link.seats)
        # What a network recalls is in no row, so no test could show its part in an outlier.
        self._remembers = link.session.config[NetworkSettings].recurrent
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
        noised = self.noise(paid, self.link.party.round_id)
        return rollout._replace(steps=steps._replace(reward=noised))

    def rewards(self, rows: Transitions, q: Array, settling: float) -> Array:
        """In the critic's units, given its values in the same rows."""
        scale, shape = self.scale, self.critic.shape
        if not scale.measured:
            return scale.apply(rows)
        scale.note_values(q / shape.q_bound)
        team_value = float(q.sum(axis=1).mean()) * shape.agents
        return scale.apply(
            rows, settling_shift(team_value, scale.decay(rows), rows.present, settling)
        )

    def exchange(
        self, rows: Transitions, q: Array, q_next: Array, settling: float
    ) -> Script[TdError]:
        """Of e = Q(q) − γ Q(q') − mean reward. Every member must call it on the same rows.

        `q` and `q_next` are [rows, q_size]. The values' mean fades by `settling` in each step.
        """
        link, critic, unit = self.link, self.critic, self.scale.unit
        if self._session.mode.samples_episodes:  # Stopping on a NaN would show who was drawn.
            q, q_next = np.nan_to_num(q), np.nan_to_num(q_next)
            rows = rows._replace(reward=np.nan_to_num(rows.reward))
        if not np.isfinite(q.sum() + q_next.sum()):
            raise DivergenceError(self._session.task.names[link.index], link.party.round_id)
        link.party.observer.valued(q)
        rewards, q, q_next = self.rewards(rows, q, settling), q.astype(float), q_next.astype(float)
        own = (q - critic.shape.discount * q_next).sum(axis=1) - rewards / critic.shape.agents
        slopes = alone = np.ones((1, q.shape[1]))
        if self._client and self._client.settings.learned:
            total, slopes = yield from self._client.evaluate(
                q / unit, q_next / unit, rewards / unit
            )
        else:
            total = yield from link.sum(own / unit, *critic.upload_bounds())
        total, weight, members = total * unit, 1.0, len(link.members)
        if self.scale.drowned:  # The total is only noise, so it learns as if alone.
            total, weight, slopes = own * members, 0.0, alone
        elif self._bounded and not link.spoiled:
            shared = self._session.config.rewards.shared_reward
            total, weight = bound_influence(total, own, members, shared_reward=shared)
        self.figures = {"team_weight": weight} if weight < 1 else {}
        if self._client:
            yield from self._client.release_if_due(total / unit, q / unit)
        if self.scale.unit > 1 and not (link.spoiled or self._remembers):
            least = self.scale.factor * self.scale.spread * _LEAST_OUTLIER / critic.shape.agents
            run = self._session.config.run
            fresh = run.copies * run.steps_per_update
            total = self._outliers.tamed(total, rows, least, max(len(total) / fresh, 1))
            self.figures["outlier_weight"] = self._outliers.weight
        return TdError(own, total - own, slopes)

    def state_dict(self) -> State:
        return self.noise.state_dict() | {"outliers": self._outliers.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.noise.load_state_dict(state)
        self._outliers.load_state_dict(state["outliers"])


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
    return [
        *learned,
        "A teammate who can watch an agent's observations and actions can work out its reward "
        "function.",
    ]
