"""Checks that a scheme computes the right numbers, and refuses what it cannot compute."""

import gc
import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import psutil

from ppmarl.errors import SchemeError
from ppmarl.schemes.base import Capability, Term
from ppmarl.schemes.conformance.rig import INPUT_BOUND, LONG_ROWS, RESULT_BOUND, ROWS, Fault, Rig

_HUGE = 2.0**40
_REPEATS = 40
_LEAK_LIMIT = 16 * 1024  # Bytes kept per exchange.


def arithmetic(rig: Rig) -> None:
    weights = [0.3] if rig.workload.only_adds else [0.3, -1.0, 0.01]  # A sum travels alone.
    vectors, expected = zip(*(rig.run(rig.draw(), rig.draw(), x) for x in weights), strict=True)
    if (error := rig.error_in(rig.reveal(vectors), np.array(expected))) > 1:
        raise Fault(f"the error is {error:.3g} times the declared precision")


def lengths(rig: Rig) -> None:
    for rows in (1, 3, LONG_ROWS):
        result, expected = rig.run(rig.draw(rows), rig.draw(rows))
        rig.expect(result, expected, f"{rows} rows")
        if rig.can(Capability.MULTIPLY):
            got = rig.decrypt(rig.reply([result], summed=True))
            share = max(rows, ROWS)  # A sum may err as much as its rows together.
            if rig.error_in(got / share, expected.sum().reshape(1, 1) / share) > 1:
                raise Fault(f"the sum of {rows} rows is wrong")


def zeros_and_negatives(rig: Rig) -> None:
    zeros, values = np.zeros(ROWS), rig.draw()
    rig.expect(*rig.run(zeros, zeros), "zeros")
    rig.expect(*rig.run(-np.abs(values), -np.ones(ROWS)), "negatives")
    rig.expect(*rig.run(values, -values, weight=0.0), "a zero weight, or opposite terms")
    if not rig.workload.only_adds:
        same = rig.hide(values)[:1] * 2
        rig.expect(*rig.compute(same, values, values, 0.75), "terms that cancel")


def operands_unchanged(rig: Rig) -> None:
    x, y = rig.draw(), rig.draw()
    given = x.copy()
    hidden = rig.hide(given, y)
    if not np.array_equal(given, x):
        raise Fault("encrypt changed the array that it was given")
    rig.reveal([rig.compute(hidden, x, y, 0.3)[0]])
    rig.expect(*rig.compute(hidden, x, y, 0.3), "the same operands, used again")


def serialisation(rig: Rig) -> None:
    reply = rig.reply([rig.run(rig.draw(), rig.draw())[0]])
    rig.next_round()
    upload = rig.encrypt(0, rig.draw())
    if not all(isinstance(x, bytes) for x in (upload, reply, rig.public, *rig.secrets)):
        raise Fault("keys, uploads and replies must be bytes")
    attempts: dict[str, Callable[[], object]] = {
        "an empty upload": lambda: rig.load(0, b"", ROWS),
        "a truncated upload": lambda: rig.load(0, upload[: len(upload) // 2], ROWS),
        "an upload of another length": lambda: rig.load(0, upload, LONG_ROWS),
        "an empty reply": lambda: rig.decrypt(b""),
    }
    for what, attempt in attempts.items():
        try:
            attempt()
        except Exception:
            continue
        raise Fault(f"{what} was accepted")


def overflow(rig: Rig) -> None:
    """A scheme that takes a workload must be right at its very bounds."""
    signs, members = np.sign(rig.draw(ROWS)), len(rig.members)
    signs[: ROWS // 2] = 1
    edges = rig.hide(*[signs * rig.workload.input_bound] * members)
    if not rig.workload.only_adds:
        edges = [rig.evaluator.scale(edges[0], 1.0)] * int(RESULT_BOUND / INPUT_BOUND)
    rig.expect(rig.add_up(edges), signs * RESULT_BOUND, "silent overflow at the workload's bound")
    if not rig.workload.only_adds:
        return
    try:
        terms = (Term(members * _HUGE),)
        vast = Rig(rig.scheme, replace(rig.workload, input_bound=_HUGE, terms=terms))
    except SchemeError:
        return
    vast.expect(
        *vast.run(signs * _HUGE, signs * _HUGE), "silent overflow: accepted a bound of 2^41"
    )


def dropouts(rig: Rig) -> None:
    """Those who remain make a new key, with gaps in their indices. Any quorum must do to read."""
    result, expected = rig.run(rig.draw(), rig.draw())
    reply = rig.reply([result])
    for holders in itertools.permutations(rig.holders, rig.scheme.quorum):
        if rig.error_in(rig.decrypt(reply, holders), expected[None]) > 1:
            raise Fault("some of the holders cannot read a reply that others can")
    if rig.workload.only_adds:
        rest = Rig(rig.scheme, rig.workload, tuple(2 * index + 1 for index in rig.members))
        rest.expect(*rest.run(rig.draw(), rig.draw()), f"among members {rest.members}")


def flat_memory(rig: Rig) -> None:
    def held_after_exchanges() -> int:
        for _ in range(_REPEATS):
            rig.reveal([rig.run(rig.draw(), rig.draw())[0]])
        gc.collect()
        return int(psutil.Process().memory_info().rss)

    # Allocators grow in bursts; a leak grows in every stretch.
    before = held_after_exchanges()
    for _ in range(3):
        after = held_after_exchanges()
        if (growth := (after - before) / _REPEATS) < _LEAK_LIMIT:
            return
        before = after
    raise Fault(f"memory grows by {growth / 1024:.0f} KB an exchange")


CHECKS: dict[str, Callable[[Rig], None]] = {
    "arithmetic": arithmetic,
    "lengths": lengths,
    "zeros and negatives": zeros_and_negatives,
    "operands unchanged": operands_unchanged,
    "serialisation": serialisation,
    "overflow": overflow,
    "dropouts": dropouts,
    "flat memory": flat_memory,
}
