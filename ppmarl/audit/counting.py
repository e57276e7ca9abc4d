"""Counting the multiply-adds in the networks."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from torch.utils.flop_counter import FlopCounterMode


def multiply_adds(work: Callable[[], object]) -> int:
    """In matrix products and convolutions, forward and backward."""
    counter: Any = FlopCounterMode(display=False)
    # Its breakdown by module cannot follow autograd.grad, and only the total is wanted.
    counter.mod_tracker = _NoModules()
    with counter:
        work()
    return int(counter.get_total_flops()) // 2


class _NoModules(nullcontext[None]):
    parents = frozenset({"Global"})
