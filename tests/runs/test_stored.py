"""What ppmarl 0.2.0 wrote still opens.

tests/data/write_stored.py made the archive, and recorded what 0.2.0 itself did with each folder.
"""

import json
import socket
import tarfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from helpers import assert_keeps_guarantees, contents, flat, read

import ppmarl
from ppmarl.nn.actor import Actor

ARCHIVE = ROOT / "tests/data/stored-0.2.0.tar.xz"
with tarfile.open(ARCHIVE) as packed:
    EXPECTED = json.load(packed.extractfile("expected.json"))
RUNS = EXPECTED["runs"]
TINY = {"rows": 16, "copies": 4, "memory_rows": 48, "hidden": [4], "eval_episodes": 4}


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as packed:
        packed.extractall(tmp_path, filter="data")
    for path in tmp_path.rglob("*.json"):
        path.write_text(path.read_text().replace("/stored", tmp_path.as_posix()))
    monkeypatch.chdir(tmp_path)


def acting(policy, name):
    seen = RUNS[name]["observations"]
    return flat([policy({x: np.float32(values) for x, values in each.items()}) for each in seen])


def assert_acts_as_stored(policy, name):
    # The last bits of a float32 product depend on the processor.
    np.testing.assert_allclose(acting(policy, name), flat(RUNS[name]["actions"]), 0, 1e-6)


def resume(name, **settings):
    return ppmarl.train(RUNS[name]["env"], out=f"runs/{name}", resume=True, **settings)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_acts_and_scores_as_it_did_and_reading_changes_no_file(name):
    folder, env = f"runs/{name}", RUNS[name]["env"]
    before = contents(folder)
    assert_acts_as_stored(ppmarl.load_policy(folder), name)
    named = {"drone": None, "iov": None, "logs": "drone"}.get(env, env)
    assert ppmarl.evaluate(folder, env=named)["score"] == pytest.approx(RUNS[name]["score"], 1e-4)
    assert contents(folder) == before


@pytest.mark.parametrize("name", [x for x in RUNS if x not in ("dp-sgd", "quadratic")])
def test_a_finished_run_resumes_from_its_checkpoint(name, monkeypatch):
    # 0.2.0 scaled inputs once. With that, today's update must take the steps that it took.
    monkeypatch.setattr(Actor, "standardise", lambda *arguments: None)
    stored = read(f"runs/{name}/summary.json")
    assert_acts_as_stored(resume(name).policy, name)
    longer = resume(name, updates=6)
    assert longer.summary["updates"] == 6
    assert longer.summary["training_episodes"] >= stored["training_episodes"]
    assert_keeps_guarantees(longer.summary, stored)
    np.testing.assert_array_equal(
        acting(ppmarl.load_policy(longer.path), name), acting(longer.policy, name)
    )
    if "actions_after_update_6" in RUNS[name]:  # Only these runs draw no random numbers.
        # A lost optimiser, target network or memory would show here.
        due = flat(RUNS[name]["actions_after_update_6"])
        # SOAP's bases are free within equal eigenvalues, so rounding moves its steps further.
        tolerance = 1e-2 if "soap" in name else 1e-3
        np.testing.assert_allclose(acting(longer.policy, name), due, 0, tolerance)


def test_iov_keeps_the_shared_reward_that_was_its_only_one():
    assert resume("iov", updates=6).task.shared_reward
    assert read("runs/iov/world/task.json")["rewards"] == "shared"
    with pytest.raises(ppmarl.errors.ConfigError, match="rewards"):
        resume("iov", updates=8, env_args={"rewards": "own"})


@pytest.mark.parametrize("name", ["dp-sgd", "quadratic"])
def test_an_interrupted_run_finishes_on_the_rest_of_its_budget(name):
    ledger = f"runs/{name}/agent_0/ledger.json"
    spent = read(ledger)["uses"]
    run = resume(name)
    assert run.summary["updates"] == 8
    assert spent and read(ledger)["uses"] == {use: 2 * count for use, count in spent.items()}
    assert 3.9 < max(x["epsilon"] or 0 for x in run.summary["privacy"]) <= 4
    assert not np.array_equal(acting(run.policy, name), flat(RUNS[name]["actions"]))


