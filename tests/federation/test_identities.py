"""Provisioning, sealing, an agent's terms, and the parser of control messages."""

import json
import stat
from datetime import timedelta
from types import SimpleNamespace

import pytest
from conftest import TINY
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ppmarl.errors import PeerError, PpmarlError
from ppmarl.federation import provision as making
from ppmarl.federation.control import Control, Hello, Sealed, Start, read_control, write_control
from ppmarl.federation.faults import FederationError
from ppmarl.federation.keys import read_key
from ppmarl.federation.links import Listener
from ppmarl.federation.roster import read_identity
from ppmarl.federation.sealing import Sealer
from ppmarl.federation.terms import enforce, local_settings
from ppmarl.protocol.wire import kind_of, read_frame
from ppmarl.runs.planning import make_plan


@pytest.fixture
def keys(tmp_path):
    making.provision(tmp_path / "keys", 3)
    return tmp_path / "keys"


def test_signing_requests_give_identities_whose_keys_never_move(cli, tmp_path):
    names = ["coordinator", "agent_0"]
    for name in names:
        assert cli("provision", name, "--request", name)[0] == 0
    code, out, _ = cli("provision", "ca", *(f"--sign={x}/{x}.csr" for x in names), "--json")
    assert (code, json.loads(out)["parties"]) == (0, "coordinator, agent_0")
    roster = (tmp_path / "ca/roster.json").read_bytes()
    (tmp_path / "agent_0/roster.json").write_bytes(roster)
    assert read_identity(tmp_path / "agent_0", "agent").name == "agent_0"
    assert b"PRIVATE" not in roster + (tmp_path / "agent_0/agent_0.csr").read_bytes()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("key.pem")]
    assert modes == [0o600] * 3

    assert cli("provision", "ca", "--sign", "agent_0/agent_0.csr")[0] == 0  # A renewal.
    cli("provision", "thief", "--request", "agent_0")
    assert "another key" in cli("provision", "ca", "--sign", "thief/agent_0.csr")[2]
    assert "not empty" in cli("provision", "ca")[2]
    assert "no party can be called" in cli("provision", "x", "--request", "../y")[2]


def test_a_key_under_a_passphrase_opens_with_that_alone(cli, keys, tmp_path, monkeypatch):
    def everything():
        return {x: x.read_bytes() for x in keys.rglob("*") if x.is_file()}

    locking = ("provision", keys / "agent_0", "--request", "agent_0", "--passphrase")
    plain = read_key(keys / "agent_0/key.pem").private_numbers()
    assert "PPMARL_PASSPHRASE_FILE" in cli(*locking)[2]
    monkeypatch.setenv("PPMARL_PASSPHRASE_FILE", str(file := tmp_path / "passphrase"))
    file.write_text("\n")
    assert "is empty" in cli(*locking)[2]
    file.write_text("correct horse\n")
    assert cli(*locking)[0] == 0
    renewal = ("provision", keys, "--sign", keys / "agent_0/agent_0.csr")
    assert cli(*renewal, "--passphrase")[0] == 0
    assert read_identity(keys / "agent_0").key.private_numbers() == plain

    file.write_text("wrong horse")
    before = everything()
    agent = ("agent", "--identity", keys / "agent_0", "--out", "run", "--env", "logs")
    for command in (locking, renewal, agent):
        code, _, error = cli(*command)
        assert code == 2 and "wrong passphrase" in error
    assert everything() == before and not (tmp_path / "run").exists()


def test_every_copy_of_a_roster_has_one_fingerprint_and_warns_before_an_expiry(cli, keys):
    def shown(path):
        code, out, warnings = cli("roster", path, "--json")
        return code, json.loads(out)["fingerprint"], warnings

    first = shown(keys / "roster.json")
    assert first == shown(keys / "agent_1") == (0, first[1], "")
    renewed = making.sign(keys, [keys / "world/world.csr"], days=29)
    _, fingerprint, warnings = shown(keys)
    assert first[1] != fingerprint == renewed.fingerprint
    assert warnings.count("\n") == 1 and "world's certificate expires on" in warnings


def test_a_party_names_the_fault_in_its_own_identity(keys, tmp_path, monkeypatch):
    def fault(role="agent"):
        with pytest.raises(FederationError) as refusal:
            read_identity(keys / "agent_0", role)
        return str(refusal.value)

    def enrol(certificate):
        parties = roster["parties"] | {"agent_0": certificate}
        (keys / "agent_0/roster.json").write_text(json.dumps(roster | {"parties": parties}))

    roster = json.loads((keys / "roster.json").read_text())
    key, authority = (read_key(keys / name / "key.pem") for name in ("agent_0", "authority"))
    stranger = ec.generate_private_key(ec.SECP256R1())
    assert "cannot be the coordinator" in fault("coordinator")
    enrol(making._certificate("agent_0", key.public_key(), stranger, 1))
    assert "foreign" in fault()
    enrol(making._certificate("agent_0", stranger.public_key(), authority, 1))
    assert "off the roster" in fault()
    monkeypatch.setattr(making, "_CLOCK_SKEW", timedelta(9))
    enrol(making._certificate("agent_0", key.public_key(), authority, -1))
    assert "expired" in fault()
    (keys / "agent_0/key.pem").chmod(0o644)
    assert "chmod 600" in fault()
    (keys / "agent_0/key.pem").unlink()
    assert "cannot read" in fault()


