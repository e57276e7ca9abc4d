"""Checks for the plain ways in which a scheme can fail to hide anything."""

import functools
import gc
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ppmarl.arrays import Array
from ppmarl.schemes.base import REPLY_NOISE, Capability, KeyHolder
from ppmarl.schemes.conformance.coalition import Coalition, Way, resembles
from ppmarl.schemes.conformance.rig import ROWS, Fault, NotApplicable, Rig

_SECRET_TYPE_NAMES = ("secretkey", "privatekey", "decryptor", "keygenerator")
_PATTERN_ROWS = 512
_MOST_LIKENESS = 0.4  # Over eight deviations above chance.


def _upload(rig: Rig, values: Array) -> bytes:
    rig.next_round()
    return rig.encrypt(0, values)


def randomised_encryption(rig: Rig) -> None:
    values = rig.draw()
    first, second = (_upload(rig, values) for _ in range(2))
    if any(values[:2].astype(dtype).tobytes() in first for dtype in ("<f4", "<f8")):
        raise Fault("no encryption: the upload holds the plain values")
    if first == second:
        raise Fault("no encryption, or none that is randomised: equal values give equal bytes")


def _alike(first: bytes, second: bytes) -> Array:
    """The share of equal bytes at each place in a word, counting from either end."""
    a, b = (np.frombuffer(data, np.uint8) for data in (first, second))
    size = min(len(a), len(b)) // 8 * 8
    ends = (a[:size] == b[:size], a[len(a) - size :] == b[len(b) - size :])
    return np.concatenate([equal.reshape(-1, 8).mean(axis=0) for equal in ends])


def _shows_values(make: Callable[[Array], tuple[bytes, bytes]], rig: Rig) -> bool:
    """Are two messages more alike if they hide equal values? `make` hides the second's change."""
    same, other = make(np.zeros(_PATTERN_ROWS)), make(rig.draw(_PATTERN_ROWS))
    return bool((_alike(*same) - _alike(*other)).max() > _MOST_LIKENESS)


def fresh_masks(rig: Rig) -> None:
    """A pad that is used twice shows the difference of two vectors."""
    values = rig.draw(_PATTERN_ROWS)

    def two_uploads(rounds: int, label: str, seat: int, change: Array) -> tuple[bytes, bytes]:
        first, exchange = _upload(rig, values), rig.exchange
        rig.exchange = replace(exchange, round=exchange.round + rounds, label=label)
        second = rig.encrypt(seat, values + change)
        rig.exchange = replace(rig.exchange, label=exchange.label)
        return first, second

    label = rig.exchange.label
    cases = {"rounds": (1, label, 0), "labels": (0, f"{label}0", 0), "members": (0, label, 1)}
    for what, second in cases.items():
        if _shows_values(functools.partial(two_uploads, *second), rig):
            raise Fault(
                f"a pad is used twice: equal values look alike in the uploads of two {what}"
            )


def hidden_results(rig: Rig) -> None:
    """Masks that cancel leave the coordinator the total, unless something else hides it."""
    if not rig.protection.hides_results:
        raise NotApplicable("the scheme declares that the coordinator reads totals")
    if not rig.workload.only_adds:
        raise NotApplicable("it is for sums")
    x, y = rig.draw(_PATTERN_ROWS), rig.draw(_PATTERN_ROWS)

    def two_replies(change: Array) -> tuple[bytes, bytes]:
        return rig.reply([rig.run(x, y)[0]]), rig.reply([rig.run(x + change, y)[0]])

    if _shows_values(two_replies, rig):
        raise Fault(
            "the coordinator can read the total, as equal totals look alike; hide it, or declare "
            "Protection(hides_results=False)"
        )


def _way_in(rig: Rig, holders: Mapping[int, KeyHolder], victim: int) -> Way | None:
    """`holders` and `victim` are by member."""
    exchange, seat = replace(rig.exchange, sender=victim), rig.members.index(victim)
    for _ in Way:  # Each takes a round.
        rig.next_round()
    coalition = Coalition(rig.scheme, rig.evaluator, holders)
    return coalition.way_in(rig.holders[seat], exchange, _PATTERN_ROWS, rig.workload.result_bound)


