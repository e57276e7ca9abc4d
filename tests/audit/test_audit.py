import csv
import json
import re
import shutil
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from conftest import tiny_flags

from ppmarl.audit import attacks, controls, measure, membership, records, scaling, table_one
from ppmarl.audit.approaches import BY_ALGORITHM, CLEAR, VARIANTS
from ppmarl.audit.counting import multiply_adds
from ppmarl.audit.formats import render, sections
from ppmarl.audit.table_one import run_audit, verify_audit
from ppmarl.errors import RunFolderError
from ppmarl.privacy.accounting import Mechanism
from ppmarl.protocol.party import Party
from ppmarl.runs.planning import make_plan
from ppmarl.runs.sweep import estimate
from ppmarl.schemes import Capability, plain

SMALL = {
    "updates": 2,
    "steps_per_update": 4,
    "rows": 1024,
    "copies": 256,
    "hidden": (6,),
    "critic_hidden": (2,),
    "eval_episodes": 50,
    **dict.fromkeys(("local_epochs", "actor_every", "epochs", "minibatches"), 1),
    "local_steps": 2,
    "network": "mlp",  # The q of the default network says little of absolute positions.
}
APPROACHES = (
    "DDPG MADDPG FedQ FACMAC PP-MARL MADDPG-HE1 PP-MARL-HE1 PP-MARL-HE2 PP-MARL-sum PPO-sum "
    "Default-clear Default-secagg Default-own-rewards"
)


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(scaling, "_AGENTS", (3, 8))
    monkeypatch.setattr(scaling, "_ROWS", (2048, 8192))
    monkeypatch.delitem(attacks.ATTACKS, "neural network")
    monkeypatch.setattr(measure, "_ATTACKED_ROWS", 2048)
    monkeypatch.setattr(measure, "_DECISIONS", 2)


@pytest.fixture
def audited(tmp_path_factory, brief):
    """An audit that was interrupted once, and what was measured after the interruption."""
    folder, measured = tmp_path_factory.mktemp("audit"), []

    def interrupt(name, done, jobs):
        if done == 2:
            raise KeyboardInterrupt

    options = {"quick": True, "settings": SMALL, "workers": 1}
    with pytest.raises(KeyboardInterrupt):
        run_audit("drone", folder, progress=interrupt, **options)
    document = run_audit("drone", folder, progress=lambda *x: measured.append(x), **options)
    return folder, document, measured


# One test, so that one worker of a parallel run pays for the audit.
def test_the_drone_audit(audited, tmp_path, cli):
    folder, document, measured = audited
    assert len(measured) == 12
    check_rows({row["approach"]: row for row in document["rows"]})
    check_secrets({row["approach"]: row for row in document["rows"]})
    # Two updates memorise nothing, so the control fails.
    assert "Membership inference was inconclusive" in (folder / "audit.md").read_text()
    check_verdicts(document)
    check_names_stay_text(document)
    check_verification(folder, tmp_path, cli)
    with pytest.raises(RunFolderError, match="another audit"):
        run_audit("drone", folder, quick=True)


def check_rows(rows):
    assert list(rows) == APPROACHES.split()
    share = {name: row["rmse_coordinator"] / row["blind_coordinator"] for name, row in rows.items()}
    assert share["MADDPG"] < 0.15
    assert share["PP-MARL"] < 0.97
    for name in ("MADDPG-HE1", "PP-MARL-HE1", "PP-MARL-HE2", "PP-MARL-sum"):
        assert share[name] == pytest.approx(1, abs=0.03)
    assert (
        rows["MADDPG-HE1"]["rmse_keyed_coordinator"]
        < 0.15 * rows["MADDPG-HE1"]["blind_coordinator"]
    )
    # Twelve coordinates uniform on a kilometre, and six movements of at most 150 m.
    assert 0.22 < rows["DDPG"]["blind_coordinator"] < 0.27
    assert rows["MADDPG-HE1"]["gains"] == rows["MADDPG"]["gains"]
    assert (rows["DDPG"]["bytes_per_update"], rows["PP-MARL-sum"]["decision_bytes"]) == (0, 0)
    assert rows["FedQ"]["decision_bytes"] > 3 * 2 * 17 * 4
    assert rows["PP-MARL"]["bytes_per_update"] == pytest.approx(3 * 4 * 4 * 1024, rel=0.02)
    assert rows["PP-MARL-sum"]["scheme_calls"] == {
        "encrypt": 3,
        "load": 3,
        "add": 2,
        "reply": 1,
        "decrypt": 3,
    }


