"""The default networks, and the checks on a user's own."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ppmarl.errors import ConfigError
from ppmarl.nn.images import IMAGE_FEATURES, ImageEncoder
from ppmarl.simulation.spaces import AgentSpec, Field

_JOINT_UNITS = 32


def mlp(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in, fan_out in itertools.pairwise([inputs, *hidden]):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear([inputs, *hidden][-1], outputs))


class Network(nn.Module):
    """An MLP over an observation's fields, images encoded first, and any further inputs."""

    def __init__(
        self, fields: Sequence[Field], extra_inputs: int, hidden: Sequence[int], outputs: int
    ) -> None:
        super().__init__()
        self.widths = [field.width for field in fields]
        self.has_images = any(field.kind == "image" for field in fields)
        self.encoders = nn.ModuleList(
            ImageEncoder(field) if field.kind == "image" else nn.Identity() for field in fields
        )
        encoded = sum(IMAGE_FEATURES if field.kind == "image" else field.width for field in fields)
        self.layers = mlp(encoded + extra_inputs, hidden, outputs)

    def forward(self, features: Tensor, *extra: Tensor) -> Tensor:
        parts = [features]
        if self.has_images:
            columns = features.split(self.widths, dim=-1)  # type: ignore[no-untyped-call]
            parts = [encode(part) for encode, part in zip(self.encoders, columns, strict=True)]
        parts += extra
        outputs: Tensor = self.layers(torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0])
        return outputs


class FederatedQ(nn.Module):
    """FedQ: local action values, which teammates share, and a head over everyone's."""

    def __init__(self, local: nn.Module, own: int, shared: int) -> None:
        super().__init__()
        self.local = local
        self.joint = mlp(own + shared, (_JOINT_UNITS,), own)

    def forward(self, features: Tensor) -> Tensor:
        values: Tensor = self.local(features)
        return values

    def combine(self, own: Tensor, others: Sequence[Tensor]) -> Tensor:
        correction: Tensor = self.joint(torch.cat([own, *others], dim=-1))
        return own + correction


@dataclass(frozen=True)
class Architecture:
    """Builds an agent's networks, from the user's own factories where there are any."""

    hidden: Sequence[int]
    q_size: int = 1
    actor_factory: Callable[[int, int], nn.Module] | None = None
    critic_factory: Callable[[int, int, int], nn.Module] | None = None

    def actor(self, spec: AgentSpec) -> nn.Module:
        sizes = (spec.feature_width, spec.action.width)
        if self.actor_factory:
            return _tried("actor_module", spec, self.actor_factory, sizes)
        return Network(spec.observation, 0, self.hidden, spec.action.width)

    def federated_q(self, spec: AgentSpec, teammates: Sequence[AgentSpec]) -> FederatedQ:
        shared = sum(teammate.action.width for teammate in teammates)
        return FederatedQ(self.actor(spec), spec.action.width, shared)

    def critic(self, spec: AgentSpec) -> nn.Module:
        sizes = (spec.feature_width, spec.action.width, self.q_size)
        if self.critic_factory:
            return _tried("critic_module", spec, self.critic_factory, sizes)
        return Network(spec.observation, spec.action.width, self.hidden, self.q_size)


def _tried(
    setting: str, spec: AgentSpec, factory: Callable[..., nn.Module], sizes: tuple[int, ...]
) -> nn.Module:
    """Build a user's module and run it once: `sizes` are its inputs' widths, then its output's."""
    try:
        module = factory(*sizes).eval()
        shape = tuple(module(*(torch.zeros(2, size) for size in sizes[:-1])).shape)
    except Exception as error:
        raise ConfigError(f"{setting}{sizes} failed for {spec.name}: {error!r}") from error
    if shape != (2, sizes[-1]):
        raise ConfigError(
            f"{setting} gave {spec.name} shape {shape} for 2 rows, not {(2, sizes[-1])}"
        )
    return module.train()
