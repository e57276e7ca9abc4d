"""A federation as its operators meet it: through the commands of docs/federation.md."""

import json
import os
import re
import shlex
import signal
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import grpc
import numpy as np
import pytest
from conftest import FEW_STEPS, ROOT, TINY, tiny_flags
from grpc_health.v1 import health_pb2, health_pb2_grpc
from helpers import BRISK, start_all, wait_until, without_a_world, write_drone_logs
from prometheus_client.parser import text_string_to_metric_families

import ppmarl
from ppmarl.federation.provision import provision
from ppmarl.federation.rehearsal import free_addresses, rehearsal, rehearse

pytestmark = [pytest.mark.xdist_group("federation"), pytest.mark.usefixtures("fork_server")]
IDLE, BEST = -8 / 3, -8 / 9
"""The feeder's score with no battery in use, and with each storing 2/3 of its surplus."""


@pytest.fixture
def feeder(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "usecases/federation")


def test_three_organisations_train_extend_admit_a_fourth_and_each_exports(
    cli, launch, feeder, tmp_path, monkeypatch
):
    import onnxruntime
    from walkthrough import AGENTS, Walkthrough

    def run(folder, words):
        monkeypatch.chdir(folder)
        code, out, error = cli(*words)
        assert code == 0, error
        return out

    def train(commands):
        for folder, process in {x: launch(x, words) for x, words in commands.items()}.items():
            process.join(300)
            assert process.exitcode == 0, (folder / "log").read_text()

    (tmp_path / "passphrase").write_text("correct horse")
    monkeypatch.setenv("PPMARL_PASSPHRASE_FILE", str(tmp_path / "passphrase"))
    hub, sim = free_addresses(2)
    changes = {"0.0.0.0:7410": hub, "hub.example:7410": hub}
    changes |= {"0.0.0.0:7411": sim, "sim.example:7411": sim, " --public": ""}
    small = shlex.join(tiny_flags(copies=16, steps_per_update=1, local_steps=2, local_epochs=1))
    changes["coordinator feeder:Feeder"] = f"coordinator feeder:Feeder {small}"
    # A passphrase is slow on purpose, so only agent_0 keeps one.
    changes |= {f"{x} --passphrase": x for x in ("coordinator", "world", "ca", *AGENTS[1:])}
    *trainings, results = Walkthrough(tmp_path, run, train, changes).follow()

    for statuses, updates in zip(trainings, (20, 40, 30), strict=True):
        assert {(x["state"], x["update"]) for x in statuses.values()} == {("finished", updates)}
    assert trainings[2]["agent_3"]["inherited"] == ["site_0", "site_1", "site_2"]
    assert "starts after update 20" in (tmp_path / "agent_1/log").read_text()
    seen = np.linspace(-1, 1, 5, dtype=np.float32)[:, None]
    for n, agent in enumerate(AGENTS):
        name, folder = f"site_{n}", tmp_path / agent
        assert results[agent]["export"] == {name: f"run2/onnx/{agent}.onnx"}
        model = onnxruntime.InferenceSession(folder / results[agent]["export"][name])
        expected = ppmarl.load_policy(folder / "run2").act({name: seen})[name]
        np.testing.assert_allclose(model.run(None, {"observation": seen})[0], expected, atol=1e-5)
        assert len({name, *results[agent]["evaluate"]["random_agents"]}) == 4
    assert "belongs to world" in cli("export", tmp_path / "world/run2")[2]

    # Another organisation's folder, or other spaces, are no place to start from.
    agent = ("agent", "--identity", tmp_path / "agent_1/me", "--out", tmp_path / "new", "--from")
    solo = ("--env", "toy_envs:Solo", "--env-arg", "name=site_1")
    assert "folder of agent_0" in cli(*agent, tmp_path / "agent_0/run", *solo)[2]
    assert "world's folder" in cli(*agent, tmp_path / "world/run", "--world", sim)[2]
    assert not (tmp_path / "new").exists()


def test_ppo_learns_among_agents_who_named_no_algorithm(feeder, tmp_path):
    settings = {
        "algo": "ppo",
        "updates": 20,
        "decay_updates": 20,
        "eval_episodes": 25,
        "hidden": [8],
        "discount": 0.1,
    }
    settings |= {"copies": 64, "steps_per_update": 4, "actor_lr": 0.02, "critic_lr": 0.02}
    with rehearsal("feeder:Feeder", tmp_path, settings, BRISK) as parties:
        for name in (*parties.agents, "world"):
            del parties.jobs[name].keywords["algo"]
        start_all(parties)
        summary = parties.finish()
    assert (summary["algo"], summary["scheme"]) == ("ppo", "ckks")
    assert summary["score"] > (IDLE + BEST) / 2
    own = ppmarl.evaluate(tmp_path / "sites/agent_2", env="feeder:Feeder")
    assert summary["score"] > own["score"] > own["random_score"] + 1


