"""A member's model of what its actions do to its teammates, from the rest of the team's sum.

That rest is mostly their luck and their cover. The model averages it over many rollouts, and adds
nothing where the member's actions touch nobody.
"""

from dataclasses import replace

from torch import Tensor

from ppmarl.algorithms.learner import Member
from ppmarl.arrays import State
from ppmarl.nn.trainable import Trainable

_MEMORY = 0.8
_TELLING = 0.02
"""Where the model explains this share of the rest's variance, half of what it misses is heeded."""


def effect_network(member: Member, action_width: int, outputs: int) -> Trainable:
    """Never the owner's own critic, which need not take other sizes."""
    architecture, spec = replace(member.architecture, critic_factory=None), member.spec
    module = architecture.critic(spec.name, spec.observation, action_width, outputs)
    network = member.privacy.trainable(module, [])
    network.scale_outputs(0.01)
    return network


class Trust:
    """How far the model, fitted on earlier rollouts, has predicted each new one."""

    def __init__(self) -> None:
        self._moments = [0.0, 0.0, 0.0]

    def blend(self, rest: Tensor, predicted: Tensor) -> tuple[Tensor, dict[str, float]]:
        """The rest's advantage to learn from, and the weights that went into it."""
        rest = rest - rest.mean()
        if size := float(rest.square().mean()):
            products = [float((x * predicted).mean()) / size for x in (rest, predicted)]
            self._moments = [
                _MEMORY * x + y for x, y in zip(self._moments, [*products, 1], strict=True)
            ]
        agreement, claimed, count = self._moments
        model = min(max(agreement / claimed, 0), 1) if claimed else 0.0
        explained = max(agreement, 0) ** 2 / (claimed * count) if claimed else 0.0
        missed = explained / (explained + _TELLING)
        blended = model * predicted + missed * (rest - model * predicted)
        return blended, {"model_weight": model, "rest_weight": missed, "explained": explained}

    def state_dict(self) -> State:
        return {"moments": self._moments}

    def load_state_dict(self, state: State) -> None:
        self._moments = state["moments"]
