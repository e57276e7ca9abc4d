"""An agent's own privacy mechanisms, as the session's allowances call for."""

import math
from typing import cast

from torch import nn

from ppmarl.algorithms.budget import SgdSettings, episode_sampling
from ppmarl.nn.optimisers import OptimiserSettings
from ppmarl.nn.trainable import Trainable
from ppmarl.privacy.accounting import Mechanism
from ppmarl.privacy.ledger import Ledger
from ppmarl.privacy.rewards import Cover, NoisedInTurn, NoisedRewards, RawRewards
from ppmarl.protocol.session import Session
from ppmarl.team.critics import CriticSettings

_LOTS_STREAM = 3


def needs_cover(session: Session, team: tuple[int, ...]) -> bool:
    """Under `dp reward`, its noise is all that a reward gets. In the clear, nothing is hidden."""
    config = session.config
    exposed = len(team) > 1 and not config.rewards.shared_reward and config.privacy.dp != "reward"
    return exposed and session.scheme.security_bits > 0


class Mechanisms:
    def __init__(self, session: Session, index: int, ledger: Ledger, sums_rewards: bool) -> None:
        self._session, self._team, self.ledger = session, session.team_of(index), ledger
        sgd = session.allowances.get("sgd")
        self.sampling = episode_sampling(session.config, sgd) if sgd else None
        """Under DP-SGD only."""
        self.rewards = self._for_rewards(index, sums_rewards)

    def _for_rewards(self, index: int, sums_rewards: bool) -> RawRewards:
        session, team = self._session, self._team
        if (allowance := session.allowances.get("reward")) is None:
            return Cover() if sums_rewards and needs_cover(session, team) else RawRewards()
        bounds = cast(tuple[float, float], session.config.rewards.reward_range)
        if allowance.per_member:
            return NoisedRewards(self.ledger, bounds)
        lots = session.seed(_LOTS_STREAM, team[0])
        return NoisedInTurn(self.ledger, bounds, team.index(index), len(team), lots)

    def sgd_mechanism(self) -> Mechanism:
        """Every network of a team and its release see one sample, so they share one mechanism."""
        parts = 2 * len(self._team) + self._session.config[CriticSettings].releases
        whole = self._session.allowances["sgd"].mechanism
        return Mechanism("gaussian", whole.multiplier * math.sqrt(parts))

    def trainable(self, module: nn.Module, input_widths: list[int]) -> Trainable:
        """With an optimiser whose every step is clipped and noised, under DP-SGD."""
        config = self._session.config
        if not self.sampling:
            return Trainable(module, config.run.device, config[OptimiserSettings])
        from ppmarl.nn.dp_sgd import Clipping, PrivateTrainable

        settings, multiplier = config[SgdSettings], self.sgd_mechanism().multiplier
        clipping = Clipping(
            self.sampling.steps, settings.clip_norm, multiplier, settings.sample_episodes
        )
        return PrivateTrainable(
            module, config.run.device, clipping, input_widths, config[OptimiserSettings]
        )
