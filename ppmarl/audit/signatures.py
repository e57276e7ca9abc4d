"""An auditor's signature on an audit: ECDSA, by a roster's identity, over its files' digests."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Struct

from ppmarl.audit.formats import REPORTS
from ppmarl.audit.records import REQUEST_FILE, digest
from ppmarl.errors import PpmarlError
from ppmarl.federation.roster import ROSTER, Identity, Roster, read_roster
from ppmarl.storage import write_atomically

FORMAT = 1
_SIGNATURE = "signature.json"
_ECDSA = ec.ECDSA(hashes.SHA256())


class Statement(Struct, frozen=True):
    signer: str
    roster: str
    """Its fingerprint."""
    date: datetime
    """By the signer's own clock."""
    files: dict[str, str]
    """SHA-256 digests. `audit.json` holds those of the records."""

    @property
    def signed_bytes(self) -> bytes:
        """The prefix sets it apart from all else that the same key signs."""
        return b"ppmarl audit\n" + msgspec.json.encode(self, order="sorted")


class _Signed(Struct, frozen=True):
    format: int
    statement: Statement
    signature: bytes


def _digests(folder: Path) -> dict[str, str]:
    return {x: digest(folder / x) for x in (REQUEST_FILE, *REPORTS) if (folder / x).exists()}


def _signers(folder: Path) -> list[Path]:
    return sorted(folder.glob("signatures/*"))


def write_signature(folder: Path, identity: Identity) -> Path:
    """Each signer gets a folder, which also holds the roster that vouches for its key."""
    now, home = datetime.now(UTC).replace(microsecond=0), folder / "signatures" / identity.name
    statement = Statement(identity.name, identity.roster.fingerprint, now, _digests(folder))
    signed = _Signed(FORMAT, statement, identity.key.sign(statement.signed_bytes, _ECDSA))
    home.mkdir(parents=True, exist_ok=True)
    for name, content in ((ROSTER, identity.roster), (_SIGNATURE, signed)):
        write_atomically(home / name, msgspec.json.format(msgspec.json.encode(content)))
    return home / _SIGNATURE


def _read(home: Path) -> _Signed:
    signed = msgspec.json.decode((home / _SIGNATURE).read_bytes(), type=_Signed)
    if signed.format != FORMAT:
        raise ValueError(f"it has format {signed.format}, and this ppmarl reads {FORMAT}")
    return signed


def statements(folder: Path) -> list[Statement]:
    """What each signer claims. Only `signature_faults` says whether it holds."""
    return [_read(home).statement for home in _signers(folder)]


def signature_faults(folder: Path, roster: Path | None) -> list[str]:
    """Without the reader's own `roster`, each signature is checked against the one beside it."""
    trusted = read_roster(roster / ROSTER if roster.is_dir() else roster) if roster else None
    faults = ["nobody has signed this audit"] * bool(trusted and not _signers(folder))
    for home in _signers(folder):
        try:
            faults += _faults(folder, _read(home), read_roster(home / ROSTER), trusted)
        except (OSError, ValueError, msgspec.DecodeError, PpmarlError) as error:
            faults.append(f"the signature in {home} is damaged: {error}")
    return faults


def _faults(folder: Path, signed: _Signed, own: Roster, trusted: Roster | None) -> Iterator[str]:
    statement, signer = signed.statement, signed.statement.signer
    if own.fingerprint != statement.roster:
        yield f"the roster beside {signer!r}'s signature is not the one that it signed under"
    # Only the key must match, so that a renewed or longer roster still serves.
    if signer not in (roster := trusted or own).parties:
        yield f"{signer!r} signed this audit, and is not on the roster"
        return
    key = cast(ec.EllipticCurvePublicKey, roster.certificate(signer).public_key())
    try:
        key.verify(signed.signature, statement.signed_bytes, _ECDSA)
    except InvalidSignature:
        yield f"the signature in {signer}'s name was not made with its key on the roster"
        return
    found = _digests(folder)
    for name in sorted(found.keys() | statement.files.keys()):
        if found.get(name) != statement.files.get(name):
            yield f"{name} has changed since {signer} signed it"
