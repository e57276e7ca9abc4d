"""An agent's whole policy as one module: flat observation in, the environment's action out."""

import numpy as np
import torch
from torch import Tensor, nn

from ppmarl.arrays import Array
from ppmarl.nn.heads import make_head
from ppmarl.nn.networks import Describing, Network, describer
from ppmarl.nn.recurrent import RecurrentNetwork, advance, state_size
from ppmarl.nn.scaling import OUTLIER, RunningMoments
from ppmarl.simulation.spaces import AgentSpec


def to_array(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)


class Actor(nn.Module):
    shift: Tensor
    scale: Tensor

    def __init__(self, spec: AgentSpec, network: nn.Module) -> None:
        super().__init__()
        self.spec, self.network, self.head = spec, network, make_head(spec.action)
        self.state_size, self._feature_width = state_size(network), spec.feature_width
        self.moments = RunningMoments(spec.observation)
        self.clamps = False
        """Outliers are cut off, not compressed, as 0.2.0 trained it. Rescaling ends this."""
        self.masked = False
        """A mask has ruled out some action, so without masks it would take illegal ones."""
        for name, values in zip(("shift", "scale"), self.moments.shift_and_scale(), strict=True):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.shift.device)

    def rescale(self, shift: Array, scale: Array) -> None:
        self.shift.copy_(self.tensor(shift))
        self.scale.copy_(self.tensor(scale))
        self.clamps = False

    def notice_masks(self, observations: Array) -> None:
        self.masked = self.masked or not observations[..., self._feature_width :].all()

    def standardise(self, observations: Array) -> None:
        """Count these among all that it has observed, and scale its inputs by them."""
        self.notice_masks(observations)
        if not describer(self.network):
            self.moments.add(observations)
            self.rescale(*self.moments.shift_and_scale())

    def split(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Flat observations -> the networks' features, and the action mask."""
        width = self._feature_width
        raw, mask = observations[..., :width], observations[..., width:]
        if describing := describer(self.network):
            return describing.describe(raw), mask
        features = (raw - self.shift) * self.scale
        if not torch.compiler.is_compiling() and features.abs().max() <= OUTLIER:
            return features, mask
        usual = features.clamp(-OUTLIER, OUTLIER)
        return usual if self.clamps else usual + (features - usual).asinh(), mask

    def forward(
        self, observations: Tensor, state: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The greedy action. With memory, it also takes and gives the state."""
        features, mask = self.split(observations)
        if state is None:
            return self.head.to_env(self.head.greedy(self.network(features), mask))
        outputs, following = self.network(features, state)
        return self.head.to_env(self.head.greedy(outputs, mask)), following


class Acting:
    """An actor at work in several copies of a task, with its memory of each one's episode."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self.state = actor.tensor(np.zeros((0, actor.state_size)))
        # Switching modes takes as long as a small network does, and ppmarl's own have none.
        self._modal = not isinstance(actor.network, Network | RecurrentNetwork | Describing)

    @torch.no_grad()
    def look(self, observations: Array, present: Array, starting: Array) -> tuple[Tensor, Tensor]:
        """The network's outputs, and the action mask."""
        actor, network = self._actor, self._actor.network
        features, mask = actor.split(actor.tensor(observations))
        if switching := self._modal and network.training:
            network.eval()
        if not actor.state_size:
            outputs = network(features)
        else:
            if len(self.state) != len(features):
                self.state = features.new_zeros(len(features), actor.state_size)
            flags = (torch.tensor(x, device=features.device) for x in (starting, present))
            outputs, self.state = advance(network, features, self.state, *flags)
        if switching:
            network.train()
        return outputs, mask

    def choose(self, outputs: Tensor, mask: Tensor, rng: np.random.Generator | None) -> Array:
        """The environment's action: the greedy one or, given `rng`, a draw among the choices."""
        head = self._actor.head
        if rng is None:
            return to_array(head.to_env(head.greedy(outputs, mask)))
        no_spread = outputs.new_full((head.spread_width,), -torch.inf)
        return to_array(head.to_env(head.from_draw(head.sample(outputs, no_spread, mask, rng))))