def _opens(rig: Rig, holders: Sequence[KeyHolder]) -> bool:
    """Can they read the last member's upload or, if results are claimed to be hidden, a result?"""
    if _way_in(rig, dict(zip(rig.members, holders, strict=False)), rig.members[-1]):
        return True
    result, expected = rig.run(rig.draw(_PATTERN_ROWS), rig.draw(_PATTERN_ROWS))
    try:
        read = rig.decrypt(rig.reply([result]), holders)
        return rig.protection.hides_results and resembles(read[0], expected)
    except Exception:
        return False


def foreign_keys(rig: Rig) -> None:
    if not rig.workload.only_adds:
        raise NotApplicable("it is for sums")
    if _opens(rig, Rig(rig.scheme, rig.workload).holders[: rig.scheme.quorum]):
        raise Fault("another key decrypts the reply")


def collusion(rig: Rig) -> None:
    """The coordinator passes off one upload as a reply, to as many members as are declared safe."""
    if rig.scheme.quorum > 1 and _opens(rig, rig.holders[: rig.scheme.quorum - 1]):
        raise Fault("fewer holders than the quorum can decrypt")
    if not rig.protection.colluders:
        raise NotApplicable("the scheme does not claim to withstand a colluding member")
    everyone = zip(rig.members, rig.holders, strict=True)
    for colluders in map(dict, itertools.combinations(everyone, rig.protection.colluders)):
        for victim in (x for x in rig.members if x not in colluders):
            if way := _way_in(rig, colluders, victim):
                raise Fault(
                    f"the coordinator and {len(colluders)} of the members open an upload, by "
                    f"passing it off {way.value}"
                )


def checked_sums(rig: Rig) -> None:
    if not rig.protection.checks_sums:
        raise NotApplicable("the scheme does not claim to detect a false sum")
    old = rig.add_up(rig.hide(rig.draw()))
    new = rig.hide(rig.draw())
    forgeries = {
        "a sum without one upload": new[1:],
        "a sum with an upload repeated": [*new, new[0]],
        "an earlier round's sum": [old],
    }
    for what, vectors in forgeries.items():
        try:
            rig.reveal([rig.add_up(vectors)])
        except Exception:
            continue
        raise Fault(f"{what} was accepted")


def reachable(root: Any) -> Iterator[Any]:
    seen, stack = set(), [root]
    while stack:
        thing = stack.pop()
        if id(thing) not in seen and not isinstance(thing, type | ModuleType):
            seen.add(id(thing))
            yield thing
            is_function = isinstance(thing, FunctionType)
            stack += (thing.__closure__ or ()) if is_function else gc.get_referents(thing)


def no_secret_in_evaluator(rig: Rig) -> None:
    scheme, public = rig.scheme, rig.public
    secrets = [secret for secret in rig.secrets if secret]
    if any(secret in public for secret in secrets):
        raise Fault("the public bytes contain a secret key")
    for guess in (public, b""):
        try:
            impostor = scheme.key_holder(rig.workload, public, guess)
        except Exception:
            continue
        if _opens(rig, [impostor]):
            raise Fault("the public bytes are enough to decrypt")
    for thing in reachable([rig.evaluator, scheme]):
        kind = type(thing).__name__
        if (
            isinstance(thing, KeyHolder)
            or any(name in kind.lower() for name in _SECRET_TYPE_NAMES)
            or (isinstance(thing, bytes) and any(secret in thing for secret in secrets))
            or getattr(thing, "has_secret_key", bool)()
        ):
            raise Fault(f"the evaluator or the scheme object holds a secret key, in a {kind}")


def clean_replies(rig: Rig) -> None:
    if rig.workload.only_adds:
        raise NotApplicable("the scheme only adds")
    result, _ = rig.run(rig.draw(), rig.draw())
    if np.std(rig.reveal([result]) - rig.reveal([result])) < REPLY_NOISE / 2:
        raise Fault("weighted replies carry no fresh noise, so their low bits show the inputs")
    if rig.can(Capability.MULTIPLY):
        sums = rig.decrypt(rig.reply([result], summed=True))
        if sums.size != 1:
            raise Fault(f"a sum of {ROWS} rows decrypts to {sums.size} numbers")


CHECKS: dict[str, Callable[[Rig], None]] = {
    "randomised encryption": randomised_encryption,
    "fresh masks": fresh_masks,
    "hidden results": hidden_results,
    "collusion": collusion,
    "checked sums": checked_sums,
    "foreign keys": foreign_keys,
    "no secret in the evaluator": no_secret_in_evaluator,
    "clean replies": clean_replies,
}
