"""Checks for the plain ways in which a scheme can fail to hide anything."""

import gc
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ppmarl.schemes.base import REPLY_NOISE, Capability, KeyHolder
from ppmarl.schemes.conformance.rig import RESULT_BOUND, ROWS, Fault, Rig

_SECRET_TYPE_NAMES = ("secretkey", "privatekey", "decryptor", "keygenerator")


def randomised_encryption(rig: Rig) -> None:
    values = rig.draw()
    first, second = (rig.holders[0].encrypt(values) for _ in range(2))
    if any(values[:2].astype(dtype).tobytes() in first for dtype in ("<f4", "<f8")):
        raise Fault("no encryption: the upload holds the plain values")
    if first == second:
        raise Fault("no encryption, or none that is randomised: equal values give equal bytes")


def _opens(rig: Rig, decrypt: Callable[[bytes], Any]) -> bool:
    values = rig.draw()
    reply = rig.evaluator.reply([rig.hide(values)], RESULT_BOUND)
    try:
        return rig.error_in(decrypt(reply), values[None]) <= 1
    except Exception:
        return False


def foreign_keys(rig: Rig) -> None:
    if rig.workload.only_adds and _opens(rig, Rig(rig.scheme, rig.workload).decrypt):
        raise Fault("another key decrypts the reply")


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
    scheme, public = rig.scheme, rig.keys.public
    secrets = [secret for secret in rig.keys.secrets if secret]
    if any(secret in public for secret in secrets):
        raise Fault("the public bytes contain a secret key")
    for guess in (public, b""):
        try:
            impostor = scheme.key_holder(rig.workload, public, guess)
        except Exception:
            continue
        if _opens(rig, impostor.decrypt):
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
        return
    result, _ = rig.run(rig.draw(), rig.draw())
    if np.std(rig.reveal([result]) - rig.reveal([result])) < REPLY_NOISE / 2:
        raise Fault("weighted replies carry no fresh noise, so their low bits show the inputs")
    if rig.can(Capability.MULTIPLY):
        sums = rig.decrypt(rig.evaluator.reply_sums([result], RESULT_BOUND))
        if sums.size != 1:
            raise Fault(f"a sum of {ROWS} rows decrypts to {sums.size} numbers")


CHECKS: dict[str, Callable[[Rig], None]] = {
    "randomised encryption": randomised_encryption,
    "foreign keys": foreign_keys,
    "no secret in the evaluator": no_secret_in_evaluator,
    "clean replies": clean_replies,
}
