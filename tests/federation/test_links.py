"""Whom an agent accepts as its coordinator or world."""

import json
import shutil
from datetime import timedelta

import pytest

from ppmarl.federation import provision as making
from ppmarl.federation.faults import FederationError
from ppmarl.federation.links import Change, Dialler, Listener
from ppmarl.federation.rehearsal import free_addresses
from ppmarl.federation.roster import read_identity

pytestmark = pytest.mark.parametrize("role", ["coordinator", "world"])


@pytest.fixture
def keys(tmp_path):
    making.provision(tmp_path, 1)
    return tmp_path


def remove(keys, name):
    roster = json.loads((keys / "roster.json").read_text())
    del roster["parties"][name]
    (keys / "roster.json").write_text(json.dumps(roster))


def hand_out(keys, *folders):
    for folder in folders:
        shutil.copy(keys / "roster.json", keys / folder)


def talk(keys, folder, role, dialled=None):
    """The agent's link, and what the server heard over it."""
    [address] = free_addresses(1)
    server = Listener(read_identity(keys / folder, role), 5, address, public=False)
    agent = Dialler(read_identity(keys / "agent_0", "agent"), 5)
    with server.listening(), agent.dial(dialled or role, address) as link:
        link.send(b"private")
        while not (event := server.next(0.02)) and not link.ended.is_set():
            pass
        assert event is None or event.content == Change.OPENED
        return link, event and server.next(30).content


def test_a_server_that_was_replaced_on_the_roster_is_refused(keys, role):
    assert talk(keys, role, role)[1] == b"private"
    remove(keys, role)
    making.sign(keys, [making.request(keys / "successor", role)])
    hand_out(keys, "agent_0", "successor")
    link, heard = talk(keys, role, role)  # It keeps its key, its certificate and the old roster.
    assert heard is None and link.refused and "roster" in link.cause
    assert talk(keys, "successor", role)[1] == b"private"


def test_a_server_that_was_removed_is_not_dialled(keys, role):
    remove(keys, role)
    hand_out(keys, "agent_0")
    with pytest.raises(FederationError, match=f"the roster lacks {role}"):
        talk(keys, role, role)


@pytest.mark.parametrize("updated", ["agent_0", "server"])
def test_a_renewed_certificate_works_before_everyone_has_the_new_roster(keys, role, updated):
    making.sign(keys, [keys / role / f"{role}.csr"])
    hand_out(keys, role if updated == "server" else updated)
    assert talk(keys, role, role)[1] == b"private"


def test_a_server_whose_rostered_certificate_has_expired_is_refused(keys, role, monkeypatch):
    monkeypatch.setattr(making, "_CLOCK_SKEW", timedelta(9))
    monkeypatch.setattr(making, "_check_days", lambda days: None)
    making.sign(keys, [keys / role / f"{role}.csr"], days=-1)
    hand_out(keys, "agent_0")
    link, heard = talk(keys, role, role)
    assert heard is None and "expired" in link.cause


def test_one_server_cannot_stand_in_for_the_other(keys, role):
    other = "world" if role == "coordinator" else "coordinator"
    assert talk(keys, role, role, dialled=other)[1] is None
