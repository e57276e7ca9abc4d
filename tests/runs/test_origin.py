"""Starting from an earlier run, what its ledgers carry over, and the signal of quality on logs."""

import functools
import json
import tarfile

import numpy as np
import pytest
import torch
from conftest import OPEN, ROOT
from gymnasium import spaces
from helpers import BOX, write_uniform_logs

import ppmarl
from ppmarl.errors import ConfigError
from ppmarl.nn.actor import Actor
from ppmarl.runs.folder import RunFolder
from ppmarl.runs.quality import LogGain
from ppmarl.simulation.logs import read_logs

STILL = {"actor_lr": 1e-12, "critic_lr": 1e-12, "updates": 1, "seed": 5}
NOISED = {"dp": "reward", "reward_range": (-2, 2), "rows": 32, "hidden": [4], "updates": 1}


def learned(run, party="agent_0"):
    folder = RunFolder(run)
    return folder.read_checkpoint(party, folder.read_manifest().checkpoint.update, None)


def assert_same_networks(first, second):
    for network in ("policy", "critic"):
        for name in (x for x in first[network] if x.startswith("online.")):
            np.testing.assert_allclose(second[network][name], first[network][name], 0, 1e-6)


@pytest.mark.parametrize(
    ("earlier", "later"), [("ppmarl", None), ("ippo", "ppo"), ("fedavg", None)]
)
def test_a_run_starts_with_the_earlier_networks_and_none_of_its_rows(train, earlier, later):
    if later == "ppo":
        train = functools.partial(train, rows=None, memory_rows=None)
    first = train(algo=earlier, hidden=(6,), updates=4)
    second = train(start_from=first.path, algo=later, hidden=None, **STILL)
    before, after = (learned(run.path)["learner"] for run in (first, second))
    assert_same_networks(before, after)
    assert second.summary["algo"] == (later or earlier)
    assert "come from an earlier run" in second.statement.text().replace("\n  ", " ")
    if "memory" in after:
        assert after["memory"]["added"] < before["memory"]["added"]
    with pytest.raises(AssertionError):
        assert_same_networks(
            before, learned(train(algo=earlier, hidden=(6,), **STILL).path)["learner"]
        )


def test_a_global_critic_is_taken_over_too(train):
    first = train(critic="linear", release_every=1, **OPEN)
    runs = first, train(start_from=first.path, **OPEN, **STILL), train(critic="linear", **OPEN)
    trained, taken, fresh = (learned(run.path, "coordinator")["weights"] for run in runs)
    np.testing.assert_equal(taken, trained)
    with pytest.raises(AssertionError):
        np.testing.assert_equal(fresh, trained)


def test_a_run_of_0_2_0_can_be_started_from(train, tmp_path):
    with tarfile.open(ROOT / "tests/data/stored-0.2.0.tar.xz") as packed:
        packed.extractall(tmp_path, filter="data")
    stored = tmp_path / "runs/dp-sgd"
    run = train(start_from=stored, hidden=None, **STILL)
    pairs = zip(
        *(x.actor("drone_1").parameters() for x in (run.policy, ppmarl.load_policy(stored))),
        strict=True,
    )
    assert all(torch.allclose(*pair, atol=1e-6) for pair in pairs)


def test_a_start_that_cannot_work_names_the_cause_and_writes_nothing(cli, train, tmp_path):
    first = train(**OPEN).path
    for cause, flags in {
        "drone_0's spaces in this task differ": ["drone", "--env-arg=drones=4"],
        "it has hidden = [8], and this run [9]": ["drone", "--set=hidden=[9]"],
        "from algo ppmarl do not fit": ["drone", "--algo=ppo"],
        "it has agents": ["toy_envs:Masked"],
        "not a run folder": ["drone", "--from=nowhere"],
    }.items():
        code, _, error = cli("train", "--from", first, *flags, "--out=new", "--updates=1")
        assert code == 2 and cause in error and not (tmp_path / "new").exists()
    with pytest.raises(ConfigError, match="began with new networks"):
        train(out=first, resume=True, start_from=train(**OPEN).path, **OPEN)