def check_secrets(rows):
    for name in ("MADDPG", "FACMAC", "PP-MARL"):
        assert rows[name]["reward_r2_coordinator"] > 0.9
    for name in ("PP-MARL-HE1", "PP-MARL-sum", "PPO-sum", "Default-secagg", "Default-own-rewards"):
        assert rows[name]["inconclusive"] == []
        assert max(rows[name][f"{secret}_r2_coordinator"] for secret in ("reward", "q")) < 0.04
    assert rows["PP-MARL-HE2"]["q_r2_collusion"] > 0.99  # A learned critic has no masks.
    assert rows["DDPG"]["rmse_messages_add"] == 0
    assert (
        rows["PP-MARL-sum"]["reward_r2_alone"]
        > 0.9
        > rows["Default-own-rewards"]["reward_r2_alone"]
    )


def check_verdicts(document):
    [table] = [x for x in sections(document) if x.title == "Table I, measured"]
    cells = {line[0]: dict(zip(table.header, line, strict=True)) for line in table.rows}
    for row in document["rows"]:
        read, share = cells[row["approach"]]["The coordinator read"], row["reward_r2_coordinator"]
        assert (f"{share:.0%} of rewards" in read) == (share >= 0.02)
        assert row["not_measured"] == {}
    assert "of rewards" in cells[CLEAR]["The coordinator read"] and "Private" not in table.header
    rows = [x | {"shortened": x["approach"] != CLEAR} for x in document["rows"]]
    marked = [
        line[0] for line in sections(document | {"rows": rows})[1].rows if "(cut" in str(line)
    ]
    assert set(cells) - set(marked) == {CLEAR}
    assert cells["MADDPG"]["Sent"] == "observations, actions, rewards"
    opened = [name for name, x in cells.items() if "key opens" in x["The coordinator read"]]
    assert opened == ["MADDPG-HE1", "PP-MARL-HE1", "PP-MARL-HE2"]  # They have no masks.


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = Counter(), ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1

    def handle_data(self, data):
        self.text += data


def check_names_stay_text(document):
    name = r"=cmd|<script>alert(1)</script> \input{x} 100% a_b"
    rows = [document["rows"][0] | {"not_run": "@agent <img src=x>"}, *document["rows"][1:]]
    files = render(document | {"task": name, "scheme": "-x", "rows": rows}, {})
    page = Tags(files["audit.html"])
    assert (page.tags["script"], page.tags["img"], name in page.text) == (0, 0, True)
    first = next(csv.DictReader(files["audit.csv"].splitlines()))
    assert (first["task"], first["scheme"], first["not_run"][:3]) == (f"'{name}", "'-x", "'@a")
    assert r"\textbackslash{}input\{x\} 100\% a\_b" in files["audit.tex"]
    assert r"=cmd\|\<script\>" in files["audit.md"]


def check_verification(folder, tmp_path, cli):
    assert cli("audit", "--verify", folder)[0] == 0
    assert not re.search(r"https?://", (folder / "audit.html").read_text())

    def after(change):
        copy = shutil.copytree(
            folder, tmp_path / "copy", dirs_exist_ok=True, ignore=lambda *_: ["runs"]
        )
        change(copy)
        code, _, errors = cli("audit", "--verify", copy)
        assert code == 1
        return errors

    def edit_cell(copy):
        document = json.loads((copy / "audit.json").read_text())
        document["rows"][1]["gains"] += 1
        (copy / "audit.json").write_text(json.dumps(document))

    def edit_record(copy):
        record = records.read_record(copy, "MADDPG-0")
        record["attacks"]["coordinator"]["guess"][0] += 1
        records.write_record(copy, "MADDPG-0", record)

    def edit_steps(copy):
        record = records.read_record(copy, "Default-clear-0")
        records.write_record(copy, "Default-clear-0", record | {"steps": 1})

    def swap(copy):
        for suffix in (".json", ".safetensors"):
            shutil.copy(copy / f"records/PP-MARL-0{suffix}", copy / f"records/DDPG-0{suffix}")

    assert "Default-clear-0, steps: it says 1, and record PP-MARL-sum-0" in after(edit_steps)
    assert "record DDPG-0, name: it says 'PP-MARL-0'" in after(swap)
    assert "MADDPG, gains" in after(edit_cell)
    assert "MADDPG, rmse_coordinator" in after(edit_record)
    assert "damaged" in after(lambda copy: records.record_path(copy, "FedQ-0").unlink())
    for name in ("audit.csv", "audit.md", "audit.tex", "audit.html"):
        text = (folder / name).read_bytes().replace(b"FACMAC", b"FACMAD", 1)
        assert name in after(lambda copy: (copy / name).write_bytes(text))  # noqa: B023


