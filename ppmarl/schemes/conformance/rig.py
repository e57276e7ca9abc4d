"""One key and its roles, bare of the library's guards, with a small program to run under it."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppmarl.arrays import Array
from ppmarl.schemes.base import Capability, Scheme, Term, Workload

ROWS = 64
LONG_ROWS = 8200
"""More than one ciphertext holds, up to a ring of 8,192."""
INPUT_BOUND = 8.0
RESULT_BOUND = 256.0


class Fault(Exception):
    """A check found the scheme at fault."""


def reference_workloads(scheme: Scheme) -> dict[str, Workload]:
    terms = {
        "sums": Term(RESULT_BOUND),
        "weighted sums": Term(RESULT_BOUND, scalars=1),
        "products": Term(RESULT_BOUND, inputs=2, scalars=1),
        "row weights": Term(RESULT_BOUND, scalars=1, vectors=1),
    }
    workloads = {kind: Workload(INPUT_BOUND, (term,), LONG_ROWS) for kind, term in terms.items()}
    return {kind: load for kind, load in workloads.items() if load.needs <= scheme.capabilities}


class Rig:
    def __init__(self, scheme: Scheme, workload: Workload) -> None:
        self.scheme, self.workload = scheme, workload
        self.keys = scheme.generate(workload, max(scheme.quorum, 2))
        # The last holder decrypts what the first encrypts, so the key must survive being shared.
        self.holders = [scheme.key_holder(workload, self.keys.public, s) for s in self.keys.secrets]
        self.evaluator = scheme.evaluator(workload, self.keys.public)
        self.rng = np.random.default_rng(0)

    def can(self, capability: Capability) -> bool:
        return capability in self.workload.needs

    def draw(self, rows: int = ROWS) -> Array:
        return self.rng.uniform(-1, 1, rows)

    def hide(self, values: Array) -> Any:
        return self.evaluator.load(self.holders[0].encrypt(values), len(values))

    def decrypt(self, reply: bytes) -> Array:
        shares = [holder.share(reply) for holder in self.holders[-self.scheme.quorum :]]
        return self.holders[-1].combine(reply, shares)

    def reveal(self, vectors: Sequence[Any]) -> Array:
        return self.decrypt(self.evaluator.reply(vectors, self.workload.result_bound))

    def compute(self, a: Any, b: Any, x: Array, y: Array, weight: float) -> tuple[Any, Array]:
        """Use every operation of the workload on a and b, which hide x and y."""
        evaluator = self.evaluator
        if not self.can(Capability.SCALE):
            return evaluator.add(a, b), x + y
        result = evaluator.add(evaluator.scale(a, weight), evaluator.scale(b, -0.75))
        expected = weight * x - 0.75 * y
        if self.can(Capability.MULTIPLY):
            product = evaluator.multiply(a, evaluator.shift(result, 0.5))
            result, expected = evaluator.add(product, evaluator.negate(b)), x * (expected + 0.5) - y
        if self.can(Capability.SCALE_ROWS):
            weights = self.draw(len(x)) * bool(weight)
            result, expected = evaluator.scale_rows(result, weights), expected * weights
        return result, expected

    def run(self, x: Array, y: Array, weight: float = 0.3) -> tuple[Any, Array]:
        return self.compute(self.hide(x), self.hide(y), x, y, weight)

    def add_up(self, vectors: Sequence[Any]) -> Any:
        return functools.reduce(self.evaluator.add, vectors)

    def error_in(self, got: Array, expected: Array) -> float:
        """As a multiple of what the declared precision allows."""
        if got.shape != expected.shape:
            raise Fault(f"got {got.shape} values where {expected.shape} were due")
        allowed = self.scheme.precision * max(np.abs(expected).max(), 1)
        return float(np.nan_to_num(np.abs(got - expected).max() / allowed, nan=np.inf))

    def expect(self, vector: Any, expected: Array, what: str) -> None:
        if (error := self.error_in(self.reveal([vector]), expected[None])) > 1:
            raise Fault(f"{what}: the error is {error:.3g} times the declared precision")
