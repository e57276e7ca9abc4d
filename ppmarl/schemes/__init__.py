"""Encryption schemes: the interface, the built-in table and the conformance kit."""

from ppmarl.errors import SchemeError
from ppmarl.schemes.base import (
    Capability,
    Evaluator,
    Inspector,
    KeyHolder,
    Keys,
    Scheme,
    Term,
    Workload,
)
from ppmarl.schemes.conformance import ConformanceError, check_scheme
from ppmarl.schemes.fixed_point import FixedPoint
from ppmarl.schemes.membership import Exchange, Key, KeyAgreement, MemberSecrets, Protection
from ppmarl.schemes.registry import load_scheme, scheme_names

Member = MemberSecrets
"""What a scheme's `agree` is given, under the name that plug-ins import."""

__all__ = [
    "Capability",
    "ConformanceError",
    "Evaluator",
    "Exchange",
    "FixedPoint",
    "Inspector",
    "Key",
    "KeyAgreement",
    "KeyHolder",
    "Keys",
    "Member",
    "MemberSecrets",
    "Protection",
    "Scheme",
    "SchemeError",
    "Term",
    "Workload",
    "check_scheme",
    "load_scheme",
    "scheme_names",
]
