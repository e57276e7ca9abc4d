"""What teammates, the coordinator and a run's files can learn. Each attack has a control."""

import copy
import json
import shutil
import stat

import numpy as np
import pytest
import toy_envs
from conftest import OPEN, make_driver
from helpers import write_drone_logs
from scipy import stats

import ppmarl
from ppmarl.algorithms.replaying import ReplayLearner
from ppmarl.audit import attacks
from ppmarl.audit.leakage import Attacker, exposure
from ppmarl.errors import PpmarlError, RunFolderError
from ppmarl.federation.terms import check_sharing
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import make_plan
from ppmarl.team import signal

ROWS = 8192
SIZES = {
    "ppmarl": {"copies": 32, "steps_per_update": ROWS // 32, "rows": ROWS, "memory_rows": ROWS},
    "ppo": {"copies": 32, "steps_per_update": ROWS // 32},
}


def lottery(algo, **arguments):
    """Parties with a rollout of unpredictable rewards, and each one's raw rewards and presence."""
    settings = {"algo": algo, "hidden": [4], "env_args": arguments, **SIZES[algo]}
    parties = Parties.on_trial(make_plan(toy_envs.Lottery, settings))
    parties.set_up()
    for agent in parties.agents:  # An untrained critic's errors would only help to hide rewards.
        critic = agent.learner.networks()[1]
        critic.weights.zero_(), critic.target_weights.zero_()
    return parties, *play(parties)


def play(parties):
    frames = []
    parties.tap = frames.append
    parties.collect(ROWS // 32)
    parties.tap = None

    def column(kind, field):
        told = [x for x in frames if x.kind == kind]
        return [
            np.concatenate(
                [getattr(x.frame.message, field) for x in told if x.recipient == name] or [[]]
            )
            for name in parties.plan.session.addresses
        ]

    return column("Outcome", "rewards"), column("Observe", "present")


def others_total(parties, round_id):
    """What the first agent reads in each row, once it has taken out its own term."""
    reader, heard = parties.agents[0], []
    add = type(reader.link).sum

    def listening(values, bound):
        total = yield from add(reader.link, values, bound)
        heard.append(total - values)
        return total

    reader.link.sum = listening
    parties.exchange(round_id)
    if not isinstance(reader.learner, ReplayLearner):
        return heard[-1]
    by_row = np.zeros(ROWS + 1)
    by_row[reader.learner.memory.sampled_places(reader.link.sampling_secret, round_id)] = heard[-1]
    return by_row[:ROWS]


@pytest.fixture(autouse=True)
def without_networks(monkeypatch):
    monkeypatch.delitem(attacks.ATTACKS, "neural network")


def r_squared(view, truth):
    """The audit's attack on one column, with each row as an episode of its own."""
    rows = len(truth)
    table = {"view": view[:, None], "reward": truth[:, None, None], "episode": np.arange(rows)}
    attacker = Attacker(table | {"present": np.ones((rows, 1), bool)})
    return exposure(attacker.on_secrets(["view"], 1, ["reward"])["reward"])


@pytest.mark.parametrize(
    ("algo", "task"),
    [
        ("ppmarl", {}),
        ("ppo", {"draw": "coin"}),
        ("ppmarl", {"sizes": [1, 1, 1], "leaver": "p_2"}),
        ("ppo", {"sizes": [1, 10, 1]}),
    ],
)
def test_no_member_predicts_more_than_half_of_anothers_reward(monkeypatch, algo, task):
    def attack():
        parties, rewards, present = lottery(algo, **task)
        rows = ~present[-1] if "leaver" in task else present[1]
        return r_squared(others_total(parties, 1)[rows], rewards[1][rows])

    assert attack() < 0.55
    monkeypatch.setattr(signal, "needs_cover", lambda *arguments: False)
    assert attack() > 0.95


def test_no_row_is_summed_again_after_a_dropout(monkeypatch):
    """Without cover, so that this shows the forgetting alone."""
    monkeypatch.setattr(signal, "needs_cover", lambda *arguments: False)

    def attack():
        parties, rewards, _ = lottery("ppmarl", sizes=[1] * 4)
        checkpoint = {name: copy.deepcopy(x.state_dict()) for name, x in parties.parties.items()}
        before = others_total(parties, 1)
        resumed = Parties.on_trial(parties.plan, seed=1)
        for name, party in resumed.parties.items():
            party.load_state_dict(checkpoint[name])
        resumed.set_up(absent=[3])
        resumed.collect(1)
        return r_squared(before - others_total(resumed, 1), rewards[3])

    assert attack() < 0.4  # The first sum alone gives a third.
    monkeypatch.setattr(ReplayLearner, "forget", lambda self: None)
    assert attack() > 0.95


def test_a_team_on_logs_cannot_go_on_without_a_member(tmp_path):
    write_drone_logs(tmp_path)
    for path in list(tmp_path.glob("*/*")):
        path.rename(tmp_path / path.name)
    session = make_plan("logs", {"env_args": {"folder": tmp_path}, "teams": None}).session
    assert session.too_few([2]) and not session.too_few([])


@pytest.mark.parametrize(
    ("settings", "covered"),
    [
        ({}, True),
        ({"shared_reward": True}, False),
        ({"scheme": "none"}, False),
        ({"algo": "ddpg"}, False),
    ],
)
def test_cover_is_drawn_once_and_only_where_it_protects(settings, covered):
    driver = make_driver(toy_envs.Toy, **settings)
    stored = driver.agents[0].learner.memory.stored().reward.copy()
    assert (set(stored) <= {0, 0.5, 1}) != covered
    driver.exchange(1)
    np.testing.assert_array_equal(driver.agents[0].learner.memory.stored().reward, stored)


def test_a_shared_reward_is_the_teams_mean():
    a, b = (
        x.learner.memory.stored() for x in make_driver(toy_envs.Favour, shared_reward=True).agents
    )
    np.testing.assert_array_equal(a.reward, a.action[:, 1])  # (3 − 1) / 2 for each favour.
    np.testing.assert_array_equal(b.reward, a.reward)


def test_whoever_pays_the_rewards_refuses_to_have_them_declared_shared():
    session = make_plan(toy_envs.Toy, {"shared_reward": True}).session
    with pytest.raises(PpmarlError, match="shared_reward = True"):
        check_sharing(session, {}, known=False)
    check_sharing(session, {"shared_reward": True}, known=False)


def test_under_dp_reward_each_member_noises_its_own_rewards():
    sizes = {"rows": 3200, "memory_rows": 3200, "copies": 32}
    driver = make_driver(toy_envs.Clock, dp="reward", epsilon=2, reward_range=(0, 4), **sizes)
    a, b = (agent.learner.memory.stored().reward for agent in driver.agents)
    for stored in (a, b):
        assert stats.kstest(stored, "laplace", (1, 4 / 2)).pvalue > 1e-6
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.1


@pytest.mark.parametrize("env", ["drone", toy_envs.Mixed])
@pytest.mark.parametrize(("settings", "repeats"), [({}, False), (OPEN, True)])
def test_the_public_settings_regenerate_experience_only_if_nothing_is_protected(
    train, env, settings, repeats
):
    from safetensors.numpy import load_file

    first = train(env, updates=1, **settings)
    public = json.loads((first.path / "run.json").read_text())["config"]
    second = ppmarl.train(env, out=first.path.with_name("again"), **public)
    files = [load_file(run.path / "agent_0/checkpoint-1.safetensors") for run in (first, second)]
    for column in ("observation", "action"):
        assert np.array_equal(*(x[f"learner/memory/{column}"][:16] for x in files)) == repeats


def test_a_ledger_older_than_its_checkpoint_is_refused(train, tmp_path):
    run = train(critic="linear", release_every=1, noise_multiplier=10)
    ledger = run.path / "agent_1/ledger.json"
    shutil.copy(ledger, tmp_path / "older.json")
    ppmarl.train("drone", out=run.path, resume=True, updates=4)
    shutil.copy(tmp_path / "older.json", ledger)
    with pytest.raises(RunFolderError, match="agent_1's ledger is older than its checkpoint"):
        ppmarl.train("drone", out=run.path, resume=True, updates=6)


def test_only_their_owner_can_read_files_of_raw_experience(train, tmp_path):
    run = train()
    recorder = ppmarl.Recorder("a", *[toy_envs.Toy().action_space("a")] * 2)
    recorder.record(0, 0, 0, 0.0, 0)
    raw = [recorder.save(tmp_path), *run.path.glob("*/*.safetensors"), *run.path.glob("*/*.csv")]
    assert len(raw) > 10
    assert {stat.S_IMODE(path.stat().st_mode) for path in raw} == {0o600}


def test_the_statement_says_when_no_differential_privacy_was_applied(train):
    def says(**settings):
        return "No differential privacy was applied" in " ".join(
            train(**settings).summary["not_covered"]
        )

    assert says() and not says(dp="reward")
