"""Who is in a federation, and which of them this process is."""

import hashlib
import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from msgspec import Struct

from ppmarl.federation.faults import FederationError
from ppmarl.protocol.party import COORDINATOR, WORLD

FORMAT = 1
ROSTER, KEY = "roster.json", "key.pem"
MOST_AGENTS = 1024
_LARGEST_FILE = 1 << 22
_NAME = re.compile(rf"{COORDINATOR}|{WORLD}|agent_(0|[1-9][0-9]{{0,3}})")


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise FederationError(
            f"no party can be called {name!r}; use coordinator, world, agent_0, agent_1 and so on"
        )


def name_in(subject: x509.Name) -> str:
    return "".join(str(x.value) for x in subject.get_attributes_for_oid(x509.OID_COMMON_NAME))


def read_small(path: Path) -> bytes:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise FederationError(f"{path} is over 4 MB, which no key, request or roster is")
        return path.read_bytes()
    except OSError as error:
        raise FederationError(f"cannot read {path}: {error.strerror}") from error


class Roster(Struct, frozen=True):
    """Public: the authority's certificate and each party's, as PEM."""

    authority: str
    parties: dict[str, str]
    format: int = FORMAT

    def certificate(self, name: str) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.parties[name].encode())

    @property
    def agents(self) -> int:
        return len(self.parties.keys() - {COORDINATOR, WORLD})

    @property
    def fingerprint(self) -> str:
        """For owners to compare, by some channel other than the one that brought the roster."""
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()


def read_roster(path: Path) -> Roster:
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


def read_key(path: Path) -> EllipticCurvePrivateKey:
    data = read_small(path)
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise FederationError(f"others can read or write {path}; run chmod 600 on it")
    try:
        key = load_pem_private_key(data, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise FederationError(f"{path} is not a private key that ppmarl made") from error
    if not isinstance(key, EllipticCurvePrivateKey):
        raise FederationError(f"{path} is not a private key that ppmarl made")
    return key


@dataclass(frozen=True)
class Identity:
    name: str
    key: EllipticCurvePrivateKey
    roster: Roster


def read_identity(folder: Path, role: str) -> Identity:
    """TLS says little when it refuses a peer, so each party finds its own faults first."""
    key, roster = read_key(folder / KEY), read_roster(folder / ROSTER)
    names = [x for x in roster.parties if roster.certificate(x).public_key() == key.public_key()]
    if not names:
        raise FederationError(f"{folder / KEY} has no certificate: its owner is off the roster")
    if (name := names[0]).partition("_")[0] != role:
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
