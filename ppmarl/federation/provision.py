"""Keys, signing requests, certificates and the roster."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID

from ppmarl.federation.faults import FederationError
from ppmarl.federation.keys import KEY, ask_passphrase, key_in, read_small
from ppmarl.federation.roster import (
    MOST_AGENTS,
    ROSTER,
    Roster,
    check_name,
    name_in,
    read_roster,
    subject_of,
)
from ppmarl.protocol.party import COORDINATOR, WORLD
from ppmarl.storage import write_atomically

AUTHORITY = "authority"
_MOST_DAYS = 3650
_CLOCK_SKEW = timedelta(hours=1)


def _key(folder: Path, locked: bool) -> ec.EllipticCurvePrivateKey:
    return key_in(folder, ask_passphrase(folder / KEY, new=True) if locked else None)


def request(folder: Path, name: str, *, locked: bool = False) -> Path:
    """Make `name`'s key in `folder`, and a signing request to send to the authority.

    A key that is already there is kept. A `locked` one is put under a passphrase.
    """
    check_name(name)
    builder = x509.CertificateSigningRequestBuilder().subject_name(subject_of(name))
    path, signed = folder / f"{name}.csr", builder.sign(_key(folder, locked), hashes.SHA256())
    write_atomically(path, signed.public_bytes(Encoding.PEM))
    return path


def _read_request(path: Path) -> tuple[str, ec.EllipticCurvePublicKey]:
    try:
        asked = x509.load_pem_x509_csr(read_small(path))
    except ValueError as error:
        raise FederationError(f"{path} is not a signing request") from error
    name, key = name_in(asked.subject), asked.public_key()
    check_name(name)
    if not asked.is_signature_valid:
        raise FederationError(f"{path} was not signed by the key that it holds")
    if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise FederationError(f"{path} must hold a P-256 key")
    return name, key


def _certificate(
    name: str, key: ec.EllipticCurvePublicKey, signer: ec.EllipticCurvePrivateKey, days: int
) -> str:
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        subject_of(AUTHORITY), subject_of(name), key, x509.random_serial_number(),
        now - _CLOCK_SKEW, now + timedelta(days),
    )  # fmt: skip
    builder = builder.add_extension(x509.BasicConstraints(name == AUTHORITY, None), critical=True)
    if name != AUTHORITY:
        # An agent's certificate cannot serve, and a server is known by its role, not by its host.
        serves = name in (COORDINATOR, WORLD)
        use = ExtendedKeyUsageOID.SERVER_AUTH if serves else ExtendedKeyUsageOID.CLIENT_AUTH
        builder = builder.add_extension(x509.ExtendedKeyUsage([use]), critical=False)
        names = x509.SubjectAlternativeName([x509.DNSName(name.replace("_", "-"))])
        builder = builder.add_extension(names, critical=False)
    return builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM).decode()


def _check_days(days: int) -> None:
    if not 1 <= days <= _MOST_DAYS:
        raise FederationError(f"a certificate lasts from 1 to {_MOST_DAYS} days, not {days}")


def sign(
    folder: Path, requests: Sequence[Path], days: int = 365, *, locked: bool = False
) -> Roster:
    """As the authority in `folder`, add the requests to its roster, or renew them there."""
    _check_days(days)
    asked, path = list(map(_read_request, requests)), folder / ROSTER
    if path.exists():
        roster = read_roster(path)
        read_small(folder / AUTHORITY / KEY)  # Its key must not be made anew.
        signer = _key(folder / AUTHORITY, locked)
    else:
        signer = _key(folder / AUTHORITY, locked)
        roster = Roster(_certificate(AUTHORITY, signer.public_key(), signer, 2 * _MOST_DAYS), {})
    for name, key in asked:
        for other in roster.parties:
            if (other == name) != (roster.public_key(other) == key):
                clash = "another key" if other == name else f"this key already, as {other}"
                raise FederationError(
                    f"{name} is on the roster with {clash}; to replace that entry, delete it first"
                )
        roster.parties[name] = _certificate(name, key, signer, days)
    write_atomically(path, msgspec.json.format(msgspec.json.encode(roster)) + b"\n")
    return roster


def provision(folder: Path, agents: int, days: int = 365, *, locked: bool = False) -> Roster:
    """Every party's identity at once. Whoever runs this has seen all the private keys."""
    _check_days(days)
    if not 1 <= agents <= MOST_AGENTS:
        raise FederationError(f"a federation has from 1 to {MOST_AGENTS} agents, not {agents}")
    if any(folder.glob("*")):
        raise FederationError(f"{folder} is not empty; choose another folder")
    names = [COORDINATOR, WORLD, *(f"agent_{index}" for index in range(agents))]
    requests = [request(folder / name, name, locked=locked) for name in names]
    roster = sign(folder, requests, days, locked=locked)
    for name in names:
        write_atomically(folder / name / ROSTER, (folder / ROSTER).read_bytes())
    return roster
