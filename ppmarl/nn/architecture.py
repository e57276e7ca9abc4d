"""Which networks an agent gets: the default ones, its task's, or its owner's."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

import torch
from msgspec import Meta, Struct
from torch import Tensor, nn

from ppmarl.config import Positive, Small
from ppmarl.errors import ConfigError
from ppmarl.nn.networks import Network, PooledCritic, first_scaled
from ppmarl.nn.recurrent import RecurrentNetwork, state_size
from ppmarl.simulation.spaces import AgentSpec, Field

Factory = Callable[..., nn.Module]
DEFAULT_NETWORK = "mlp"


class NetworkSettings(Struct, frozen=True, kw_only=True):
    """The shape of each agent's networks."""

    network: str = DEFAULT_NETWORK
    hidden: Annotated[tuple[Small, ...], Meta(max_length=16)] = (64, 64)
    recurrent: bool = False
    actor_module: str | None = None
    critic_module: str | None = None
    actor_init_scale: Positive = 1.0
    critic_init_scale: Positive = 1.0

    def __post_init__(self) -> None:
        if self.network != DEFAULT_NETWORK and (self.actor_module or self.critic_module):
            raise ConfigError(f"network {self.network} replaces both modules; leave it or them out")
        if self.network != DEFAULT_NETWORK and self.recurrent:
            raise ConfigError(f"network {self.network} has no memory; leave it or recurrent out")


class NetworkFamily(Protocol):
    """A task's own networks, which are alike for all its agents."""

    @property
    def width(self) -> int:
        """Of what `describe` gives."""

    def describe(self, observations: Tensor) -> Tensor:
        """Raw observations -> what its networks read. Each row depends on its own alone."""

    def actor(self, hidden: Sequence[int]) -> nn.Module: ...

    def critic(self, hidden: Sequence[int], outputs: int) -> nn.Module: ...


@dataclass(frozen=True)
class Architecture:
    settings: NetworkSettings
    family: NetworkFamily | None = None
    actor_factory: Factory | None = None
    critic_factory: Factory | None = None

    def feature_width(self, spec: AgentSpec) -> int:
        """Of the features that an agent's networks read."""
        return self.family.width if self.family else spec.feature_width

    def actor(self, spec: AgentSpec) -> nn.Module:
        """module(features) -> outputs or, if recurrent, module(features, state) -> both."""
        sizes = (spec.feature_width, spec.action.width)
        if self.actor_factory:
            return self._tried("actor_module", spec.name, self.actor_factory, sizes)
        scale = self.settings.actor_init_scale
        if self.family:
            return first_scaled(self.family.actor(self.settings.hidden), scale)
        return self._default(spec.observation, 0, spec.action.width, scale)

    def critic(
        self, name: str, fields: Sequence[Field], action_width: int, outputs: int
    ) -> nn.Module:
        """module(features, action) -> values. A state's value takes an action of no width."""
        if self.critic_factory:
            sizes = (sum(field.width for field in fields), action_width, outputs)
            return self._tried("critic_module", name, self.critic_factory, sizes)
        scale = self.settings.critic_init_scale
        if self.family:
            return first_scaled(self.family.critic(self.settings.hidden, outputs), scale)
        return self._default(fields, action_width, outputs, scale)

    def pooled_critic(
        self, name: str, team: Sequence[AgentSpec], action_width: int, outputs: int
    ) -> nn.Module:
        """A `critic` that reads the whole team's features and actions, side by side."""
        fields = [field for agent in team for field in agent.observation]
        make = functools.partial(self.critic, name, fields, action_width)
        if self.family and len(team) > 1:
            return PooledCritic(make, len(team), outputs)
        return make(outputs)

    def _default(
        self, fields: Sequence[Field], extra_inputs: int, outputs: int, scale: float
    ) -> nn.Module:
        if self.settings.recurrent:
            recurrent = RecurrentNetwork(fields, self.settings.hidden, outputs)
            first_scaled(recurrent.layers.layers, scale)
            return recurrent
        network = Network(fields, extra_inputs, self.settings.hidden, outputs)
        first_scaled(network.layers, scale)
        return network

    def _tried(self, key: str, agent: str, factory: Factory, sizes: tuple[int, ...]) -> nn.Module:
        """Build a user's module and run it once: `sizes` are its inputs' widths, then output's."""
        try:
            module = factory(*sizes).eval()
            width = state_size(module)
            inputs = (sizes[0], width) if width else sizes[:-1]
            results = module(*(torch.zeros(2, size) for size in inputs))
            shapes = [tuple(x.shape) for x in (results if width else [results])]
        except Exception as error:
            raise ConfigError(
                f"{key}{sizes} failed for {agent}: {error!r}"
                + f"; {_WITH_STATE}" * self.settings.recurrent
            ) from error
        if bool(width) != self.settings.recurrent:
            raise ConfigError(
                f"{key} has a state_size, so it needs recurrent = true and algo ppo"
                if width
                else f"recurrent is set, and {key} has no state_size; {_WITH_STATE}"
            )
        due = [(2, size) for size in (sizes[-1], width) if size]
        if shapes != due:
            found, wanted = (" and ".join(map(str, x)) for x in (shapes, due))
            raise ConfigError(
                f"{key} gave {agent} shape {found} for 2 rows, not {wanted}"
                + f"; {_WITH_STATE}" * bool(width)
            )
        return module.train()


_WITH_STATE = (
    "a recurrent module has an integer state_size, and maps (features, state [rows, state_size]) "
    "to (outputs, state)"
)
