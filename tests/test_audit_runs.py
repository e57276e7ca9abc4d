"""`audit --run`, and what keeps a finished audit from being changed."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import tiny_flags

from ppmarl.audit import attacks, checks, controls, measure, records
from ppmarl.audit.cells import compute
from ppmarl.audit.formats import render

LOTTERY = "toy_envs:Lottery"
AUDIT = ("audit", "--run", "run", "--out", "audit")


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(attacks, "ATTACKS", {"ridge": attacks.ridge})
    monkeypatch.setattr(measure, "_ATTACKED_ROWS", 256)
    monkeypatch.setattr(measure, "_DECISIONS", 2)
    monkeypatch.setattr(controls, "_ROWS", 256)


@pytest.fixture
def trained(cli):
    def train(*arguments, **settings):
        flags = tiny_flags(updates=1, rows=256, local_steps=1, local_epochs=1, **settings)
        assert cli("train", *arguments, "--out=run", *flags)[0] == 0

    return train


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def edit(**changes):
    folder = Path("audit")
    records.write_record(folder, "Run-0", records.read_record(folder, "Run-0") | changes)


def forge(**changes):
    """The record, its receipt and the reports, all in step."""
    folder = Path("audit")
    checks.store(folder, "Run-0", records.read_record(folder, "Run-0") | changes)
    for name, text in render(compute(folder, records.read_request(folder)), {}).items():
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    "settings",
    [{"dp": "sgd", "sample_episodes": 16, "memory_episodes": 16}, {"critic": "linear"}],
)
def test_a_run_is_audited_under_its_own_settings_and_left_as_it_was(cli, trained, settings):
    trained("drone", **settings)
    before, summary = contents("run"), json.loads(Path("run/summary.json").read_text())
    code, out, _ = cli("audit", "--run", "run", "--json")
    [row] = json.loads(out)["rows"]
    assert (code, row["inconclusive"], contents("run")) == (0, [], before)
    assert row["gains"] == pytest.approx(summary["score"], rel=1e-5)
    assert all(row["settings"][key] == x for key, x in settings.items() if key in row["settings"])
    assert (
        row["reward_r2_coordinator"] < 0.2 < row["reward_r2_teammate"] <= row["reward_r2_collusion"]
    )
    assert json.loads(out)["provenance"]["libraries"] == summary["provenance"]["libraries"]


def test_an_attack_whose_control_fails_is_inconclusive(cli, trained):
    """Federated averaging sends weights, and no attack here reads rewards in those."""
    trained(LOTTERY, "--algo=fedavg", average_every=1)
    code, out, _ = cli(*AUDIT, "--env", LOTTERY)
    [row] = json.loads(Path("audit/audit.json").read_text())["rows"]
    assert (code, "reward_r2_coordinator" in row["inconclusive"]) == (0, True)
    assert "not conclusively" in " ".join(out.split()) and "inconclusive" in out


def test_bad_input_names_its_cause_and_changes_nothing(cli, trained):
    trained(LOTTERY, "--env-arg=steps=4")

    def refusal(*flags, command=AUDIT):
        before = contents()
        code, _, errors = cli(*command, *flags)
        assert (code, contents(), Path("audit").exists()) == (2, before, False)
        return errors

    assert "name that task with --env" in refusal()
    assert "cannot audit this run on toy_envs:Toy" in refusal("--env=toy_envs:Toy")
    assert "drone" in refusal("--env=drone")
    assert "env_args steps = 5" in refusal("--env", LOTTERY, "--env-arg=steps=5")
    assert "rows cannot be set" in refusal("--env", LOTTERY, "--set=rows=8")
    assert "go with a task" in refusal("--quick")
    assert "not a run folder" in refusal(command=("audit", "--run", "nowhere"))
    next(Path("run/agent_1").glob("checkpoint-*")).write_bytes(b"torn")
    assert "cannot read run/agent_1/checkpoint" in refusal("--env", LOTTERY)
    shutil.rmtree("run/agent_1")
    assert "lacks agent_1's" in refusal("--env", LOTTERY)
    Path("run/summary.json").unlink()
    assert "unfinished" in refusal("--env", LOTTERY)


def test_repeating_the_command_on_an_edited_record_is_refused(cli, trained):
    trained("drone", scheme="secagg")
    assert cli(*AUDIT)[0] == 0
    honest = contents("audit")

    def refusal():
        before = contents("audit")
        code, _, errors = cli(*AUDIT)
        assert (code, contents("audit")) == (2, before)
        assert cli("audit", "--verify", "audit")[0] == 1
        for path, data in honest.items():
            path.write_bytes(data)
        return errors

    assert (cli(*AUDIT)[0], contents("audit")) == (0, honest)
    secrets = records.read_record(Path("audit"), "Run-0")["secrets"]
    secrets["teammate"] = secrets["coordinator"]
    edit(secrets=secrets)
    for report in Path("audit").glob("audit.*"):
        report.unlink()
    assert "Run-0, reward_r2_teammate" in refusal()
    forge(score=99.0)
    assert "Run-0, gains: it says 99.0, and its run gives" in refusal()
    edit(secrets=3)
    assert "damaged" in refusal()
    edit(score=99.0)
    Path("audit/records/Run-0.json").unlink()
    assert json.loads(cli(*AUDIT, "--json")[1])["rows"][0]["gains"] < 30  # Measured again.


def test_a_signature_shows_a_forgery_that_all_else_would_pass(cli, trained, monkeypatch):
    def faults(*flags):
        return " ".join(
            json.loads(cli("audit", "--verify", "audit", "--json", *flags)[1])["faults"]
        )

    def sign(identity):
        return cli("audit", "--sign", "audit", "--identity", identity)

    trained("drone", scheme="secagg")
    cli(*AUDIT), cli("provision", "others"), shutil.rmtree("run")
    (passphrase := Path("passphrase")).write_text("a long passphrase")
    passphrase.chmod(0o600)
    monkeypatch.setenv("PPMARL_PASSPHRASE_FILE", str(passphrase))
    assert cli("provision", "keys", "--agents=1", "--passphrase")[0] == 0
    roster = "--roster=keys/roster.json"
    assert "nobody has signed" in faults(roster)

    assert (sign("keys/agent_0")[0], faults(), faults(roster)) == (0, "", "")
    assert "Signed by agent_0" in cli("audit", "--verify", "audit", roster)[1]
    signed = contents("audit")
    passphrase.write_text("another passphrase")
    code, _, errors = sign("keys/world")
    assert (code, "passphrase" in errors, contents("audit")) == (2, True, signed)

    forge(score=99.0)
    assert "audit.json has changed since agent_0 signed it" in faults()
    assert (sign("others/agent_0")[0], faults()) == (0, "")  # Anyone can make a roster.
    assert "not made with its key on the roster" in faults(roster)
    signature = Path("audit/signatures/agent_0/signature.json")
    signature.write_text(signature.read_text().replace('"date": "2', '"date": "1'))
    assert "not made with its key" in faults()
    signature.write_text("{")
    assert "damaged" in faults()

    edit(score=5.0)
    code, _, errors = sign("others/world")
    assert (code, "cannot be signed" in errors) == (2, True)
