"""Checks that a scheme computes the right numbers, and refuses what it cannot compute."""

import gc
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
    results = [rig.run(rig.draw(), rig.draw(), weight) for weight in (0.3, -1.0, 0.01)]
    vectors, expected = zip(*results, strict=True)
    if (error := rig.error_in(rig.reveal(vectors), np.array(expected))) > 1:
        raise Fault(f"the error is {error:.3g} times the declared precision")


def lengths(rig: Rig) -> None:
    for rows in (1, 3, LONG_ROWS):
        values = rig.draw(rows)
        hidden = rig.hide(values)
        result, expected = rig.compute(hidden, hidden, values, values, 0.3)
        rig.expect(result, expected, f"{rows} rows")
        if rig.can(Capability.MULTIPLY):
            got = rig.decrypt(rig.evaluator.reply_sums([result], RESULT_BOUND))
            share = max(rows, ROWS)  # A sum may err as much as its rows together.
            if rig.error_in(got / share, expected.sum().reshape(1, 1) / share) > 1:
                raise Fault(f"the sum of {rows} rows is wrong")


def zeros_and_negatives(rig: Rig) -> None:
    zeros, values = np.zeros(ROWS), rig.draw()
    rig.expect(*rig.run(zeros, zeros), "zeros")
    rig.expect(*rig.run(-np.abs(values), -np.ones(ROWS)), "negatives")
    rig.expect(*rig.run(values, rig.draw(), weight=0.0), "a zero weight")
    same = rig.hide(values)
    rig.expect(*rig.compute(same, same, values, values, 0.75), "terms that cancel")


def operands_unchanged(rig: Rig) -> None:
    x, y = rig.draw(), rig.draw()
    given = x.copy()
    a, b = rig.hide(given), rig.hide(y)
    if not np.array_equal(given, x):
        raise Fault("encrypt changed the array that it was given")
    rig.reveal([rig.compute(a, b, x, y, 0.3)[0]])
    rig.expect(a, x, "the first operand, after use")
    rig.expect(b, y, "the second operand, after use")


def serialisation(rig: Rig) -> None:
    upload = rig.holders[0].encrypt(rig.draw())
    reply = rig.evaluator.reply([rig.evaluator.load(upload, ROWS)], RESULT_BOUND)
    if not all(isinstance(x, bytes) for x in (upload, reply, rig.keys.public, *rig.keys.secrets)):
        raise Fault("keys, uploads and replies must be bytes")
    attempts: dict[str, Callable[[], object]] = {
        "an empty upload": lambda: rig.evaluator.load(b"", ROWS),
        "a truncated upload": lambda: rig.evaluator.load(upload[: len(upload) // 2], ROWS),
        "an upload of another length": lambda: rig.evaluator.load(upload, LONG_ROWS),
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
    signs = np.sign(rig.draw(ROWS))
    signs[: ROWS // 2] = 1
    edge = rig.hide(signs * INPUT_BOUND)
    if rig.can(Capability.SCALE):
        edge = rig.evaluator.scale(edge, 1.0)
    largest = rig.add_up([edge] * int(RESULT_BOUND / INPUT_BOUND))
    rig.expect(largest, signs * RESULT_BOUND, "silent overflow at the workload's bound")
    if not rig.workload.only_adds:
        return
    try:
        vast = Rig(rig.scheme, replace(rig.workload, input_bound=_HUGE, terms=(Term(2 * _HUGE),)))
    except SchemeError:
        return
    vast.expect(
        *vast.run(signs * _HUGE, signs * _HUGE), "silent overflow: accepted a bound of 2^41"
    )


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
    "flat memory": flat_memory,
}
