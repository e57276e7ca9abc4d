"""Who receives what, and what a party does with a message that it must not use."""

import zlib

import numpy as np
import pytest
from conftest import make_driver
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack
from msgspec.structs import replace
from scipy import stats
from tenseal import sealapi as seal

from ppmarl.errors import PeerError
from ppmarl.privacy.ledger import Ledger
from ppmarl.protocol import messages
from ppmarl.protocol.wire import Frame, read_frame, write_frame
from ppmarl.schemes import KeyHolder
from ppmarl.schemes.ckks.context import Packet
from ppmarl.schemes.conformance.secrecy import reachable


def frames(driver, kind=None, recipient=None):
    return [
        read_frame(x.sender, x.data)
        for x in driver.seen
        if kind in (None, x.kind) and recipient in (None, x.recipient)
    ]


def test_by_default_the_coordinator_gets_only_ciphertexts_and_counts_and_holds_no_key():
    driver = make_driver("toy_envs:Toy")
    for round_id in range(1, 11):
        driver.exchange(round_id)
    received = [frame.message for frame in frames(driver, recipient="coordinator")]
    assert {type(x).__name__ for x in received} == {"EvaluationKey", "Addend", "Confirm", "Checked"}
    link = driver.agents[0].link
    ring, member = link.keyring.key.holder.ring, link.keyring.channel.member
    for message in (x for x in received if isinstance(x, messages.Addend)):
        [residues] = ring.unpack(msgpack.decode(message.ciphertext)[1], 2048)
        assert stats.kstest(residues / ring.primes[0], "uniform").pvalue > 1e-8

    secrets = [member.team_secret, *member.pair_secrets.values(), link.sampling_secret]
    for private in (link.keyring.material.secret[1000:1200], *secrets):
        assert not any(private in x.data for x in driver.seen)  # Nor is it bare between members.

    def keys_held_by(party):
        kinds = KeyHolder | seal.SecretKey | seal.Decryptor | seal.KeyGenerator
        return [x for x in reachable(party) if isinstance(x, kinds)]

    assert keys_held_by(driver.agents[0])
    assert not keys_held_by(driver.coordinator)


def test_acting_needs_no_communication_except_under_fedq():
    assert not make_driver().meter.traffic["execution"]
    assert make_driver(algo="fedq", env_args={"discrete": True}).meter.traffic["execution"][
        "Values"
    ]


def test_ddpg_sends_nothing_and_the_meter_equals_a_count_of_the_bytes():
    alone, together = make_driver(algo="ddpg"), make_driver()
    for driver in (alone, together):
        driver.seen.clear()
        driver.exchange(1)
    assert not alone.seen
    assert together.meter.traffic["training"].total() == sum(len(x.data) for x in together.seen)


@pytest.mark.parametrize(("critic", "most"), [("sum", 60e3), ("quadratic", 400e3), ("relu", 2.8e6)])
def test_bytes_per_1024_rows_stay_within_budget_even_with_a_release(critic, most):
    driver = make_driver(critic=critic, rows=2048, memory_rows=2048, copies=256)
    driver.exchange(9)
    ordinary = driver.meter.traffic["training"].total()
    driver.exchange(10)
    assert (8 * ordinary + driver.meter.traffic["training"].total()) / 10 / 2 <= most


def test_one_seed_gives_fresh_keys_and_rows():
    first, second = make_driver(seed=3), make_driver(seed=3)
    a, b = (driver.agents[0].link for driver in (first, second))
    assert a.keyring.material.secret[:1000] != b.keyring.material.secret[:1000]
    assert a.sampling_secret != b.sampling_secret


def test_signs_are_blinded_padded_with_decoys_and_dealt_at_random():
    driver = make_driver(
        critic="relu", critic_hidden=(4,), scheme="none", rows=2000, memory_rows=2000, copies=200
    )
    driver.coordinator.weights[0]["layer0"][:] = [0, 0, 0, 1 / (8 / 3)]  # Every unit is 1, or γ.
    driver.exchange(1)
    queries = [frame.message for frame in frames(driver, "SignQuery")]
    assert sorted(len(query.ciphertexts) for query in queries) == [
        3,
        3,
        4,
    ]  # Twice 4 units, and 2 decoys.
    blinded = np.vstack(
        [driver.agents[0].link.keyring.key.holder.decrypt(x) for x in queries[0].ciphertexts]
    )
    assert abs(np.sign(blinded).mean()) < 0.06
    for unit in np.log2(np.abs(blinded)):
        assert stats.kstest((unit - unit.min()) / 16, "uniform").pvalue > 1e-6


@pytest.fixture
def waiting():
    """A coordinator that waits for agent_0's upload, and that upload."""
    driver = make_driver(critic="linear")
    coordinator = driver.coordinator
    first, *_ = coordinator.start(coordinator.run_round(1))
    driver.agents[0].start(driver.agents[0].run_round(1))
    [upload] = driver.agents[0].receive("coordinator", first.data)
    return driver, upload.data


