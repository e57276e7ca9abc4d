"""A party's private key on disk, in the clear or under a passphrase."""

import getpass
import os
import sys
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ppmarl.federation.faults import FederationError
from ppmarl.storage import write_atomically

KEY = "key.pem"
PASSPHRASE_FILE = "PPMARL_PASSPHRASE_FILE"
_LARGEST_FILE = 1 << 22
_LOCKED = b"-----BEGIN OPENSSH PRIVATE KEY-----"
"""OpenSSH's format stretches a passphrase with bcrypt. The library's PKCS #8 hardly does."""


def read_small(path: Path) -> bytes:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise FederationError(f"{path} is over 4 MB, which no key, request or roster is")
        return path.read_bytes()
    except OSError as error:
        raise FederationError(f"cannot read {path}: {error.strerror}") from error


def ask_passphrase(key: Path, *, new: bool = False) -> bytes:
    """From the file that the environment names, or else from the terminal."""
    if file := os.environ.get(PASSPHRASE_FILE):
        passphrase = read_small(Path(file)).rstrip(b"\r\n")
    elif sys.stdin and sys.stdin.isatty():
        passphrase = getpass.getpass(f"Passphrase for {key}: ").encode()
        if new and getpass.getpass("The same again: ").encode() != passphrase:
            raise FederationError("the two passphrases differ")
    else:
        raise FederationError(
            f"{key} needs a passphrase, and there is no terminal to ask on; "
            f"put it in a file, and set {PASSPHRASE_FILE} to that file's path"
        )
    if not passphrase:
        raise FederationError(f"the passphrase for {key} is empty")
    return passphrase


def key_text(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """It asks for the passphrase if the key has one."""
    data, key = read_small(path), object()
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise FederationError(f"others can read or write {path}; run chmod 600 on it")
    locked = data.startswith(_LOCKED)
    try:
        if locked:
            key = serialization.load_ssh_private_key(data, ask_passphrase(path))
        else:
            key = serialization.load_pem_private_key(data, None)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        if locked:
            raise FederationError(f"wrong passphrase for {path}, or it is damaged") from error
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise FederationError(f"{path} is not a private key that ppmarl made")
    return key


def key_in(folder: Path, passphrase: bytes | None = None) -> ec.EllipticCurvePrivateKey:
    """The folder's key, made if it has none. Given `passphrase`, it is stored under that."""
    existed = (path := folder / KEY).exists()
    key = read_key(path) if existed else ec.generate_private_key(ec.SECP256R1())
    if passphrase or not existed:
        text = key_text(key)
        if passphrase:
            encryption = serialization.BestAvailableEncryption(passphrase)
            text = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, encryption)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, text, private=True)
    return key
