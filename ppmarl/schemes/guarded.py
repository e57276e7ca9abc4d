"""Range and shape checks around any scheme, so that none can overflow or misread in silence."""

import functools
import hashlib
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ppmarl.arrays import Array
from ppmarl.errors import SchemeError
from ppmarl.schemes.base import Scheme, Term, Workload
from ppmarl.schemes.masking import MaskedEvaluator
from ppmarl.schemes.membership import Exchange


def key_id(public: bytes) -> bytes:
    return hashlib.sha256(public).digest()[:8]


@contextmanager
def scheme_errors(what: str) -> Iterator[None]:
    """Each library raises its own types. Their text is kept, for the user to read."""
    try:
        yield
    except SchemeError as error:
        raise SchemeError(f"{what}: {error}") from error
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise SchemeError(f"{what}: {cause} ({type(error).__name__})") from error


def within(values: Array, bound: float, precision: float) -> bool:
    return bool(np.abs(values).max() <= bound + precision * max(bound, 1))


class GuardedKey:
    """An agent's hold on its team's key."""

    def __init__(self, scheme: Scheme, workload: Workload, public: bytes, secret: bytes) -> None:
        with scheme_errors("unreadable key"):
            self.holder = scheme.key_holder(workload, public, secret)
        self._workload, self._scheme = workload, scheme
        self._round, self._labels = 0, set[str]()
        self.calls = Counter[str]()

    def encrypt(self, values: Array, exchange: Exchange) -> bytes:
        if not np.isfinite(values).all():
            raise SchemeError("cannot encrypt NaN or infinity")
        largest, limit = np.abs(values).max(), self._workload.input_bound
        if largest > limit * (1 + 1e-6):
            raise SchemeError(f"cannot encrypt {largest:g}: the key was made for at most {limit:g}")
        if exchange.round > self._round:
            self._round, self._labels = exchange.round, set()
        if exchange.round < self._round or exchange.label in self._labels:
            raise SchemeError(f"{exchange} was used before, and its masks would be the same")
        self._labels.add(exchange.label)
        self.calls["encrypt"] += 1
        with scheme_errors(f"scheme {self._scheme.name} cannot encrypt"):
            return self.holder.on(exchange).encrypt(np.asarray(values, dtype=float))

    def share(self, reply: bytes, exchange: Exchange) -> bytes:
        self.calls["share"] += 1
        with scheme_errors("a reply was refused"):
            return self.holder.on(exchange).share(reply)

    def decrypt(
        self,
        reply: bytes,
        shape: tuple[int, int],
        bound: float,
        exchange: Exchange,
        shares: Sequence[bytes] = (),
    ) -> Array:
        """`shares` are a quorum's, where the scheme's is above one."""
        self.calls["decrypt"] += 1
        with scheme_errors("a reply was refused"):
            values = self.holder.on(exchange).combine(reply, shares)
        if values.shape != shape:
            raise SchemeError(f"a reply holds {values.shape} values where {shape} were due")
        if not within(values, bound, self._scheme.precision):
            raise SchemeError(
                f"a reply decrypts to values beyond ±{bound:g}: "
                "a ciphertext was corrupt, out of range or made under another key"
            )
        return values


@dataclass(frozen=True)
class Hidden:
    """An encrypted vector with arithmetic, and a worst-case account of what it may hold."""

    evaluator: "GuardedEvaluator"
    ciphertext: Any
    term: Term

    def _with(self, ciphertext: Any, bound: float, scalars: int = 0, vectors: int = 0) -> "Hidden":
        old = self.term
        term = Term(bound, old.inputs, old.scalars + scalars, old.vectors + vectors)
        return Hidden(self.evaluator, ciphertext, term)

    def __add__(self, other: "Hidden | float") -> "Hidden":
        if not isinstance(other, Hidden):
            shifted = self.evaluator.apply("shift", self.ciphertext, float(other))
            return self._with(shifted, self.term.bound + abs(other))
        a, b = self.term, other.term
        term = Term(
            a.bound + b.bound,
            max(a.inputs, b.inputs),
            max(a.scalars, b.scalars),
            max(a.vectors, b.vectors),
        )
        return Hidden(
            self.evaluator, self.evaluator.apply("add", self.ciphertext, other.ciphertext), term
        )

    def __neg__(self) -> "Hidden":
        return self._with(self.evaluator.apply("negate", self.ciphertext), self.term.bound)

    def __mul__(self, other: "Hidden | Array | float") -> "Hidden":
        if isinstance(other, Hidden):
            a, b = self.term, other.term
            term = Term(
                a.bound * b.bound, a.inputs + b.inputs, a.scalars + b.scalars, a.vectors + b.vectors
            )
            product = self.evaluator.apply("multiply", self.ciphertext, other.ciphertext)
            return Hidden(self.evaluator, product, term)
        size = float(np.abs(other).max())
        if not size < np.inf:
            raise SchemeError("cannot multiply by NaN or infinity")
        bound = self.term.bound * size
        if isinstance(other, np.ndarray):
            return self._with(
                self.evaluator.apply("scale_rows", self.ciphertext, other), bound, vectors=1
            )
        return self._with(
            self.evaluator.apply("scale", self.ciphertext, float(other)), bound, scalars=1
        )


def total(vectors: Iterable[Hidden]) -> Hidden:
    return functools.reduce(operator.add, vectors)


def weighted(vectors: Sequence[Hidden], weights: Array) -> Hidden:
    return total(vector * weight for vector, weight in zip(vectors, weights, strict=True))


class GuardedEvaluator:
    """The coordinator's hold on a team's ciphertexts."""

    def __init__(self, scheme: Scheme, workload: Workload, public: bytes) -> None:
        with scheme_errors("unreadable evaluation key"):
            self._evaluator = scheme.evaluator(workload, public)
        self._workload, self.masked = workload, isinstance(self._evaluator, MaskedEvaluator)
        self.calls = Counter[str]()

    def apply(self, operation: str, *operands: Any) -> Any:
        self.calls[operation] += 1
        return getattr(self._evaluator, operation)(*operands)

    def load(self, upload: bytes, rows: int, bound: float, exchange: Exchange) -> Hidden:
        """`bound` is what the protocol allows the sender to encrypt here."""
        self._evaluator.on(exchange)
        with scheme_errors("unreadable ciphertext"):
            return Hidden(self, self.apply("load", upload, rows), Term(bound))

    def reply(
        self, vectors: Sequence[Hidden], exchange: Exchange, *, summed: bool = False
    ) -> bytes:
        for vector in vectors:
            if not any(term.covers(vector.term) for term in self._workload.terms):
                raise SchemeError(f"{vector.term} could overflow a key made for {self._workload}")
        # A declared bound, as the tracked one would tell the reader about the weights.
        bound = max(
            min(term.bound for term in self._workload.terms if term.covers(vector.term))
            for vector in vectors
        )
        self._evaluator.on(exchange)
        with scheme_errors("cannot write a reply"):
            ciphertexts = [vector.ciphertext for vector in vectors]
            return cast(bytes, self.apply("reply_sums" if summed else "reply", ciphertexts, bound))
