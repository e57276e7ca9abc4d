"""DP-SGD on an agent's networks, if the session calls for it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from torch import nn

from ppmarl.algorithms.budget import SgdSettings, episode_sampling
from ppmarl.errors import ConfigError
from ppmarl.nn.optimisers import OptimiserSettings
from ppmarl.nn.trainable import Trainable
from ppmarl.privacy.accounting import Mechanism
from ppmarl.privacy.ledger import Ledger
from ppmarl.protocol.session import Session
from ppmarl.team.critics import CriticSettings

if TYPE_CHECKING:  # Opacus is slow to import.
    from ppmarl.nn.dp_sgd import PrivateTrainable

_PARTS_OF_A_MEMBER = 2
"""Of DP-SGD's budget, where a release has one. A member splits its own among its networks."""


class Mechanisms:
    def __init__(self, session: Session, index: int, ledger: Ledger) -> None:
        self._session, self._team, self.ledger = session, session.team_of(index), ledger
        self.sampling = episode_sampling(session.config, session.allowances)
        """Under DP-SGD only."""
        self._noised: list[PrivateTrainable] = []

    def sgd_mechanism(self, parts: float = 1) -> Mechanism:
        """Every network of a team and its release see one sample, so they share one mechanism."""
        total = _PARTS_OF_A_MEMBER * len(self._team) + self._session.config[CriticSettings].releases
        whole = self._session.allowances["sgd"].mechanism
        return Mechanism("gaussian", whole.multiplier * math.sqrt(total / parts))

    @contextmanager
    def accounting_for(self, networks: Callable[[], list[Trainable]]) -> Iterator[None]:
        """Around an update. Under DP-SGD, it stops a learner that did more than was paid for."""
        if not self.sampling:
            yield
            return
        samples, steps = self.ledger.samples, [x.steps for x in self._noised]
        yield
        paid = max(self.ledger.samples - samples, 1)
        if len(steps) < len(self._noised) or not set(networks()) <= set(self._noised):
            raise ConfigError(
                "dp sgd needs every network to come from member.privacy.trainable, as the learner "
                "is made"
            )
        if any(x.steps - before > paid for x, before in zip(self._noised, steps, strict=True)):
            raise ConfigError("dp sgd accounts for one step of each network on each sample")

    def trainable(self, module: nn.Module, input_widths: list[int]) -> Trainable:
        """With an optimiser whose every step is clipped and noised, under DP-SGD."""
        config = self._session.config
        if not self.sampling:
            return Trainable(module, config.run.device, config[OptimiserSettings])
        from ppmarl.nn.dp_sgd import Clipping, PrivateTrainable

        settings = config[SgdSettings]
        multiplier = self.sgd_mechanism(_PARTS_OF_A_MEMBER / (len(self._noised) + 1)).multiplier
        clipping = Clipping(
            self.sampling.steps, settings.clip_norm, multiplier, settings.sample_episodes
        )
        for earlier in self._noised:
            earlier.clipping = clipping
        self._noised.append(
            PrivateTrainable(
                module, config.run.device, clipping, input_widths, config[OptimiserSettings]
            )
        )
        return self._noised[-1]
