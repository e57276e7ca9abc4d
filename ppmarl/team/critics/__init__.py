"""Global critics: how a team's local values combine, written once for every scheme."""

from ppmarl.schemes.base import Scheme
from ppmarl.team.critics.base import GlobalCritic, Shape
from ppmarl.team.critics.linear import LinearCritic, SumCritic
from ppmarl.team.critics.quadratic import LowRankCritic, QuadraticCritic
from ppmarl.team.critics.relu import ReluCritic

CRITICS = ("sum", "linear", "quadratic", "relu")
_MOST_DENSE_INPUTS = 4
_DEFAULT_RANK = 2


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


__all__ = ["CRITICS", "GlobalCritic", "Shape", "make_critic", "supported_critics"]
