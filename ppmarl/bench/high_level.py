"""The yardstick: the same exchanges through TenSEAL's high-level API, tuned as far as it allows.

Uploads are symmetric, the ciphertexts are full, and what all agents get is serialised once.
"""

from typing import Any, NamedTuple

import numpy as np
import tenseal as ts

from ppmarl import randomness
from ppmarl.arrays import Array
from ppmarl.schemes.base import REPLY_NOISE
from ppmarl.team.critics.base import Weights


class Tuning(NamedTuple):
    ring: int
    primes: tuple[int, ...]
    scale_bits: int
    automatic: bool = True
    """Rescale and relinearise after each product, as TenSEAL does unless told not to."""


SUM_TUNINGS = {
    "ring 2048": Tuning(2048, (32, 20), 24),
    "ring 4096": Tuning(4096, (32, 20), 24),
}
QUADRATIC_TUNINGS = {
    "ring 8192, automatic rescaling": Tuning(8192, (48, 40, 40, 48), 40),
    "ring 4096, no rescaling": Tuning(4096, (40, 40, 17), 24, automatic=False),
}


class HighLevel:
    def __init__(self, tuning: Tuning) -> None:
        self.tuning, self.rows, self.bytes = tuning, tuning.ring // 2, 0
        self._constants: dict[float, Any] = {}
        self._public = ts.context(
            ts.SCHEME_TYPE.CKKS, tuning.ring, -1, list(tuning.primes), n_threads=1
        )
        self._public.global_scale = 2.0**tuning.scale_bits
        self._public.auto_rescale = self._public.auto_relin = tuning.automatic
        self._symmetric = ts.context(
            ts.SCHEME_TYPE.CKKS, tuning.ring, -1, list(tuning.primes),
            ts.ENCRYPTION_TYPE.SYMMETRIC, n_threads=1,
        )  # fmt: skip
        self._symmetric.global_scale = self._public.global_scale
        self._symmetric.auto_rescale = self._symmetric.auto_relin = tuning.automatic

    def _upload(self, context: Any, values: Array) -> Any:
        data = ts.ckks_vector(context, values.tolist()).serialize()
        self.bytes += len(data)
        return ts.ckks_vector_from(context, data)

    def _reply(self, context: Any, vector: Any, readers: int) -> Array:
        data = vector.serialize()
        self.bytes += readers * len(data)
        for _ in range(readers):
            values = np.array(ts.ckks_vector_from(context, data).decrypt())
        return values

    def add(self, shares: Array) -> Array:
        """[agents, rows] -> [rows]."""
        total, *rest = (self._upload(self._symmetric, share) for share in shares)
        for share in rest:
            total.add_(share)
        return self._reply(self._symmetric, total, len(shares))

    def quadratic(
        self, weights: Weights, discount: float, q: Array, q_next: Array, rewards: Array
    ) -> Array:
        """The TD error, from [agents, rows] each. Slopes are sent and read too."""
        # A context has one kind of encryption, and cleaning a reply takes the public kind.
        context, linear, form, agents = self._public, weights["linear"], weights["form"], len(q)
        now, ahead, paid = (
            [self._upload(context, x) for x in xs] for xs in (q, q_next, rewards / agents)
        )
        pulls = [_weighted(now, row) for row in form]
        inner = [pull + self._constant(b) for pull, b in zip(pulls, linear.tolist(), strict=True)]
        upper = -discount * (np.triu(form) + np.triu(form, 1))
        inner += [
            _weighted(ahead[i:], upper[i, i:]) + self._constant(-discount * b)
            for i, b in enumerate(linear.tolist())
        ]
        error = _added([x * y for x, y in zip(now + ahead, inner, strict=True)])
        reward = _added(paid)
        error.sub_(reward if self.tuning.automatic else reward * 1.0 * 1.0)
        for slope, pull in zip(inner, pulls, strict=False):
            self._reply(context, self._cleaned(slope + pull, factors=2), 1)
        return self._reply(context, self._cleaned(error, factors=3), agents)

    def _constant(self, value: float) -> Any:
        """Without rescaling, a plain number has the wrong scale to be added. Encrypt it, once."""
        if not self.tuning.automatic and value not in self._constants:
            scale = self._public.global_scale**2
            self._constants[value] = ts.ckks_vector(self._public, [value] * self.rows, scale)
        return self._constants.get(value, value)

    def _cleaned(self, vector: Any, factors: int) -> Any:
        bits = self.tuning.scale_bits * (1 if self.tuning.automatic else factors)
        noise = (REPLY_NOISE * randomness.normal(self.rows)).tolist()
        return vector.add_(ts.ckks_vector(self._public, noise, 2.0**bits))


def _added(vectors: list[Any]) -> Any:
    for vector in vectors[1:]:
        vectors[0].add_(vector)
    return vectors[0]


def _weighted(vectors: list[Any], weights: Array) -> Any:
    return _added([x * w for x, w in zip(vectors, weights.tolist(), strict=True)])
