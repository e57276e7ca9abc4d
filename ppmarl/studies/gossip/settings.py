"""What a gossip study can be asked for. docs/gossip.md explains each setting."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ppmarl.studies.settings import Count, Natural, Share

CLIPPED_GOSSIP = "clipped_gossip"
Positive = Annotated[float, Meta(gt=0, le=1e9)]


class Settings(Struct, frozen=True, kw_only=True):
    agents: Annotated[int, Meta(ge=3, le=36)] = 4
    liars: Count = 1
    crew: bool = True
    steps: Annotated[int, Meta(ge=1, le=10_000)] = 20
    episodes: Annotated[int, Meta(ge=1, le=10_000_000)] = 3200
    copies: Annotated[int, Meta(ge=1, le=1024)] = 16
    eval_episodes: Annotated[int, Meta(ge=1, le=10_000)] = 500
    seeds: Annotated[int, Meta(ge=1, le=100)] = 5
    seed: Natural = 0

    graph: str = "complete"
    link_loss: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    attack: str = "greedy"
    defence: str = CLIPPED_GOSSIP
    radius: Positive | Literal["adaptive"] = 0.002
    tolerate: Count | None = None

    local_actors: bool = True
    hidden: tuple[Annotated[int, Meta(ge=1, le=1024)], ...] = ()
    critic_rate: Positive = 0.03
    actor_rate: Annotated[float, Meta(ge=0, le=1e9)] = 1.0
    critic_slowing: Annotated[float, Meta(ge=0, le=1e9)] = 4.0
    entropy: Share = 0.01
    discount: Annotated[float, Meta(ge=0, lt=1)] = 0.9
    trace_decay: Share = 0.9
    actor_emphasis: Share = 0.9
    exploration: Annotated[float, Meta(gt=0, le=1)] = 0.05
    ratio_cap: Positive = 1.0


PAPER: dict[str, Any] = {
    "crew": False,
    "steps": 100,
    "episodes": 1900,
    "copies": 1,
    "seeds": 1,
    "radius": 0.5,
    "local_actors": False,
    "entropy": 0.0,
    # The paper gives two hidden layers, and neither their width nor the step sizes.
    "hidden": (16, 16),
    "critic_rate": 0.01,
    "actor_rate": 0.005,
}
