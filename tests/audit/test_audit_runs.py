"""`audit --run`, and what keeps a finished audit from being changed."""

import json
import re
import shutil
from pathlib import Path

import pytest
import toy_schemes
from conftest import tiny_flags

from ppmarl.audit import attacks, checks, controls, measure, records
from ppmarl.audit.cells import compute
from ppmarl.audit.formats import render
from ppmarl.schemes import registry
from ppmarl.schemes.secagg import SecAgg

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
        rows = {} if settings.get("dp") == "sgd" else {"rows": 256}
        flags = tiny_flags(updates=1, **rows, local_steps=1, local_epochs=1, **settings)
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


def audited(cli, env=LOTTERY):
    """The row, and what was printed."""
    code, out, errors = cli(*AUDIT, "--env", env)
    assert (code, cli("audit", "--verify", "audit")[0]) == (0, 0), errors
    return json.loads(Path("audit/audit.json").read_text())["rows"][0], " ".join(out.split())


def test_an_attack_whose_control_fails_is_inconclusive(cli, trained, monkeypatch):
    monkeypatch.setattr(controls, "InsecureTwoTimePad", SecAgg)
    trained(LOTTERY, "--algo=ppmarl", scheme="secagg")
    row, out = audited(cli)
    assert "reward_r2_coordinator" in row["inconclusive"] and "Coordinator inconclusive" in out
    assert "Not in these attacks: it read" not in out


@pytest.mark.parametrize("every", [1, 7])
def test_an_attack_with_nothing_to_read_is_not_measured(cli, trained, every):
    """Federated averaging sends weights, and no attack here reads rewards in those."""
    trained(LOTTERY, "--algo=fedavg", average_every=every)
    row, out = audited(cli)
    assert set(row["not_measured"]) == {"coordinator", "teammate", "collusion"}
    assert (row["reward_r2_coordinator"], row["rmse_coordinator"]) == (None, None)
    assert "Coordinator not measured" in out and "nothing measurable" not in out


class OneKey(toy_schemes.Padded):
    def __init__(self):
        super().__init__(repr)


@pytest.mark.parametrize("scheme", [f"{__name__}:OneKey", "toy_schemes:Masking"])
def test_a_plug_in_never_passes_collusion_for_want_of_an_attack(cli, trained, monkeypatch, scheme):
    monkeypatch.setattr(registry, "_table", lambda: {"words": scheme})
    trained(LOTTERY, "--algo=ppmarl", "--env-arg=sizes=[1,1,1]", scheme="words")
    row, out = audited(cli)
    assert "collusion added nothing" not in out
    if "OneKey" in scheme:
        assert "Yes: one member's key opens another's upload" in out and not row["not_measured"]
    else:
        assert "Both in collusion not measured" in out and "Not measured: a member's key" in out
        assert (row["reward_r2_collusion"], row["key_opens_uploads"]) == (None, False)
        assert "reward_r2_collusion" in row["inconclusive"]


def test_the_answer_says_that_a_watching_teammate_finds_a_reward_function(cli, trained):
    trained("toy_envs:Favour", "--algo=ppmarl", scheme="secagg")
    row, out = audited(cli, "toy_envs:Favour")
    assert f"{row['reward_function_sums']:.2f} from the sums" in out
    assert "Attacks on a reward function" in Path("audit/audit.md").read_text()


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


def test_a_signed_report_names_its_signers_and_verifies_without_records(cli, trained):
    def verify():
        return cli("audit", "--verify", "audit", "--roster=keys/roster.json")

    trained("drone", scheme="secagg")
    cli(*AUDIT), cli("provision", "keys", "--agents=2")
    unsigned, page = shutil.copytree("audit", "unsigned"), Path("audit/audit.html")
    for signer in ("agent_0", "agent_1", "agent_0"):
        assert cli("audit", "--sign", "audit", "--identity", f"keys/{signer}")[0] == 0
    signed = contents("audit")
    assert re.findall(r"Signed by (\w+)", page.read_text()) == ["agent_0", "agent_1"]
    assert (cli(*AUDIT)[0], verify()[0], contents("audit")) == (0, 0, signed)

    for folder in ("audit", unsigned):
        shutil.rmtree(Path(folder, "records"))
    code, out, _ = verify()
    assert (code, "no cell was recomputed" in out, "Signed by agent_1" in out) == (0, True, True)
    code, _, errors = cli("audit", "--verify", unsigned)
    assert (code, "without its records" in errors) == (1, True)
    assert cli("audit", "--sign", "audit", "--identity", "keys/world")[0] == 2
    for old, new in ((b"by agent_1", b"by world"), (b"%", b"0%")):
        page.write_bytes(signed[page].replace(old, new))
        assert "audit.html has changed since agent_0 signed it" in verify()[2]
    page.write_bytes(signed[page])
    shutil.rmtree("audit/signatures/agent_1")  # The page would name one who has not signed.
    assert verify()[0] == 1
