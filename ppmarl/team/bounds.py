"""The ranges of a team's values and rewards, for which its global critic and its key are made."""

import math

from ppmarl.protocol.session import Session
from ppmarl.team.critics import CriticSettings, GlobalCritic, Shape, make_critic
from ppmarl.team.reward_scale import VALUE_RANGE

_TEAM_VALUE_BOUND, _LEAST_Q_BOUND = 8.0, 2.0
_REWARD_BOUND = 8.0
_NOISE_TAIL = 8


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