def altered(data, **changes):
    return write_frame(replace(read_frame("", data), **changes))


DOOR = {
    "empty or truncated": lambda data: b"",
    "corrupted or truncated": lambda data: data[:-7],
    "checksum": lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:],
    "version 1": lambda data: data[:4] + b"\1" + data[5:],
    "not a ppmarl frame": lambda data: b"GET / HTTP/1.1\r\n",
    "foreign key": lambda data: altered(data, key_id=b"12345678"),
    "out of order": lambda data: altered(data, sequence=9),
    "takes none from agent_1": lambda data: altered(data, sender="agent_1"),
}


@pytest.mark.parametrize("fault", DOOR)
def test_a_bad_frame_is_refused_and_the_good_one_still_counts_once(waiting, fault):
    driver, data = waiting
    with pytest.raises(PeerError, match=f"from agent_0.*{fault}"):
        driver.coordinator.receive("agent_0", DOOR[fault](data))
    assert driver.coordinator.receive("agent_0", data) == []
    with pytest.raises(PeerError, match="replayed"):
        driver.coordinator.receive("agent_0", data)


def tampered_exchange(change, kind="Upload", **settings):
    driver = make_driver(critic="linear", **settings)
    victim = driver.coordinator if kind == "Upload" else driver.agents[1]
    receive = victim.receive

    def meddle(sender, data):
        frame = read_frame(sender, data)
        if type(frame.message).__name__ == kind and "agent_1" in (sender, frame.recipient):
            data = write_frame(change(frame))
        return receive(sender, data)

    victim.receive = meddle
    before = [agent.learner.q.weights.clone() for agent in driver.agents]
    with pytest.raises(PeerError) as refusal:
        driver.exchange(1)
    assert driver.agents[1].learner.q.weights.equal(before[1])
    return str(refusal.value)


def holding(*ciphertexts):
    return lambda frame: replace(frame, message=messages.Upload(list(ciphertexts)))


def test_well_framed_nonsense_names_its_sender():
    assert "agent_1: unreadable ciphertext" in tampered_exchange(holding(*[b""] * 3))
    assert "unreadable" in tampered_exchange(holding(*[msgpack.encode(Packet(64, [[b""]]))] * 3))
    assert "holds 0 vectors" in tampered_exchange(holding())
    assert "for round 7" in tampered_exchange(lambda frame: replace(frame, round_id=7))
    assert "not Upload" in tampered_exchange(lambda frame: replace(frame, message=messages.Round()))


def test_an_agent_refuses_a_release_that_it_did_not_offer(monkeypatch):
    def demand(frame):
        return replace(frame, message=messages.Offer(True))

    monkeypatch.setattr(Ledger, "can_afford", lambda *arguments: False)
    assert "did not offer" in tampered_exchange(demand, "Offer", release_every=1)


@pytest.mark.parametrize("slope", [-0.5, 2.5, float("nan")])
def test_an_agent_refuses_a_slope_that_no_critic_can_have(slope):
    def steepen(frame):
        return replace(frame, message=replace(frame.message, plain_slopes=[slope]))

    assert "slopes from 0 to 2" in tampered_exchange(steepen, "Reply")


def test_under_sum_the_coordinator_cannot_send_a_slope_at_all():
    driver = make_driver()
    tell = driver.coordinator.tell
    driver.coordinator.tell = lambda team, x: tell(
        team, messages.Reply(x.ciphertext, [-5.0]) if isinstance(x, messages.Total) else x
    )
    with pytest.raises(PeerError, match="it is Reply, not Total"):
        driver.exchange(1)


def test_an_agent_refuses_a_repeated_round():
    driver = make_driver()
    driver.exchange(1)
    with pytest.raises(PeerError, match="round 1 is repeated"):
        driver.exchange(1)


def test_the_documented_frame():
    frame = Frame("coordinator", "agent_0", bytes(range(8)), 3, 2, messages.Round())
    body = (
        b"\x96\xabcoordinator\xa7agent_0\xc4\x08" + bytes(range(8)) + b"\x03\x02\x92\xa5Round\x80"
    )
    assert write_frame(frame) == b"PPMA\x04\x00" + zlib.crc32(body).to_bytes(4, "little") + body


@given(st.data())
def test_any_altered_body_parses_or_gives_a_peer_error(data):
    message = messages.Observe(np.ones((2, 3), np.float32), *np.ones((2, 2), bool))
    body = bytearray(write_frame(Frame("a", "b", b"", 1, 0, message))[10:])
    for place in data.draw(st.lists(st.integers(0, len(body) - 1), max_size=3)):
        body[place] = data.draw(st.integers(0, 255))
    try:
        frame = read_frame("a", b"PPMA\x04\x00" + zlib.crc32(body).to_bytes(4, "little") + body)
    except PeerError as error:
        assert "malformed" in str(error)
    else:
        assert np.isfinite(frame.message.observations).all()