def test_logs_train_a_new_run():
    run = ppmarl.train("logs", out="new", env_args={"folder": "logs"}, updates=2, hidden=[4])
    assert run.summary["rows_per_update"] == 30
    assert sorted(run.policy.actors) == ["drone_0", "drone_1", "drone_2"]


def test_a_sweep_reuses_its_results(cli):
    flags = [f"--set={key}={json.dumps(value)}" for key, value in TINY.items()]
    command = ["sweep", "drone", "--updates=2", "--vary=critic=sum", "--out=sweep", "--workers=1"]
    before = contents("sweep")
    code, out, _ = cli(*command, *flags, "--seeds=2", "--json")
    assert (code, json.loads(out)["rows"][0]["score"]) == (0, pytest.approx(EXPECTED["sweep"]))
    assert contents("sweep") == before
    code, _, error = cli(*command, *flags, "--seeds=3")
    assert (code, "another release" in error, contents("sweep")) == (2, True, before)


def test_an_audit_verifies_until_a_cell_is_changed(cli):
    code, out, _ = cli("audit", "--verify", "audit", "--json")
    assert (code, json.loads(out)["faults"]) == (0, [])
    report = Path("audit/audit.md")
    report.write_text(report.read_text().replace("| DDPG |", "| DDPG | 1", 1))
    assert cli("audit", "--verify", "audit")[0] == 1


def test_an_audit_resumes_unless_a_record_was_edited(cli, monkeypatch):
    from ppmarl.audit import controls, measure, records

    monkeypatch.setattr(measure, "_ATTACKED_ROWS", 16)
    monkeypatch.setattr(controls, "_ROWS", 16)
    asked = read("audit/request.json")["settings"]
    flags = [f"--set={key}={json.dumps(value)}" for key, value in asked.items()]
    command = ["audit", "drone", "--quick", "--out=audit", "--workers=1", *flags]
    before = contents("audit")
    assert cli(*command)[0] == 0
    assert contents("audit") == before
    records.record_path(Path("audit"), "PP-MARL-sum-0").unlink()
    assert (cli(*command)[0], cli("audit", "--verify", "audit")[0]) == (0, 0)
    record = records.read_record(Path("audit"), "DDPG-0")
    records.write_record(Path("audit"), "DDPG-0", record | {"score": 99.0})
    code, _, errors = cli(*command)
    assert (code, "DDPG, gains" in errors) == (2, True)


@pytest.mark.xdist_group("federation")
def test_an_unfinished_federation_finishes_under_new_identities(cli, launch):
    assert cli("provision", "keys", "--agents", 3)[0] == 0
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        coordinator, world = (f"127.0.0.1:{x.getsockname()[1]}" for x in free)
    settings = TINY | {"updates": 12, "checkpoint_every": 4}
    flags = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    agent = ["agent", "--coordinator", coordinator, "--world", world]
    roles = {
        "coordinator": ["coordinator", "drone", "--listen", coordinator],
        "world": ["world", "drone", "--listen", world],
    } | {f"agent_{n}": agent for n in range(3)}
    stored = read("federation/sites/coordinator/federation.json")
    parties = {}
    for name, role in roles.items():
        own = ["--identity", f"keys/{name}", "--out", f"federation/sites/{name}"]
        parties[name] = launch(Path.cwd(), [*role, *own, *flags, "--patience=120"], f"{name}.log")
    for name, party in parties.items():
        party.join(180)
        assert party.exitcode == 0, Path(f"{name}.log").read_text()
    for name in roles:
        record = read(f"federation/sites/{name}/federation.json")
        assert record["finished"] and record["run"] == stored["run"]
        assert "starts after update 4" in Path(f"{name}.log").read_text()
    assert read("federation/sites/world/summary.json")["updates"] == 12
    assert ppmarl.load_policy("federation/sites/agent_1", agents=["drone_1"]).actors
