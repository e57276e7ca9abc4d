"""What earlier runs did with an agent's logs. Its ledger hands this on from run to run."""

from collections.abc import Sequence

from msgspec import Struct

Steps = tuple[int, int]
"""The first step id of some logs, and the last."""
Cost = tuple[float, float]
"""ε and δ."""


class EarlierRun(Struct, frozen=True):
    steps: Steps | None
    """None if the run kept no note of them, so that they may be any."""
    summed_with: list[str]
    dp: str
    costs: dict[str, Cost]
    """By mechanism, the most that the run may ever spend, as it can still be extended."""


def on_same_rows(runs: Sequence[EarlierRun], steps: Steps | None) -> list[EarlierRun]:
    """`steps` is None for a simulator's rows, which are always new."""
    if steps is None:
        return []
    return [x for x in runs if not x.steps or (x.steps[0] <= steps[1] and steps[0] <= x.steps[1])]


def compose(costs: Sequence[Cost]) -> Cost:
    """By basic composition, which holds for any mechanisms."""
    return sum(epsilon for epsilon, _ in costs), sum(delta for _, delta in costs)