def test_rows_that_cannot_run_say_why_and_the_others_come_out(cli, tmp_path, monkeypatch, brief):
    monkeypatch.setattr(plain.Plain, "capabilities", frozenset({Capability.ADD, Capability.SCALE}))
    monkeypatch.setattr(measure, "_ATTACKED_ROWS", 128)
    monkeypatch.setattr(controls, "_ROWS", 128)
    monkeypatch.delitem(membership.ARMS, membership.PROTECTED)
    monkeypatch.setattr(attacks, "ATTACKS", {"ridge": attacks.ridge})
    steps = dict.fromkeys(("local_steps", "local_epochs", "minibatches", "epochs"), 1)
    flags = tiny_flags(updates=1, rows=128, steps_per_update=8, **steps)
    command = ["audit", "toy_envs:Leavers", "--quick", "--scheme", "none", "--workers", 1, "--json"]
    rows = {row["approach"]: row for row in json.loads(cli(*command, *flags)[1])["rows"]}
    assert "needs one Discrete action" in rows["FedQ"]["not_run"]
    assert "cannot run the relu critic" in rows["PP-MARL-HE1"]["not_run"]
    assert rows["PP-MARL-sum"]["gains"] == pytest.approx((6 + 3 + 5) / 3, rel=1e-5)
    assert rows["PP-MARL-sum"]["public"].startswith("unencrypted")
    assert "Default-own-rewards" not in rows
    [folder] = tmp_path.glob("runs/audit-*")
    assert verify_audit(folder) == []


@pytest.mark.parametrize("env", ["drone", "iov", "toy_envs:Toy"])
def test_the_default_row_has_the_settings_of_plain_training(env):
    plain = make_plan(env, {})
    request, _ = table_one._request(env, "ckks", 1, True, {})
    default = BY_ALGORITHM[request.algo]
    configs = [
        make_plan(env, measure._settings(request, x, 0)).session.config for x in (default, CLEAR)
    ]
    assert configs[0].flat() == plain.session.config.flat()
    assert configs[1].flat() == configs[0].flat() | {"scheme": "none", "dp": "none"}
    assert request.steps < measure.steps_of(plain)
    assert set(request.whole) == ({default, *VARIANTS} if ":" not in env else set())
    plans = {x: make_plan(env, measure._settings(request, x, 0)) for x in request.rows[-5:]}
    assert {measure.steps_of(x) for name, x in plans.items() if name in VARIANTS} == {
        measure.steps_of(plain)
    }
    assert all(measure.steps_of(x, measure.FEWEST_UPDATES) <= request.steps for x in plans.values())


@pytest.mark.parametrize("settings", [{"critic": "relu", "release_every": 2}, {"algo": "facmac"}])
def test_byte_counts_equal_a_count_at_the_recipients(train, monkeypatch, settings):
    counted, receive = [], Party.receive

    def counting(party, sender, data):
        counted.append(len(data) * ("world" not in (sender, party.name)))
        return receive(party, sender, data)

    monkeypatch.setattr(Party, "receive", counting)
    summary = train(**settings).summary
    assert sum(counted) == 2 * summary["bytes_per_update"] + sum(summary["bytes"]["setup"].values())


def test_the_strongest_attack_finds_a_curved_dependence_and_none_in_noise():
    torch.manual_seed(0)
    views = np.random.default_rng(0).uniform(-1, 1, (2, 2000, 3))
    truths = np.abs(views[..., :1]) * np.abs(views[..., 1:2])
    _, guess = attacks.strongest_attack(views[0], truths[0], views[1], truths[1])
    assert attacks.rmse(guess, truths[1]) < 0.1 * truths.std()
    _, guess = attacks.strongest_attack(views[0, :, 2:], truths[0], views[1, :, 2:], truths[1])
    assert attacks.rmse(guess, truths[1]) == pytest.approx(truths[1].std(), rel=0.02)


def test_differencing_recovers_a_row_exactly_unless_the_loss_is_noised():
    errors = np.random.default_rng(0).uniform(size=1000)
    found = attacks.difference_losses(errors, {"bare": None, "noised": Mechanism("laplace", 10)})
    assert attacks.rmse(found["bare"], found["truth"]) < 1e-9
    assert attacks.rmse(found["noised"], found["truth"]) == pytest.approx(
        found["truth"].std(), rel=0.02
    )


def test_multiply_adds_and_intervals_match_hand_arithmetic():
    layer = torch.nn.Linear(3, 5)
    assert (
        multiply_adds(lambda: torch.autograd.grad(layer(torch.ones(7, 3)).sum(), layer.weight))
        == 2 * 105
    )
    assert estimate([1, 2, 3]) == pytest.approx((2, 4.303 / 3**0.5), rel=1e-3)
