"""Who is in a federation, and which of them this process is."""

import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ec import (
    EllipticCurvePrivateKey,
    EllipticCurvePublicKey,
)
from msgspec import Struct

from ppmarl.federation.faults import FederationError
from ppmarl.federation.keys import KEY, read_key, read_small
from ppmarl.protocol.party import COORDINATOR, WORLD

FORMAT = 1
ROSTER = "roster.json"
MOST_AGENTS = 1024
_WARNING_DAYS = 30
_NAME = re.compile(rf"{COORDINATOR}|{WORLD}|agent_(0|[1-9][0-9]{{0,3}})")


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise FederationError(
            f"no party can be called {name!r}; use coordinator, world, agent_0, agent_1 and so on"
        )


def subject_of(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.OID_COMMON_NAME, name)])


def name_in(subject: x509.Name) -> str:
    return "".join(str(x.value) for x in subject.get_attributes_for_oid(x509.OID_COMMON_NAME))


class Roster(Struct, frozen=True):
    """Public: the authority's certificate and each party's, as PEM."""

    authority: str
    parties: dict[str, str]
    format: int = FORMAT

    def certificate(self, name: str) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.parties[name].encode())

    def public_key(self, name: str) -> EllipticCurvePublicKey:
        return cast(EllipticCurvePublicKey, self.certificate(name).public_key())

    @property
    def agents(self) -> int:
        return len(self.parties.keys() - {COORDINATOR, WORLD})

    @property
    def fingerprint(self) -> str:
        """For owners to compare, by some channel other than the one that brought the roster."""
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()

    def expiry(self, name: str) -> datetime:
        return self.certificate(name).not_valid_after_utc

    def expiry_warnings(self) -> list[str]:
        """One expired certificate can stop everyone, so each party is told of all."""
        now = datetime.now(UTC)
        return [
            f"{name}'s certificate {'expires' if end > now else 'expired'} on {end:%Y-%m-%d}; "
            "have its request signed again, and hand out the new roster"
            for name in self.parties
            if (end := self.expiry(name)) < now + timedelta(_WARNING_DAYS)
        ]


def read_roster(path: Path) -> Roster:
    """From its file, or the folder that holds it."""
    path = path / ROSTER if path.is_dir() else path
    try:
        roster = msgspec.json.decode(read_small(path).decode("utf-8-sig"), type=Roster)
        if roster.format != FORMAT:
            raise FederationError(f"{path} has format {roster.format}; this ppmarl reads {FORMAT}")
        authority = x509.load_pem_x509_certificate(roster.authority.encode())
        certificates = {name: roster.certificate(name) for name in roster.parties}
    except (msgspec.DecodeError, ValueError) as error:
        raise FederationError(f"{path} is not a roster: {error}") from error
    for name, certificate in certificates.items():
        check_name(name)
        if (holder := name_in(certificate.subject)) != name:
            raise FederationError(f"{path} gives {name} the certificate of {holder!r}")
        try:
            certificate.verify_directly_issued_by(authority)
        except (ValueError, TypeError, InvalidSignature) as error:
            raise FederationError(
                f"{name}'s certificate in {path} is foreign: the roster's authority did not sign it"
            ) from error
    return roster


@dataclass(frozen=True)
class Identity:
    name: str
    key: EllipticCurvePrivateKey
    roster: Roster


def read_identity(folder: Path, role: str | None = None) -> Identity:
    """TLS says little when it refuses a peer, so each party finds its own faults first."""
    roster, key = read_roster(folder / ROSTER), read_key(folder / KEY)
    names = [x for x in roster.parties if roster.public_key(x) == key.public_key()]
    if not names:
        raise FederationError(f"{folder / KEY} has no certificate: its owner is off the roster")
    name = names[0]
    if role and name.partition("_")[0] != role:
        raise FederationError(f"{folder} is the identity of {name}, who cannot be the {role}")
    certificate, now = roster.certificate(name), datetime.now(UTC)
    if now > (end := certificate.not_valid_after_utc):
        raise FederationError(
            f"{name}'s certificate expired on {end:%Y-%m-%d}; have it signed anew"
        )
    if now < (start := certificate.not_valid_before_utc):
        raise FederationError(f"{name}'s certificate is not valid until {start}; check the clock")
    for needed in (COORDINATOR, *(f"agent_{index}" for index in range(max(roster.agents, 1)))):
        if needed not in roster.parties:
            raise FederationError(f"the roster lacks {needed}; have its request signed")
    return Identity(name, key, roster)
