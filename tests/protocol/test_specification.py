"""The test vectors of protocols/secure-sum.md, from its text alone: nothing here imports ppmarl."""

import hashlib
import hmac
import json
import re
from pathlib import Path

import msgpack
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

PAGE = (Path(__file__).parents[2] / "protocols/secure-sum.md").read_text()
VECTORS = json.loads(re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1])
PRIME, TEAM_SECRET, MEMBERS, BLOCK, TAGS = 2**31 - 1, bytes(32), range(3), 2048, 4
NONCE = hashlib.sha256(msgpack.packb([1, "1.0"])).digest()[:12]


def derive(secret, purpose):
    """RFC 5869, for one block and no salt."""
    key = hmac.digest(bytes(32), secret, "sha256")
    return hmac.digest(key, f"ppmarl {purpose}".encode() + b"\x01", "sha256")


def draw(secret, purpose, nonce, below, count):
    cipher = Cipher(algorithms.AES(derive(secret, purpose)), modes.CTR(nonce + bytes(4)))
    stream, numbers = cipher.encryptor(), []
    while len(numbers) < count:
        word = int.from_bytes(stream.update(bytes(8)), "little")
        if (number := word >> (64 - (below - 1).bit_length())) < below:
            numbers.append(number)
    return numbers


def upload(member, values):
    rows = len(values)
    columns = [[round(value * 2**23) for value in values]]
    if member == 0:
        columns.append(draw(TEAM_SECRET, "pad", NONCE, PRIME, rows))
    for other in set(MEMBERS) - {member}:
        mask = draw(bytes([member + other] * 32), "mask", NONCE, PRIME, rows)
        columns.append([x if member < other else -x for x in mask])
    residues = [sum(row) % PRIME for row in zip(*columns, strict=True)]
    keys = draw(TEAM_SECRET, "mac key", bytes(12), 2**21, TAGS * BLOCK)
    offsets = draw(TEAM_SECRET, "mac offsets", NONCE, PRIME, TAGS * len(MEMBERS))
    tags = [
        (sum(map(int.__mul__, keys[tag * BLOCK :], residues)) + offsets[TAGS * member + tag])
        % PRIME
        for tag in range(TAGS)
    ]
    return residues, tags


def packed(residues, tags):
    words = (b"".join(x.to_bytes(4, "little") for x in part) for part in (residues, tags))
    return msgpack.packb([len(residues), *words]).hex()


def test_the_text_gives_the_vectors():
    uploads = list(map(upload, MEMBERS, VECTORS["values"]))
    totals = (
        [sum(column) % PRIME for column in zip(*part, strict=True)]
        for part in zip(*uploads, strict=True)
    )
    assert NONCE.hex() == VECTORS["nonce"]
    assert [packed(*x) for x in uploads] == VECTORS["uploads"]
    assert packed(*totals) == VECTORS["reply"]
