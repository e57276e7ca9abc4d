"""Counting operations: multiply-adds in the networks, and calls on a scheme's roles."""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, cast

from torch.utils.flop_counter import FlopCounterMode

from ppmarl.schemes import Evaluator, KeyHolder, Keys, Scheme, Workload


def multiply_adds(work: Callable[[], object]) -> int:
    """In matrix products and convolutions, forward and backward."""
    counter = FlopCounterMode(display=False)
    # Its breakdown by module cannot follow autograd.grad, and only the total is wanted.
    vars(counter)["mod_tracker"] = _NoModules()
    with counter:
        work()
    return int(counter.get_total_flops()) // 2


class _NoModules(nullcontext[None]):
    parents = frozenset({"Global"})


class _Counted:
    def __init__(self, role: Any, calls: Counter[str]) -> None:
        self._role, self._calls = role, calls

    def __getattr__(self, operation: str) -> Any:
        self._calls[operation] += 1
        return getattr(self._role, operation)


class CountingScheme(Scheme):
    def __init__(self, inner: Scheme) -> None:
        self._inner, self.name, self.capabilities = inner, inner.name, inner.capabilities
        self.precision, self.security_bits = inner.precision, inner.security_bits
        self.calls: Counter[str] = Counter()

    def generate(self, workload: Workload, holders: int) -> Keys:
        return self._inner.generate(workload, holders)

    def key_holder(self, workload: Workload, public: bytes, secret: bytes) -> KeyHolder:
        return cast(
            KeyHolder, _Counted(self._inner.key_holder(workload, public, secret), self.calls)
        )

    def evaluator(self, workload: Workload, public: bytes) -> Evaluator[Any]:
        return cast(Evaluator[Any], _Counted(self._inner.evaluator(workload, public), self.calls))
