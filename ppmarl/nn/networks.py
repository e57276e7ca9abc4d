"""The default networks."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ppmarl.nn.images import IMAGE_FEATURES, ImageEncoder
from ppmarl.simulation.spaces import Field

_JOINT_UNITS, _POOLED_UNITS = 32, 3


def mlp(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in, fan_out in itertools.pairwise([inputs, *hidden]):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear([inputs, *hidden][-1], outputs))


def first_scaled(module: nn.Module, factor: float) -> nn.Module:
    """A small first layer makes the features grow from the data, and not from its random start."""
    next(x for x in module.parameters() if x.numel() > 1 and x.any()).detach().mul_(factor)
    return module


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
        parts += (columns for columns in extra if columns.shape[-1])
        outputs: Tensor = self.layers(torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0])
        return outputs


class Describing(nn.Module, ABC):
    """A network that makes its own features from raw observations, which are then not rescaled."""

    @abstractmethod
    def describe(self, observations: Tensor) -> Tensor: ...


def describer(network: nn.Module) -> Describing | None:
    """The part of an actor's network that reads raw observations, if it has one."""
    local = network.local if isinstance(network, FederatedQ) else network
    return local if isinstance(local, Describing) else None


class PooledCritic(nn.Module):
    """A team's value: one critic reads each member in turn, and an MLP their outputs' sum."""

    def __init__(self, make: Callable[[int], nn.Module], members: int, outputs: int) -> None:
        """`make(outputs)` builds a member's critic. Inputs hold the members side by side."""
        super().__init__()
        self.members, width = members, outputs + _POOLED_UNITS
        self.member = make(width)
        self.mixing = nn.Linear(width, _JOINT_UNITS)
        self.output = nn.Linear(width + _JOINT_UNITS, outputs)
        # It starts as the plain sum that private critics learn.
        nn.init.eye_(self.output.weight)

    def terms(self, features: Tensor, actions: Tensor) -> Tensor:
        """[rows, members, any]."""
        count = len(features) * self.members
        each = (x.reshape(count, x.shape[1] // self.members) for x in (features, actions))
        terms: Tensor = self.member(*each)
        return terms.reshape(len(features), self.members, -1)

    def mix(self, total: Tensor) -> Tensor:
        values: Tensor = self.output(torch.cat([total, self.mixing(total).relu()], dim=-1))
        return values

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        return self.mix(self.terms(features, actions).sum(dim=1))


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
