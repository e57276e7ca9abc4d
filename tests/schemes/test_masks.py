"""Masks and checked sums, under `ckks` and `secagg`."""

import json
from dataclasses import replace

import numpy as np
import pytest
from conftest import ROOT
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack
from scipy import stats

from ppmarl.errors import SchemeError
from ppmarl.schemes import Exchange, Member, Term, Workload, load_scheme
from ppmarl.schemes.ckks import CKKS
from ppmarl.schemes.conformance.rig import Rig
from ppmarl.schemes.guarded import GuardedKey
from ppmarl.schemes.masking import Mac, Ring, Stream, derive

SUMS = Workload(8.0, (Term(24.0),), 2048)
BOTH = pytest.mark.parametrize("name", ["ckks", "secagg"])
PRIMES = st.sampled_from([[2**31 - 1], [40961], [2**61 - 1, 2**40 - 87]])


@given(PRIMES, st.integers(1, 5000), st.integers(0, 2**32))
def test_residues_and_tags_agree_with_whole_numbers(primes, length, seed):
    rng, ring, column = np.random.default_rng(seed), Ring(primes), np.array(primes, object)[:, None]
    a, b = (np.array([rng.integers(p, size=length, dtype=np.uint64) for p in primes]) for _ in "ab")
    assert (ring.add(a, b) == (a.astype(object) + b.astype(object)) % column).all()
    assert (ring.subtract(a, b) == (a.astype(object) - b.astype(object)) % column).all()
    assert (ring.unpack(ring.pack(a), length) == a).all()
    mac, nonce = Mac(Member(3, (3, 7), rng.bytes(32), {}), ring), rng.bytes(12)
    tags = [mac.tags(x, nonce, [sender]) for x, sender in ((a, 3), (b, 7))]
    added = ring.add(*(ring.unpack(x, 4 * -(-length // 2048)) for x in tags))
    mac.verify(ring.add(a, b), ring.pack(added), nonce, [3, 7])


def test_a_stream_is_aes_ctr_with_rejection():
    secret, nonce, modulus = bytes(32), bytes(range(12)), 40961  # Rejects three draws in eight.
    cipher = Cipher(algorithms.AES(derive(secret, "mask")), modes.CTR(nonce + bytes(4)))
    words = np.frombuffer(cipher.encryptor().update(bytes(80_000)), "<u8") >> np.uint64(48)
    [drawn] = Stream(secret, "mask").residues(nonce, [modulus], 5000)
    assert (drawn == words[words < modulus][:5000]).all()


def test_the_specifications_vectors():
    text = (ROOT / "protocols/secure-sum.md").read_text()
    vectors = json.loads(text.split("```json")[1].split("```")[0])
    scheme, members = load_scheme("secagg"), (0, 1, 2)
    exchange, evaluator, loaded = Exchange(1, "1.0", members), scheme.evaluator(SUMS, b""), []
    assert exchange.nonce.hex() == vectors["nonce"]
    for me, values, upload in zip(members, vectors["values"], vectors["uploads"], strict=True):
        pairs = {other: bytes([me + other] * 32) for other in members if other != me}
        secret = msgpack.encode(Member(me, members, bytes(32), pairs))
        holder = scheme.key_holder(SUMS, b"", secret)
        holder.exchange = replace(exchange, sender=me)
        assert holder.encrypt(np.array(values)).hex() == upload
        loaded.append(evaluator.load(bytes.fromhex(upload), 2))
    reply = evaluator.reply([evaluator.add(evaluator.add(*loaded[:2]), loaded[2])], 24)
    holder.exchange = exchange
    assert reply.hex() == vectors["reply"]
    assert holder.decrypt(reply).tolist() == [np.sum(vectors["values"], axis=0).tolist()]


def explained(view, target):
    view = np.column_stack([np.ones(len(target)), *view])
    return 1 - np.var(target - view @ np.linalg.lstsq(view, target)[0]) / np.var(target)


def read_with(rig, upload, pair_secrets):
    """Member 0's upload through the team's key, less the masks of these pairs."""
    holder = rig.holders[2]
    holder.exchange = replace(rig.exchange, sender=0)
    residues = holder.residues(upload)
    for secret in pair_secrets:
        mask = Stream(secret, "mask").residues(rig.exchange.nonce, holder.ring.primes, 2048)
        residues = holder.ring.subtract(residues, mask)
    return residues, holder.decode(residues)


@BOTH
def test_the_coordinator_with_a_members_secrets_learns_no_more_than_that_member(name):
    rig = Rig(load_scheme(name), SUMS)
    values = [rig.draw(2048) for _ in rig.members]
    upload, victims = rig.encrypt(0, values[0]), rig.holders[0].member.pair_secrets
    residues, read = read_with(rig, upload, [rig.holders[2].member.pair_secrets[0]])
    alone = [values[2], sum(values)]
    assert explained([*alone, read], values[0]) < explained(alone, values[0]) + 0.01 < 0.6
    assert stats.kstest(residues[0] / rig.holders[2].ring.primes[0], "uniform").pvalue > 1e-7
    np.testing.assert_allclose(read_with(rig, upload, victims.values())[1], values[0], atol=1e-4)


def test_without_masks_any_members_key_opens_an_upload():
    rig = Rig(CKKS(masks=False), SUMS)
    values = rig.draw(2048)
    np.testing.assert_allclose(rig.reveal(rig.hide(values)[:1])[0], values, atol=1e-4)


def forge(rig, kind, hidden, earlier):
    """With the tags changed as the rows are, wherever the forger could do that."""
    total, holder = rig.add_up(hidden), rig.holders[0]
    seat = rig.rng.integers(len(hidden))
    if kind == "replayed":
        return earlier if seat else rig.reply([rig.add_up([*hidden[1:], rig.stale])])
    if kind in ("dropped", "repeated", "scaled"):
        chosen = {"dropped": [], "repeated": [hidden[seat]] * 2, "scaled": [hidden[seat], total]}
        return rig.reply([rig.add_up([*hidden[:seat], *hidden[seat + 1 :], *chosen[kind]])])
    rows, data, tags, *rest = msgpack.decode(rig.reply([total]))
    ring = holder.ring
    residues, marks = (ring.unpack(x, len(x) // 4) for x in (data, tags))
    if kind == "negated":
        residues, marks = (ring.subtract(0 * x, x) for x in (residues, marks))
    elif kind == "shifted":
        shift = np.zeros(max(rows, holder.part_rows))
        shift[rig.rng.integers(rows)] = 10 ** rig.rng.uniform(-3, 0)
        residues[:, : len(shift)] = ring.add(residues[:, : len(shift)], holder.encode(shift))
    else:
        residues[0, rig.rng.integers(residues.shape[1])] ^= np.uint64(1)
    return msgpack.encode([rows, ring.pack(residues), ring.pack(marks), *rest])


@BOTH
def test_none_of_a_thousand_tampered_replies_is_read(name):
    rig, refused = Rig(load_scheme(name), SUMS), 0
    hidden = rig.hide(rig.draw(), rig.draw())
    for _ in range(143):
        rig.stale, earlier = hidden[0], rig.reply([rig.add_up(hidden)])
        hidden = rig.hide(rig.draw(), rig.draw())
        for kind in ("dropped", "repeated", "replayed", "shifted", "scaled", "negated", "one bit"):
            forgery = forge(rig, kind, hidden, earlier)
            with pytest.raises(SchemeError, match="tags are wrong"):
                rig.decrypt(forgery)
            refused += 1
    assert refused >= 1000


@BOTH
def test_no_honest_reply_is_refused(name):
    """usecases/byzantine/tampering.py does this 10,000 times, through the real parties."""
    rig = Rig(load_scheme(name), SUMS)
    for rows in rig.rng.integers(1, 4200, 100):
        values = [8 * np.sign(rig.draw(rows)) for _ in rig.members]
        [read] = rig.reveal([rig.add_up(rig.hide(*values))])
        np.testing.assert_allclose(read, sum(values), atol=1e-3)


def test_masks_work_over_several_primes():
    rig = Rig(CKKS(ring=8192, primes=[50, 50, 50]), SUMS)
    rig.expect(*rig.run(rig.draw(9000), rig.draw(9000)), "a sum")


@pytest.mark.parametrize(("name", "most"), [("ckks", 8_400), ("secagg", 8_300)])
def test_the_checks_take_no_rows_from_a_full_ciphertext(name, most):
    rig = Rig(load_scheme(name), SUMS)
    assert len(rig.encrypt(0, rig.draw(2048))) < most


def test_a_label_is_never_used_twice():
    rig = Rig(load_scheme("secagg"), SUMS)
    key = GuardedKey(rig.scheme, SUMS, rig.public, rig.secrets[0])
    key.encrypt(np.ones(4), Exchange(2, "1.0", rig.members, 0))
    for round_id, label in ((2, "1.0"), (1, "2.0")):
        with pytest.raises(SchemeError, match="used before"):
            key.encrypt(np.ones(4), Exchange(round_id, label, rig.members, 0))
