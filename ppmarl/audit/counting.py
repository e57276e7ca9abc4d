"""Counting operations: multiply-adds in the networks, and calls on a scheme's roles."""

import functools
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

from torch.utils.flop_counter import FlopCounterMode

from ppmarl.schemes import Evaluator, KeyAgreement, KeyHolder, Member, Protection, Scheme, Workload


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


_OPERATIONS = (
    "encrypt", "decrypt", "share", "load", "add", "scale", "scale_rows", "multiply", "shift",
    "negate", "reply", "reply_sums",
)  # fmt: skip
Role = TypeVar("Role")


class CountingScheme(Scheme):
    def __init__(self, inner: Scheme) -> None:
        self._inner, self.name, self.capabilities = inner, inner.name, inner.capabilities
        self.precision, self.security_bits = inner.precision, inner.security_bits
        self.quorum, self.calls = inner.quorum, Counter[str]()

    def protection(self, workload: Workload, members: int) -> Protection:
        return self._inner.protection(workload, members)

    def agree(self, workload: Workload, member: Member) -> KeyAgreement:
        return self._inner.agree(workload, member)

    def key_holder(self, workload: Workload, public: bytes, secret: bytes) -> KeyHolder:
        return self._counted(self._inner.key_holder(workload, public, secret))

    def evaluator(self, workload: Workload, public: bytes) -> Evaluator[Any]:
        return self._counted(self._inner.evaluator(workload, public))

    def _counted(self, role: Role) -> Role:
        for name in filter(functools.partial(hasattr, role), _OPERATIONS):
            setattr(role, name, functools.partial(self._call, name, getattr(role, name)))
        return role

    def _call(self, name: str, operation: Callable[..., Any], *operands: Any) -> Any:
        self.calls[name] += 1
        return operation(*operands)
