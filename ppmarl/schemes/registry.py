"""Schemes by name. Each is imported on first use, so that a broken one harms no other."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from ppmarl.errors import SchemeError
from ppmarl.plugins import with_plug_ins
from ppmarl.schemes.base import Capability, Scheme

ENTRY_POINT_GROUP = "ppmarl.schemes"
_BUILT_IN = {
    "ckks": "ppmarl.schemes.ckks:CKKS",
    "none": "ppmarl.schemes.plain:Plain",
    "paillier": "ppmarl.schemes.paillier:Paillier",
    "secagg": "ppmarl.schemes.secagg:SecAgg",
}


def _table() -> dict[str, str]:
    return with_plug_ins(_BUILT_IN, ENTRY_POINT_GROUP)


def is_built_in(scheme: Scheme) -> bool:
    return f"{type(scheme).__module__}:{type(scheme).__name__}" in _BUILT_IN.values()


def scheme_names() -> list[str]:
    """The built-in schemes, and those of installed plug-ins."""
    return list(_table())


def load_scheme(name: str, arguments: Mapping[str, Any] | None = None) -> Scheme:
    """A built-in or installed scheme, by name, made with these arguments."""
    target = _BUILT_IN.get(name) or _table().get(name)
    if target is None:
        raise SchemeError(f"unknown scheme {name!r}; choose from {', '.join(scheme_names())}")
    try:
        scheme = pkgutil.resolve_name(target)(**(arguments or {}))
    except SchemeError:
        raise
    except (Exception, SystemExit) as error:
        remedy = "use --scheme ckks"
        if isinstance(error, ImportError) and name == "paillier":
            remedy = f"on Python 3.11, run `pip install '.[paillier]'` in a clone, or {remedy}"
        raise SchemeError(
            f"scheme {name!r} failed to load ({type(error).__name__}: {error}); {remedy}"
        ) from error
    return declared(scheme)


def declared(scheme: Any) -> Scheme:
    """Refuse an object that is no scheme, or that leaves out what a scheme must declare."""
    what = type(scheme).__name__
    if not isinstance(scheme, Scheme):
        raise SchemeError(f"{what} is not an instance of ppmarl.schemes.Scheme; use --scheme ckks")
    kinds: dict[str, Any] = {
        "name": str,
        "capabilities": set | frozenset,
        "precision": float | int,
        "security_bits": int,
        "quorum": int,
    }
    for attribute, kind in kinds.items():
        if not isinstance(getattr(scheme, attribute, None), kind):
            raise SchemeError(f"scheme {what} does not declare its {attribute}; use --scheme ckks")
    if Capability.ADD not in scheme.capabilities:
        raise SchemeError(f"scheme {what} must at least declare Capability.ADD")
    return scheme
