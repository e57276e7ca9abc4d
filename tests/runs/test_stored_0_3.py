"""What ppmarl 0.3.0 wrote still opens.

tests/data/write_stored_0_3.py made the archive, and recorded what 0.3.0 did with each folder.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from helpers import assert_keeps_guarantees, contents, flat, read, stored_rewards

import ppmarl
from ppmarl.federation.rehearsal import rehearse
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.sweep import sweep_grid

ARCHIVE = ROOT / "tests/data/stored-0.3.0.tar.xz"
with tarfile.open(ARCHIVE) as packed:
    EXPECTED = json.load(packed.extractfile("expected.json"))
RUNS, SETTINGS = EXPECTED["runs"], EXPECTED["settings"]
STOPPED = [name for name in RUNS if name != "sampled"]


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as packed:
        packed.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def acts_as_stored(policy, name):
    policy.reset(0)
    seen = RUNS[name]["observations"]
    actions = [policy({x: np.float32(values) for x, values in each.items()}) for each in seen]
    return np.allclose(flat(actions), flat(RUNS[name]["actions"]), 0, 1e-6)


def resume(name, **settings):
    return ppmarl.train(RUNS[name]["env"], out=f"runs/{name}", resume=True, **settings)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_acts_and_scores_as_it_did_and_reading_changes_no_file(name):
    folder, env = f"runs/{name}", RUNS[name]["env"]
    before = contents(folder)
    assert acts_as_stored(ppmarl.load_policy(folder), name)
    score = ppmarl.evaluate(folder, env="drone" if env == "logs" else env)["score"]
    assert score == pytest.approx(RUNS[name]["score"], 1e-4)
    assert contents(folder) == before


def test_the_best_policy_opens_and_still_samples():
    assert ppmarl.load_policy("runs/sampled", best=True).sampled


@pytest.mark.parametrize("name", ["ppo-shared", "off-policy-own", "logs"])
def test_a_checkpoint_holds_the_policy(name):
    assert acts_as_stored(resume(name, updates=4).policy, name)


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_finishes_from_its_checkpoint(name):
    def weights():
        actors = ppmarl.load_policy(f"runs/{name}").actors.values()
        return flat([{key: x.detach() for key, x in own.named_parameters()} for own in actors])

    before, updates = weights(), []
    run = resume(name, progress=lambda progress: updates.append(progress.update))
    assert (updates, run.summary["updates"]) == ([5, 6, 7, 8], 8)
    assert not np.array_equal(weights(), before)
    assert all((x["epsilon"] or 0) <= 4 for x in run.summary["privacy"])


def test_a_ledger_goes_on_from_what_was_spent():
    ledger = "runs/linear/agent_0/ledger.json"
    spent = read(ledger)["uses"]
    resume("linear")
    assert spent and read(ledger)["uses"] == {use: 2 * count for use, count in spent.items()}


def test_a_finished_run_is_extended_or_starts_another():
    stored = read("runs/sampled/summary.json")
    assert_keeps_guarantees(resume("sampled", updates=6).summary, stored)
    run = ppmarl.train("toy_envs:Favour", start_from="runs/ppo-own", out="new", updates=1, copies=2)
    assert read(run.path / "run.json")["inherited"] == ["a", "b"]


def test_a_run_that_starts_from_one_on_logs_keeps_its_cover():
    arguments = RunFolder("runs/logs").read_arguments()
    run = ppmarl.train("logs", start_from="runs/logs", out="new", updates=1, env_args=arguments)
    assert not np.array_equal(stored_rewards("runs/logs"), run.task.logs[0].reward)
    np.testing.assert_array_equal(stored_rewards("new"), stored_rewards("runs/logs"))


def test_a_sweep_shows_its_results():
    before, varied = contents("sweep"), {"epochs": [1]}
    [row] = sweep_grid("toy_envs:Favour", Path("sweep"), varied, SETTINGS["sweep"], 2, workers=1)
    assert row["score"] == pytest.approx(EXPECTED["sweep"])
    assert contents("sweep") == before


def test_a_comparison_shows_its_results():
    stored, settings = read("comparison/comparison.json"), SETTINGS["comparison"]
    shown = ppmarl.compare(
        "toy_envs:Favour", seeds=2, out="comparison", progress=pytest.fail, **settings
    )
    for name, arm in stored["arms"].items():
        assert {key: shown["arms"][name][key] for key in arm} == arm
    assert all(
        x.items() <= shown["differences"][key].items() for key, x in stored["differences"].items()
    )
    assert shown["member_gains"] == stored["member_gains"]


@pytest.mark.parametrize("folder", ["audit", "run-audit"])
def test_an_audit_verifies_until_a_cell_is_changed(cli, folder):
    code, out, _ = cli("audit", "--verify", folder, "--json")
    assert (code, json.loads(out)["faults"]) == (0, [])
    report = Path(folder, "audit.csv")
    report.write_text(report.read_text().replace("0", "1"))
    assert cli("audit", "--verify", folder)[0] == 1


def test_a_signature_holds_under_its_roster(cli):
    roster = "--roster=run-audit/signatures/agent_0"
    assert cli("audit", "--verify", "run-audit", roster)[0] == 0
    assert cli("audit", "--verify", "audit", roster)[0] == 1


@pytest.mark.xdist_group("federation")
def test_an_unfinished_federation_finishes(fork_server):
    record = "federation/sites/agent_1/federation.json"
    stored, curve = read(record), Path("federation/sites/world/world/metrics.csv")
    first_updates = curve.read_text().splitlines()[:5]
    summary = rehearse("drone", out="federation", resume=True, **SETTINGS["federation"])
    assert summary["updates"] == 12
    assert read(record)["finished"] and read(record)["run"] == stored["run"]
    assert curve.read_text().splitlines()[:5] == first_updates
