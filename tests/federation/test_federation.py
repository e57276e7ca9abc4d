"""Real processes on loopback, under mutual TLS."""

import functools
import json
import os
import signal
import time
from datetime import timedelta

import grpc
import numpy as np
import pytest
from conftest import FEW_STEPS, OPEN, TINY
from cryptography.hazmat.primitives.asymmetric import ec
from helpers import BRISK, start_all, without_a_world, write_drone_logs

import ppmarl
from ppmarl.federation import links
from ppmarl.federation import provision as making
from ppmarl.federation.defaults import Timing
from ppmarl.federation.faults import FederationError
from ppmarl.federation.keys import key_text, read_key
from ppmarl.federation.pinning import trust_anchor
from ppmarl.federation.rehearsal import rehearsal
from ppmarl.federation.roster import read_identity
from ppmarl.runs.folder import RunFolder

# Each worker of pytest-xdist that ran one of these would pay for a fork server of its own.
pytestmark = [pytest.mark.xdist_group("federation"), pytest.mark.usefixtures("fork_server")]
FOUR = {"env_args": {"drones": 4}, "network": "mlp"}


def record(parties, name="coordinator"):
    path = parties.out / "sites" / name / "federation.json"
    return json.loads(path.read_text()) if path.exists() else {"saved": []}


def wait_for_checkpoint(parties, condition):
    give_up = time.monotonic() + 60
    while not ((saved := record(parties)["saved"]) and condition(saved[-1])):
        assert time.monotonic() < give_up
        time.sleep(0.01)
    return saved[-1]


def kill(parties, name):
    parties.processes[name].kill()
    parties.processes[name].join()


def assert_same_policies(first, second, agents=3):
    for name in (f"agent_{n}" for n in range(agents)):
        np.testing.assert_equal(*(RunFolder(x).read_policy(name) for x in (first, second)))


def test_kills_and_a_freeze_change_no_weight_and_no_count_of_bytes(train, tmp_path):
    settings = TINY | OPEN | FEW_STEPS | {"updates": 140, "checkpoint_every": 8, "critic": "linear"}
    with rehearsal("drone", tmp_path / "apart", settings, BRISK) as parties:
        start_all(parties)
        saved = {"epoch": 0}
        for name in ("agent_0", "coordinator", "world", "agent_2"):
            saved = wait_for_checkpoint(
                parties,
                lambda x, old=saved: x["epoch"] > old["epoch"] and x["checkpoint"]["update"],
            )
            if name == "agent_2":
                os.kill(parties.processes[name].pid, signal.SIGSTOP)
                time.sleep(BRISK.deadline + 1)
                os.kill(parties.processes[name].pid, signal.SIGCONT)
            else:
                kill(parties, name)
                parties.start(name)
        summary = parties.finish()
    together = train(**settings)
    assert summary["epochs"] >= 5
    assert_same_policies(tmp_path / "apart", together.path)
    assert summary["score"] == together.summary["score"] == ppmarl.evaluate(summary["out"])["score"]
    # Only the longer numbers of its rounds, and the shorter ones of its frames, differ.
    assert summary["bytes_per_update"] == pytest.approx(
        together.summary["bytes_per_update"], abs=120
    )


def dawdle_while(flag, progress):
    if flag.exists():
        time.sleep(0.25)


def test_three_go_on_without_a_fourth_who_later_rejoins_with_its_budget(tmp_path):
    private = {"critic": "linear", "release_every": 4, "updates": 60, "checkpoint_every": 4}
    with rehearsal("drone", tmp_path, TINY | FOUR | FEW_STEPS | private, BRISK) as parties:
        slow = tmp_path / "slow"  # Or the run might end before the fourth is back.
        parties.jobs["agent_1"].keywords["progress"] = functools.partial(dawdle_while, slow)
        start_all(parties)
        wait_for_checkpoint(parties, lambda saved: saved["checkpoint"]["update"])
        slow.touch()
        kill(parties, "agent_0")
        ledger = tmp_path / "sites/agent_0/agent_0/ledger.json"
        spent = json.loads(ledger.read_text())["uses"]["release"]
        wait_for_checkpoint(parties, lambda saved: saved["absent"] == [0])
        parties.start("agent_0")
        wait_for_checkpoint(parties, lambda saved: saved["absent"] == [])
        slow.unlink()
        summary = parties.finish()
    assert (summary["updates"], summary["absent"]) == (60, [])
    assert 0 < spent < json.loads(ledger.read_text())["uses"]["release"] <= 15
    assert not [x for x in tmp_path.rglob("*") if x.is_file() and b"PRIVATE KEY" in x.read_bytes()]


