"""From an actor's raw outputs to actions.

Inside the library an action is numbers in [−1, 1], or one-hot choices. A head also maps that to
and from what the environment takes.
"""

from ppmarl.nn.heads.base import Head
from ppmarl.nn.heads.box import BoxHead
from ppmarl.nn.heads.choice import ChoiceHead
from ppmarl.nn.heads.mixed import MixedHead
from ppmarl.simulation.fields import Field

__all__ = ["BoxHead", "ChoiceHead", "Head", "MixedHead", "make_head"]


def make_head(field: Field) -> Head:
    if field.kind == "mixed":
        return MixedHead(field, [make_head(part) for part in field.parts])
    return ChoiceHead(field) if field.kind == "choice" else BoxHead(field)
