"""An auditor's signature on an audit: ECDSA, by a roster's identity, over its files' digests."""

import hashlib
import html
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Struct

from ppmarl.audit.formats import REPORTS
from ppmarl.audit.records import REQUEST_FILE
from ppmarl.errors import PpmarlError
from ppmarl.federation.roster import ROSTER, Identity, Roster, read_roster
from ppmarl.storage import write_atomically

FORMAT = 1
_SIGNATURE, _PAGE = "signature.json", "audit.html"
_DAMAGE = (OSError, ValueError, msgspec.DecodeError, PpmarlError)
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

    @property
    def byline(self) -> bytes:
        """For the page."""
        words = (
            f"Signed by {self.signer} at {self.date.isoformat()}, under the roster {self.roster}."
        )
        return f"<p>{html.escape(words)}</p>".encode()


class _Signed(Struct, frozen=True):
    format: int
    statement: Statement
    signature: bytes


def without_bylines(folder: Path, name: str) -> bytes:
    """A file as it is signed and checked. A byline stays in unless its signature is there."""
    content = (folder / name).read_bytes()
    for statement in statements(folder) if name == _PAGE else ():
        content = content.replace(statement.byline, b"", 1)
    return content


def _digests(folder: Path) -> dict[str, str]:
    names = (x for x in (REQUEST_FILE, *REPORTS) if (folder / x).exists())
    return {x: hashlib.sha256(without_bylines(folder, x)).hexdigest() for x in names}


def _signers(folder: Path) -> list[Path]:
    return sorted(folder.glob("signatures/*/"))


def write_signature(folder: Path, identity: Identity) -> Path:
    """Each signer gets a folder, which also holds the roster that vouches for its key."""
    now, home = datetime.now(UTC).replace(microsecond=0), folder / "signatures" / identity.name
    statement = Statement(identity.name, identity.roster.fingerprint, now, _digests(folder))
    signed = _Signed(FORMAT, statement, identity.key.sign(statement.signed_bytes, _ECDSA))
    write_atomically(folder / _PAGE, page := without_bylines(folder, _PAGE))
    home.mkdir(parents=True, exist_ok=True)
    for name, content in ((ROSTER, identity.roster), (_SIGNATURE, signed)):
        write_atomically(home / name, msgspec.json.format(msgspec.json.encode(content)))
    bylines = b"".join(x.byline for x in statements(folder))
    write_atomically(folder / _PAGE, page.replace(b"</h1>", b"</h1>" + bylines, 1))
    return home / _SIGNATURE


def _read(home: Path) -> _Signed:
    signed = msgspec.json.decode((home / _SIGNATURE).read_bytes(), type=_Signed)
    if signed.format != FORMAT:
        raise ValueError(f"it has format {signed.format}, and this ppmarl reads {FORMAT}")
    return signed


def statements(folder: Path) -> Iterator[Statement]:
    """What each signer claims. Only `signature_faults` says whether it holds, or is damaged."""
    for home in _signers(folder):
        with suppress(*_DAMAGE):
            yield _read(home).statement


def signature_faults(folder: Path, roster: Path | None) -> list[str]:
    """Without the reader's own `roster`, each signature is checked against the one beside it."""
    trusted = read_roster(roster) if roster else None
    faults = ["nobody has signed this audit"] * bool(trusted and not _signers(folder))
    for home in _signers(folder):
        try:
            faults += _faults(folder, _read(home), read_roster(home / ROSTER), trusted)
        except _DAMAGE as error:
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
    try:
        roster.public_key(signer).verify(signed.signature, statement.signed_bytes, _ECDSA)
    except InvalidSignature:
        yield f"the signature in {signer}'s name was not made with its key on the roster"
        return
    found = _digests(folder)
    for name in sorted(found.keys() | statement.files.keys()):
        if found.get(name) != statement.files.get(name):
            yield f"{name} has {'changed' if name in found else 'gone'} since {signer} signed it"