def epsilon(run):
    return max(x["epsilon"] or 0 for x in run.summary["privacy"])


def test_a_ledger_follows_the_logs_from_run_to_run(cli, tmp_path):
    def train(out, logs, earlier=None, **given):
        given = NOISED | given | {"start_from": earlier and earlier.path}
        return ppmarl.train("logs", out=tmp_path / out, env_args=logs, **given)

    old, new = (
        write_uniform_logs(tmp_path / "old"),
        write_uniform_logs(tmp_path / "new", "bcde", first=40),
    )
    first = train("1", old)
    with pytest.raises(ConfigError, match="cost epsilon 4 already"):
        train("2", old, first)
    with pytest.raises(ConfigError, match="keep --dp reward"):
        train("2", old, first, dp="none")
    with pytest.raises(ConfigError, match="would give a member away"):
        train("2", write_uniform_logs(tmp_path / "overlapping", "abcd", first=39), first, epsilon=1)
    assert not (tmp_path / "2").exists()
    second = train("2", old, first, epsilon=1)
    third = train("3", new, second, **STILL)  # One leaves, and two join, on rows of their own.
    fourth = train("4", old, third, epsilon=2)  # b and c still know what the old rows have cost.
    assert [epsilon(x) for x in (first, second, third, fourth)] == pytest.approx([4, 5, 4, 7], 1e-3)
    assert_same_networks(
        learned(second.path, "agent_1")["learner"] | {"critic": {}}, learned(third.path)["learner"]
    )
    status = json.loads(cli("status", second.path, "--json")[1])
    assert status["spent"]["a"]["reward"]["epsilon"] == pytest.approx(5, 1e-3)
    assert (status["state"], status["inherited"]) == ("finished", ["a", "b", "c"])


class Rule(torch.nn.Module):
    def __init__(self, rule):
        super().__init__()
        self.forward = rule


@pytest.mark.parametrize(
    ("action", "pay", "rule", "gain"),
    [
        # Playing sign(o) where o·a is paid earns E|o|, and uniform play nothing.
        (BOX, lambda o, a: o * a, lambda o: 99 * o, 0.5),
        (BOX, lambda o, a: o * a, lambda o: -99 * o, -0.5),
        (BOX, lambda o, a: o**2, lambda o: 99 * o, 0),
        # Always the one paid choice in three, against a third of the time.
        (spaces.Discrete(3), lambda o, a: [a == 2], lambda o: o * 0 + torch.arange(3), 2 / 3),
    ],
)
def test_the_gain_over_a_log_matches_exact_maths(tmp_path, action, pay, rule, gain):
    write_uniform_logs(tmp_path, "a", steps=1500, action=action, pay=pay)
    [(spec, log)] = read_logs(tmp_path).items()
    found = LogGain(Actor(spec, Rule(rule)), log, discount=0.5)()
    assert abs(found.mean - gain) < 3 * found.error < 0.1


def test_training_on_logs_shows_each_agent_its_gain_and_publishes_none(cli, tmp_path):
    logs = write_uniform_logs(tmp_path / "logs", steps=400)
    flags = ["--scheme=none", "--dp=none", "--set=actor_lr=0.02", "--set=critic_lr=0.02"]
    _, out, _ = cli(
        "train",
        "logs",
        f"--env-arg=folder={logs['folder']}",
        "--updates=25",
        "--set=discount=0",
        *flags,
        "--out=run",
    )
    gains = json.loads(cli("status", "run", "--json")[1])["log_gain"]
    assert "Gain over c's log" in out and all(0.3 < gains[x]["mean"] < 0.6 for x in "abc")
    assert "log_gain" not in (tmp_path / "run/summary.json").read_text()