@pytest.mark.parametrize("address", ["0.0.0.0:7410", "[::]:7410", "example.org:7410"])
def test_listening_beyond_loopback_must_be_asked_for(keys, address):
    with pytest.raises(FederationError, match="--public"):
        Listener(read_identity(keys / "coordinator", "coordinator"), 1, address, public=False)


def test_a_sealed_key_opens_for_its_reader_alone_and_only_in_the_same_session(keys):
    a, b, c = (read_identity(keys / f"agent_{n}", "agent") for n in range(3))
    sealed = Sealer(a, b"session").seal("agent_1", b"the team's secret")
    assert b"secret" not in write_control(sealed)
    assert Sealer(b, b"session").open(sealed) == b"the team's secret"
    relay = Sealer(read_identity(keys / "coordinator", "coordinator"), b"session")
    forged = relay.seal("agent_1", b"a key that the coordinator knows")
    for reader, box in ((c, sealed), (b, forged), (b, replace(forged, sender="agent_0"))):
        with pytest.raises(PeerError):
            Sealer(reader, b"session").open(box)
    with pytest.raises(FederationError, match="disagree"):
        Sealer(b, b"another session").open(sealed)


def agree(offered, terms):
    plan = make_plan("drone", TINY | {"env_args": {"drones": 4}, "network": "mlp"})
    settings = plan.session.config.flat() | offered
    start = Start("run", 1, None, [], 9, plan.task.spec, settings)
    session = make_plan(plan.task, local_settings(start, terms)).session
    enforce(session, 0, terms)
    return SimpleNamespace(**{"aggregator": "mean"} | session.config.flat())


PAIRS = [["drone_0", "drone_1"], ["drone_2", "drone_3"]]


@pytest.mark.parametrize(
    ("offered", "terms", "cause"),
    [
        ({"scheme": "none"}, {}, "scheme = 'none'"),
        ({"scheme": "os:system"}, {"scheme": "none"}, "would load scheme"),
        ({"scheme_args": {"ring": 4096}}, {}, "would load scheme"),
        ({"critic": "quadratic"}, {"critic": "linear"}, "critic"),
        ({"critic": "linear", "dp": "none"}, {"critic": "linear"}, "dp = 'none'"),
        ({"critic": "linear", "epsilon": 5}, {"critic": "linear"}, "epsilon"),
        ({"critic": "linear", "delta": 1e-4}, {"critic": "linear"}, "delta"),
        ({"release_loss": True}, {}, "release_loss"),
        ({}, {"dp": "sgd"}, "agreed to 'sgd'"),
        ({"algo": "fedavg", "dp": "none"}, {}, "algo"),
        ({"algo": "maddpg", "dp": "none", "scheme": "none"}, {}, "algo = 'maddpg'"),
        ({"teams": PAIRS}, {}, "team of 2"),
        ({}, {"rows": 128}, "rows = 64"),
    ],
)
def test_an_agent_refuses_a_weaker_session(offered, terms, cause):
    with pytest.raises(PpmarlError, match=cause):
        agree(offered, terms)


def test_an_agent_accepts_a_stronger_session_and_takes_no_code_from_it():
    code = {"actor_module": "os:abort", "critic_module": "os:abort", "aggregator": "os:abort"}
    offered = code | {"attacks": {"drone_0": "huge"}, "device": "cuda", "teams": PAIRS}
    config = agree(offered, {"scheme": "none", "dp": "none", "critic": "relu", "teams": PAIRS})
    assert (config.scheme, config.device, config.attacks) == ("ckks", "cpu", {})
    assert (config.actor_module, config.critic_module, config.aggregator) == (None, None, "mean")


SPEC = make_plan("drone", {}).task.spec
CONTROLS = [
    Hello("run", [(25, 1)], SPEC, 0, 0),
    Start("run", 1, (25, 1), [2], 9, SPEC, {"rows": 8}),
    Sealed("agent_0", "agent_1", b"box", b"signature"),
]


@given(st.sampled_from(CONTROLS), st.data())
def test_an_altered_control_message_parses_or_gives_a_peer_error(message, data):
    raw = bytearray(write_control(message))
    assert read_control("a", bytes(raw)) == message
    for place in data.draw(st.lists(st.integers(4, len(raw) - 1), max_size=3)):
        raw[place] = data.draw(st.integers(0, 255))
    try:
        assert isinstance(read_control("a", bytes(raw[: data.draw(st.integers(4, 9999))])), Control)
    except PeerError as error:
        assert "malformed" in str(error)


@given(st.sampled_from([b"", b"PPMA\2\0", b"PPMC"]), st.binary() | st.just(b"\x91" * 100_000))
def test_any_bytes_give_a_peer_error(prefix, rest):
    for read in (kind_of, read_frame):
        with pytest.raises(PeerError):
            read_control("a", prefix + rest)
            read("a", prefix + rest)