def test_a_budget_in_steps_is_extended_and_a_rehearsal_starts_from_another(tmp_path):
    def weights(out):
        return ppmarl.load_policy(tmp_path / out).actor("drone_1").network.state_dict()

    settings = TINY | FEW_STEPS | {"scheme": "secagg"}
    short = rehearse("drone", out=tmp_path / "a", steps=400, **settings)
    longer = rehearse("drone", out=tmp_path / "a", steps=800, resume=True, **settings)
    assert short["steps"] <= 400 < longer["steps"] <= 800 and longer["epochs"] > short["epochs"]
    still = settings | {"updates": 1, "actor_lr": 1e-12, "hidden": None}
    rehearse("drone", out=tmp_path / "b", start_from=tmp_path / "a", **still)
    assert all(x.allclose(weights("b")[name]) for name, x in weights("a").items())


def test_an_agents_budget_covers_all_the_runs_on_its_logs(tmp_path):
    def faults(out, earlier, **terms):
        settings = {"dp": "reward", "reward_range": (0, 1), "rows": 32, "hidden": [4], "updates": 1}
        with rehearsal("drone", tmp_path / out, settings, BRISK) as parties:
            for name in parties.agents:
                source = earlier and tmp_path / earlier / "sites" / name
                parties.jobs[name].keywords.update(start_from=source, **terms)
            without_a_world(parties, "logs", "logs", lambda n: {"folder": f"{tmp_path}/logs/{n}"})
            parties.processes["agent_0"].join(120)
            if parties.processes["agent_0"].exitcode:
                return parties.fault("agent_0")
            for process in parties.processes.values():
                process.join(60)
        return json.loads((tmp_path / out / "sites/agent_0/summary.json").read_text())["privacy"]

    write_drone_logs(tmp_path / "logs")
    faults("first", None)
    assert "makes epsilon 8, and this party agreed to 4" in faults("second", "first")
    assert not (tmp_path / "second/sites/agent_0/run.json").exists()
    assert faults("third", "first", epsilon=8)[-1]["epsilon"] == pytest.approx(8, 1e-3)


def health(address, service):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        request = health_pb2.HealthCheckRequest(service=service)
        reply = health_pb2_grpc.HealthStub(channel).Check(request, 60, wait_for_ready=True)
    return reply.ServingStatus.Name(reply.status)


def metrics(address):
    text = build_opener(ProxyHandler({})).open(f"http://{address}/metrics").read().decode()
    families = text_string_to_metric_families(text)
    return {(x.name, *x.labels.values()): x.value for family in families for x in family.samples}


def test_an_operator_sees_a_party_wait_train_lose_a_peer_and_stop(cli, launch, tmp_path):
    provision(tmp_path / "keys", 3, days=20)
    hub, sim, probe, scrape = free_addresses(4)
    flags = [*tiny_flags(updates=10**6, checkpoint_every=2, release_loss=True), "--out=run"]
    flags += ["--set=noise_multiplier=50", "--set=release_every=1"]

    def start(name, *words):
        return launch(tmp_path / name, [*words, "--identity", tmp_path / "keys" / name, *flags])

    def status(name):
        return json.loads(cli("status", Path(name, "run"), "--json")[1])

    def log(name):
        return (tmp_path / name / "log").read_text()

    agent = ("agent", "--coordinator", hub, "--world", sim)
    exposed = cli(*agent, "--identity=keys/agent_0", "--out=x", "--metrics=0.0.0.0:9")
    assert exposed[0] == 2 and "--public" in exposed[2]
    watched = start("agent_0", *agent, "--health", probe, "--metrics", scrape)
    assert (health(probe, ""), health(probe, "ppmarl.Federation")) == ("SERVING", "NOT_SERVING")
    wait_until(lambda: "waits for" in log("agent_0"))
    assert status("agent_0") == {"state": "waiting"}

    start("coordinator", "coordinator", "drone", "--listen", hub)
    start("world", "world", "drone", "--listen", sim)
    peer, _ = (start(name, *agent) for name in ("agent_1", "agent_2"))
    while metrics(scrape)["ppmarl_update",] < 3:
        assert watched.is_alive()
        time.sleep(0.1)
    assert health(probe, "ppmarl.Federation") == "SERVING"
    assert status("agent_0")["state"] == "running"

    os.kill(peer.pid, signal.SIGTERM)
    peer.join(60)
    assert peer.exitcode == 143 and "WARNING stopped by SIGTERM" in log("agent_1")
    wait_until(lambda: metrics(scrape)["ppmarl_setbacks_total",] == 1)
    assert health(probe, "ppmarl.Federation") == "NOT_SERVING"
    shown, stopped = metrics(scrape), status("agent_1")
    assert (stopped["state"], stopped["party"], stopped["epoch"]) == ("stopped", "agent_1", 1)
    assert list(stopped["spent"]) == ["drone_1"] and status("coordinator")["spent"] == {}
    assert 0 < stopped["spent"]["drone_1"]["release"]["epsilon"] < 4
    assert (
        3 <= shown["ppmarl_privacy_uses", "release"] < shown["ppmarl_privacy_uses_limit", "release"]
    )
    listed = (ROOT / "docs/operations.md").read_text()
    assert all(f"`{x}`" in listed for x, *_ in shown if re.match("ppmarl(?!.*created)", x))
    assert "drone_1" in cli("status", "agent_1/run")[1]

    wait_until(lambda: "no link to agent_1" in log("coordinator"))
    for line in ("agent_2 is here", "new key", "world's certificate expires", "update 1/"):
        assert re.search(rf"^\d{{4}}-\d\d-\d\dT[\d:.]+Z \w+ .*{line}", log("coordinator"), re.M)
