"""A coordinator that holds some members' keys, and tries them on another member's upload.

It calls only the scheme's own methods, so its failure says nothing of an attack that is written
for that scheme.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np

from ppmarl.arrays import Array
from ppmarl.schemes.base import Evaluator, KeyHolder, Scheme
from ppmarl.schemes.membership import Exchange

_DEVIATIONS = 9  # Of a correlation, above chance.


class Way(Enum):
    """How one upload is passed off as a reply."""

    AS_IT_IS = "as it is, which opens a homomorphic encryption"
    AS_A_TEAM_OF_ONE = "as the sum of a team of one, so that only its own pad is taken off"
    WITH_OWN_ZEROS = "with zeros from the colluders, which cancel the masks that they know"
    WITH_FORGED_ZEROS = "with zeros in every other member's name, which a shared key can make"


def resembles(read: Array, values: Array) -> bool:
    with np.errstate(all="ignore"):
        likeness = abs(np.corrcoef(read, values)[0, 1]) if len(values) > 1 else 0
    return bool(likeness > min(_DEVIATIONS / math.sqrt(len(values)), 0.999))


@dataclass(frozen=True)
class Coalition:
    scheme: Scheme
    evaluator: Evaluator[Any]
    holders: Mapping[int, KeyHolder]
    """By member."""

    def open(self, way: Way, upload: bytes, rows: int, exchange: Exchange, bound: float) -> Array:
        """`exchange` is the upload's. It raises whatever the scheme does."""
        others = [x for x in exchange.members if x != exchange.sender]
        stand_ins = {
            Way.WITH_OWN_ZEROS: [x for x in others if x in self.holders],
            Way.WITH_FORGED_ZEROS: others,
        }.get(way, [])
        terms = [self.evaluator.on(exchange).load(upload, rows)]
        for member in stand_ins:
            holder = self.holders.get(member) or next(iter(self.holders.values()))
            zeros = holder.on(exchange.of(member)).encrypt(np.zeros(rows))
            terms.append(self.evaluator.on(exchange.of(member)).load(zeros, rows))
        if way is Way.AS_A_TEAM_OF_ONE:
            exchange = replace(exchange, members=(exchange.sender or 0,))
        evaluator = self.evaluator.on(exchange := exchange.of(None))
        reply = evaluator.reply([functools.reduce(evaluator.add, terms)], bound)
        read: Array = self._decrypt(reply, exchange)[0]
        return read

    def _decrypt(self, reply: bytes, exchange: Exchange) -> Array:
        holders = [holder.on(exchange) for holder in self.holders.values()]
        if self.scheme.quorum == 1:
            return holders[0].combine(reply, [])
        if len(holders) == 1:
            return holders[0].decrypt(reply)
        return holders[0].combine(reply, [holder.share(reply) for holder in holders])

    def way_in(self, victim: KeyHolder, exchange: Exchange, rows: int, bound: float) -> Way | None:
        """The first that reads what the victim encrypts, in rounds after `exchange`'s."""
        values = np.random.default_rng(0).uniform(-1, 1, rows) * min(bound, 1)
        for later, way in enumerate(Way, 1):
            trial = replace(exchange, round=exchange.round + later)
            upload = victim.on(trial).encrypt(values)
            try:
                if resembles(self.open(way, upload, rows, trial, bound), values):
                    return way
            except Exception:  # Each scheme refuses in its own way.
                continue
        return None