def test_two_never_go_on_alone(tmp_path):
    settings = TINY | {"updates": 10**6, "checkpoint_every": 2}
    with rehearsal("drone", tmp_path, settings, BRISK) as parties:
        parties.jobs["coordinator"].keywords["timing"] = Timing(2, 6)
        start_all(parties)
        wait_for_checkpoint(parties, lambda saved: saved["checkpoint"]["update"])
        kill(parties, "agent_1")
        parties.processes["coordinator"].join(60)
        assert "cannot go on without agent_1" in parties.fault("coordinator")
        assert not any(saved["absent"] for saved in record(parties)["saved"])


def test_a_liar_is_put_out_of_a_federation(tmp_path):
    settings = (
        TINY | FOUR | {"updates": 4, "network": "pairwise", "attacks": {"drone_1": "garbage"}}
    )
    with rehearsal("drone", tmp_path, settings, BRISK) as parties:
        start_all(parties)
        summary = parties.finish()
        assert "quarantined" in parties.fault("agent_1")
    assert (summary["quarantined"], summary["updates"]) == ({"drone_1": 2}, 4)


def test_a_refused_coordinator_starts_again_in_its_folder_with_other_settings(tmp_path):
    with rehearsal("drone", tmp_path, TINY | {"updates": 2}, BRISK) as parties:
        parties.jobs["coordinator"].keywords["tolerate"] = 0
        parties.jobs["agent_0"].keywords["tolerate"] = 0
        start_all(parties)
        parties.processes["agent_1"].join(60)
        assert "tolerate = 0, and this party agreed to 1" in parties.fault("agent_1")
        for name in parties.jobs:
            kill(parties, name)
        del parties.jobs["coordinator"].keywords["tolerate"]
        start_all(parties)
        assert parties.finish()["updates"] == 2


def knock(parties, pair, messages=(), version="4"):
    """The stream of a client that shows `pair`: a key and a certificate, or two Nones."""
    anchor = trust_anchor(read_identity(parties.keys / "agent_0", "agent"), "coordinator")
    channel = grpc.secure_channel(
        parties.addresses["coordinator"],
        grpc.ssl_channel_credentials(anchor, *pair),
        [("grpc.ssl_target_name_override", "coordinator"), ("grpc.enable_http_proxy", 0)],
    )
    talk = channel.stream_stream(f"/{links.SERVICE}/{links.METHOD}")
    link = links.Connection("coordinator", None)
    for message in messages:
        link.send(message)
    call = talk(link.outgoing(), timeout=30, metadata=[(links.VERSION_HEADER, version)])
    call.hang_up = lambda: (link.close(), channel.close())
    return call


def refusal(call):
    with pytest.raises(grpc.RpcError) as error:
        next(call)
    call.hang_up()
    return error.value


