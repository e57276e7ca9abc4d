"""An agent's whole policy as one module: flat observation in, the environment's action out."""

import numpy as np
import torch
from torch import Tensor, nn

from ppmarl.arrays import Array
from ppmarl.envs.drone.networks import PairwiseActor, describe
from ppmarl.nn.heads import make_head
from ppmarl.simulation.spaces import AgentSpec

_FEATURE_LIMIT = 10.0


class Actor(nn.Module):
    shift: Tensor
    scale: Tensor

    def __init__(self, spec: AgentSpec, network: nn.Module) -> None:
        super().__init__()
        self.spec = spec
        self.network = network
        self.head = make_head(spec.action)
        low, high = np.concatenate([field.bounds() for field in spec.observation], axis=1)
        bounded = np.isfinite(low) & np.isfinite(high) & (high > low)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self.register_buffer("shift", torch.tensor((low + high) / 2, dtype=torch.float32))
        self.register_buffer("scale", torch.tensor(2 / (high - low), dtype=torch.float32))

    def standardise(self, observations: Array) -> None:
        """Rescale Box features by their spread in `observations`, instead of by their bounds."""
        start = 0
        for field in self.spec.observation:
            columns = slice(start, start := start + field.width)
            values = observations[:, columns].astype(float)
            if field.kind == "choice" or not len(values):
                continue
            # One mean and spread for a whole image, so that filters see the same thing everywhere.
            axis = None if field.kind == "image" else 0
            mean, spread = values.mean(axis=axis), values.std(axis=axis)
            varies = torch.as_tensor(spread > 1e-6 * np.abs(mean))
            measured = torch.as_tensor(1 / np.maximum(spread, 1e-30), dtype=torch.float32)
            self.shift[columns] = torch.as_tensor(mean, dtype=torch.float32)
            self.scale[columns] = torch.where(varies, measured, self.scale[columns].cpu())

    def split(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Flat observations -> the networks' features, and the action mask."""
        width = self.spec.feature_width
        if isinstance(self.network, PairwiseActor):  # Rescaling would distort the geometry.
            return describe(observations, self.network.targets), observations[..., width:]
        features = (observations[..., :width] - self.shift) * self.scale
        return features.clamp(-_FEATURE_LIMIT, _FEATURE_LIMIT), observations[..., width:]

    def forward(self, observations: Tensor) -> Tensor:
        features, mask = self.split(observations)
        return self.head.to_env(self.head.greedy(self.network(features), mask))
