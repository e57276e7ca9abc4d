"""One team's key and roles, bare of the library's guards, with a small program to run under it."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppmarl import randomness
from ppmarl.arrays import Array
from ppmarl.schemes.base import Capability, KeyHolder, Scheme, Term, Workload
from ppmarl.schemes.membership import Exchange, Key, MemberSecrets

ROWS = 64
LONG_ROWS = 8200
"""More than one ciphertext holds, up to a ring of 8,192."""
INPUT_BOUND = 8.0
RESULT_BOUND = 256.0


class Fault(Exception):
    """A check found the scheme at fault."""


class NotApplicable(Exception):
    """The scheme does not claim what a check tests, for this kind of workload."""


def team_size(scheme: Scheme) -> int:
    return max(scheme.quorum + 1, 3)


def reference_workloads(scheme: Scheme) -> dict[str, Workload]:
    terms = {
        "weighted sums": Term(RESULT_BOUND, scalars=1),
        "products": Term(RESULT_BOUND, inputs=2, scalars=1),
        "row weights": Term(RESULT_BOUND, scalars=1, vectors=1),
    }
    workloads = {
        "sums": Workload(RESULT_BOUND / team_size(scheme), (Term(RESULT_BOUND),), LONG_ROWS)
    }
    workloads |= {kind: Workload(INPUT_BOUND, (term,), LONG_ROWS) for kind, term in terms.items()}
    return {kind: load for kind, load in workloads.items() if load.needs <= scheme.capabilities}


def agree_locally(scheme: Scheme, workload: Workload, members: tuple[int, ...]) -> dict[int, Key]:
    """Every member's part in key generation, with their messages carried by hand."""
    team_secret = randomness.secret()
    pairs = {frozenset(pair): randomness.secret() for pair in itertools.combinations(members, 2)}
    scripts = {}
    for me in members:
        own = {other: pairs[frozenset((me, other))] for other in members if other != me}
        scripts[me] = scheme.agree(workload, MemberSecrets(me, members, team_secret, own))
    keys: dict[int, Key] = {}
    inboxes: dict[int, Any] = dict.fromkeys(members)
    while True:
        sent = {}
        for me, script in scripts.items():
            try:
                sent[me] = script.send(inboxes[me])
            except StopIteration as stop:
                keys[me] = Key(*stop.value)
        if keys:
            break
        inboxes = {me: {x: sent[x].get(me, b"") for x in members if x != me} for me in members}
    if sent:
        raise Fault("the members do not all take the same number of steps to make a key")
    if len({key.public for key in keys.values()}) > 1:
        raise Fault("the members end with different public keys")
    return keys


class Rig:
    def __init__(
        self, scheme: Scheme, workload: Workload, members: tuple[int, ...] | None = None
    ) -> None:
        self.scheme, self.workload = scheme, workload
        self.members = members or tuple(range(team_size(scheme)))
        self.protection = scheme.protection(workload, len(self.members))
        keys = agree_locally(scheme, workload, self.members).values()
        [self.public], self.secrets = {key.public for key in keys}, [key.secret for key in keys]
        self.holders = [scheme.key_holder(workload, self.public, x) for x in self.secrets]
        self.evaluator = scheme.evaluator(workload, self.public)
        self.exchange = Exchange(0, "0", self.members)
        self.rng = np.random.default_rng(0)

    def can(self, capability: Capability) -> bool:
        return capability in self.workload.needs

    def draw(self, rows: int = ROWS) -> Array:
        return self.rng.uniform(-1, 1, rows)

    def next_round(self) -> None:
        self.exchange = replace(self.exchange, round=self.exchange.round + 1)

    def encrypt(self, seat: int, values: Array) -> bytes:
        return self.holders[seat].on(self.exchange.of(self.members[seat])).encrypt(values)

    def load(self, seat: int, upload: bytes, rows: int) -> Any:
        return self.evaluator.on(self.exchange.of(self.members[seat])).load(upload, rows)

    def hide(self, *vectors: Array) -> list[Any]:
        """A new round, in which every member uploads: the first these vectors, the rest zeros."""
        self.next_round()
        rows = len(vectors[0])
        everyones = [*vectors, *[np.zeros(rows)] * (len(self.members) - len(vectors))]
        return [self.load(n, self.encrypt(n, x), rows) for n, x in enumerate(everyones)]

    def reply(self, vectors: Sequence[Any], *, summed: bool = False) -> bytes:
        evaluator = self.evaluator.on(self.exchange)
        write = evaluator.reply_sums if summed else evaluator.reply
        return write(vectors, self.workload.result_bound)

    def decrypt(self, reply: bytes, holders: Sequence[KeyHolder] = ()) -> Array:
        """By default the last holders read, so the key must survive being shared."""
        holders = [x.on(self.exchange) for x in holders or self.holders[-self.scheme.quorum :]]
        shares = [holder.share(reply) for holder in holders] if self.scheme.quorum > 1 else []
        return holders[0].combine(reply, shares)

    def reveal(self, vectors: Sequence[Any]) -> Array:
        return self.decrypt(self.reply(vectors))

    def compute(self, hidden: list[Any], x: Array, y: Array, weight: float) -> tuple[Any, Array]:
        """Use every operation of the workload on what `hide` made of x and y."""
        evaluator, (a, b, *_) = self.evaluator, hidden
        if not self.can(Capability.SCALE):
            return self.add_up(hidden), x + y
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
        return self.compute(self.hide(x, y), x, y, weight)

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