def test_bad_callers_are_refused_with_the_cause_and_the_others_carry_on(tmp_path, monkeypatch):
    with rehearsal("drone", tmp_path, TINY | {"updates": 2}, BRISK) as parties:
        parties.start("coordinator")
        me = read_identity(parties.keys / "agent_0", "agent")
        mine = key_text(me.key), me.roster.parties["agent_0"].encode()
        while (error := refusal(knock(parties, mine, version="9"))).code().name == "UNAVAILABLE":
            time.sleep(0.1)
        assert "protocol version '9'" in error.details()

        def pair(name, signer, days=1):
            certificate = making._certificate(name, me.key.public_key(), signer, days)
            return mine[0], certificate.encode()

        authority = read_key(parties.keys / "authority/key.pem")
        monkeypatch.setattr(making, "_CLOCK_SKEW", timedelta(9))
        foreign = pair("agent_0", ec.generate_private_key(ec.SECP256R1()))
        for shown in ((None, None), foreign, pair("agent_0", authority, -1)):
            assert refusal(knock(parties, shown)).code().name == "UNAVAILABLE"
        for name in ("agent_7", "agent_1"):
            assert (
                "not an agent on the roster"
                in refusal(knock(parties, pair(name, authority))).details()
            )
        assert "malformed" in refusal(knock(parties, mine, [b"PPMC\xc1"])).details()
        oversized = bytes(links.LARGEST_MESSAGE + 1)
        assert "larger than max" in refusal(knock(parties, mine, [oversized])).details()
        twins = [knock(parties, mine) for _ in range(2)]
        while not any(call.done() for call in twins):
            time.sleep(0.01)
        admitted, refused = sorted(twins, key=lambda call: call.done())
        assert "duplicate of agent_0" in refusal(refused).details()
        admitted.hang_up()

        making.provision(tmp_path / "another", 3)
        job = parties.jobs["agent_0"]
        parties.start("world")
        with pytest.raises(FederationError, match="foreign or expired"):
            job.func(tmp_path / "another/agent_0", **job.keywords)
        for name in parties.agents:
            parties.start(name)
        assert parties.finish()["updates"] == 2


def test_agents_own_logs_train_as_they_do_in_one_process(train, tmp_path):
    write_drone_logs(tmp_path / "logs")
    settings = OPEN | {"rows": 64, "hidden": [8], "updates": 3}
    with rehearsal("drone", tmp_path / "apart", settings, BRISK) as parties:
        without_a_world(parties, "logs", "logs", lambda n: {"folder": f"{tmp_path}/logs/{n}"})
        for process in parties.processes.values():
            process.join(60)
            assert process.exitcode == 0
    for path in list(tmp_path.glob("logs/*/*")):
        path.rename(tmp_path / "logs" / path.name)
    together = ppmarl.train(
        "logs", out=tmp_path / "one", env_args={"folder": tmp_path / "logs"}, **settings
    )
    for n in range(3):
        site = RunFolder(tmp_path / f"apart/sites/agent_{n}")
        np.testing.assert_equal(
            *(x.read_policy(f"agent_{n}") for x in (site, RunFolder(together.path)))
        )
    assert ppmarl.load_policy(site.path, agents=["drone_2"]).actors.keys() == {"drone_2"}


def test_misaligned_logs_are_refused(tmp_path):
    write_drone_logs(tmp_path / "logs", first_step_of_the_last=1)
    with rehearsal("drone", tmp_path / "apart", {"rows": 64}, BRISK) as parties:
        without_a_world(parties, "logs", "logs", lambda n: {"folder": f"{tmp_path}/logs/{n}"})
        parties.processes["agent_2"].join(60)
        assert "different step ids" in parties.fault("agent_2")


def test_agents_bring_their_own_environments(tmp_path):
    with rehearsal("drone", tmp_path, TINY | {"updates": 3, "copies": 4}, BRISK) as parties:
        without_a_world(parties, "own", "toy_envs:Solo", lambda n: {"name": f"pump_{n}"})
        for process in parties.processes.values():
            process.join(60)
            assert process.exitcode == 0
    summary = json.loads((tmp_path / "sites/agent_1/summary.json").read_text())
    assert (summary["teams"], summary["updates"]) == ([["pump_0", "pump_1", "pump_2"]], 3)
    assert summary["training_episodes"] > 0


def test_a_new_epoch_replays_no_action_into_episodes_from_another_seed(tmp_path):
    """The task refuses an illegal action, and its masks depend on the seed."""
    settings = TINY | FEW_STEPS | {"updates": 60, "checkpoint_every": 1, "steps_per_update": 1}
    settings |= {"teams": [["a", "b"]], "copies": 64}
    with rehearsal("toy_envs:Masked", tmp_path, settings, BRISK) as parties:
        start_all(parties)
        for epoch in (1, 2, 3):
            wait_for_checkpoint(parties, lambda saved, epoch=epoch: saved["epoch"] >= epoch)
            kill(parties, "agent_0")
            parties.start("agent_0")
        assert parties.finish()["updates"] == 60
