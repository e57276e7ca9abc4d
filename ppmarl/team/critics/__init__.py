"""Global critics: how a team's local values combine, written once for every scheme."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from ppmarl.config import Amount, Count, Small
from ppmarl.schemes.base import Scheme
from ppmarl.team.critics.base import GlobalCritic, Shape
from ppmarl.team.critics.linear import LinearCritic, SumCritic
from ppmarl.team.critics.quadratic import LowRankCritic, QuadraticCritic
from ppmarl.team.critics.relu import ReluCritic

CriticName = Literal["sum", "linear", "quadratic", "relu"]
CRITICS = get_args(CriticName)
"""Each shows a teammate more than the one before."""
_MOST_DENSE_INPUTS = 4
_DEFAULT_RANK = 2


class CriticSettings(Struct, frozen=True, kw_only=True):
    critic: CriticName = "sum"
    q_size: Annotated[int, Meta(ge=1, le=64)] = 1
    rank: Annotated[int, Meta(ge=0, le=64)] | None = None
    critic_hidden: Annotated[tuple[Small, ...], Meta(min_length=1, max_length=4)] = (8,)
    global_lr: Amount = 0.3
    release_every: Count = 10
    release_loss: bool = False

    @property
    def learned(self) -> bool:
        return self.critic != "sum"

    @property
    def releases(self) -> bool:
        return self.learned or self.release_loss


def make_critic(
    name: str, shape: Shape, *, rank: int | None = None, hidden: tuple[int, ...] = (8,)
) -> GlobalCritic:
    """For `quadratic`, rank 0 asks for the full form; None chooses by the number of inputs."""
    if name == "relu":
        return ReluCritic(shape, hidden)
    if name == "quadratic":
        if rank is None:
            rank = _DEFAULT_RANK if shape.inputs > _MOST_DENSE_INPUTS else 0
        return LowRankCritic(shape, rank) if rank else QuadraticCritic(shape)
    return {"sum": SumCritic, "linear": LinearCritic}[name](shape)


def supported_critics(scheme: Scheme) -> list[str]:
    shape = Shape(agents=2, q_size=1, q_bound=1, reward_bound=1, discount=0)
    return [x for x in CRITICS if make_critic(x, shape).workload(1).needs <= scheme.capabilities]


__all__ = ["CRITICS", "CriticSettings", "GlobalCritic", "Shape", "make_critic", "supported_critics"]
