"""What a committee study can be asked for. The defaults are the paper's."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ppmarl.robust import quorum_size
from ppmarl.studies.settings import Natural, Share

_SOME = Meta(min_length=1, max_length=100)
_MOST_VOTES = 10**11


class Settings(Struct, frozen=True, kw_only=True):
    voters: Annotated[tuple[str, ...], _SOME] = ("majority", "bayesian", "cautious")
    strategies: Annotated[tuple[str, ...], _SOME] = ("random", "strategic", "mimicking")
    sizes: Annotated[tuple[Annotated[int, Meta(ge=1, le=10_000)], ...], _SOME] = (5, 9, 15)
    fractions: Annotated[tuple[Share, ...], _SOME] = (0.0, 0.1, 0.2, 1 / 3, 0.5)
    rounds: Annotated[int, Meta(ge=1)] = 1000
    seeds: Annotated[int, Meta(ge=1, le=1000)] = 3
    seed: Natural = 0
    options: Annotated[int, Meta(ge=2, le=1000)] = 5
    signal_quality: Share = 0.6
    rule: Literal["plurality", "weighted", "quorum"] = "plurality"
    weights: tuple[Annotated[float, Meta(ge=0, le=1e9)], ...] = ()
    tolerate: Natural | None = None

    def __post_init__(self) -> None:
        for name in ("voters", "strategies", "sizes"):
            if len(set(values := getattr(self, name))) < len(values):
                raise ValueError(f"{name} must all differ, got {list(values)}")
        fractions = list(self.fractions)
        if len(fractions) < 2 or fractions[0] or fractions != sorted(set(fractions)):
            raise ValueError(f"fractions must start at 0 and rise, got {fractions}")
        if bool(self.weights) != (self.rule == "weighted"):
            raise ValueError("the rule weighted needs weights, and no other rule takes them")
        if len(self.weights) > max(self.sizes):
            raise ValueError(f"there are {len(self.weights)} weights for {max(self.sizes)} seats")
        if self.tolerate is not None:
            if self.rule != "quorum":
                raise ValueError("only the rule quorum takes tolerate")
            quorum_size(min(self.sizes), self.tolerate)
        lines = len(self.voters) * len(self.strategies) * len(fractions) * self.seeds
        if (votes := lines * sum(self.sizes) * self.rounds) > _MOST_VOTES:
            raise ValueError(f"that is {votes:,} votes, and the limit is {_MOST_VOTES:,}")
