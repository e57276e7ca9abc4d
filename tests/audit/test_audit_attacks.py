"""The audit's attacks, on rewards that nothing predicts, so that each right answer is known."""

from dataclasses import replace

import numpy as np
import pytest
import toy_envs
import toy_schemes
from conftest import OPEN
from scipy.stats import mannwhitneyu

from ppmarl.audit import attacks, controls, membership
from ppmarl.audit.leakage import Attacker, correlation, exposure
from ppmarl.audit.wiretap import Wiretap
from ppmarl.runs.planning import make_plan
from ppmarl.runs.tasks import open_task
from ppmarl.schemes import load_scheme
from ppmarl.schemes.plain import Plain

ROWS = 4096
SIZES = {
    "ppmarl": {"copies": 32, "rows": 2048, "local_steps": 1},
    "ppo": {"copies": 32, "steps_per_update": 64, "epochs": 1, "minibatches": 1},
}


@pytest.fixture(autouse=True)
def without_networks(monkeypatch):
    monkeypatch.delitem(attacks.ATTACKS, "neural network")


def lottery(algo="ppmarl", **settings):
    task = {"env_args": {"sizes": [1, 1, 1]}, "hidden": [4]}
    return make_plan(toy_envs.Lottery, {"algo": algo, **SIZES[algo], **task, **settings})


def rewards_read(plan, scheme=None, rows=ROWS):
    with Wiretap(plan, {}, scheme) as wiretap:
        for agent in wiretap.team:  # An untrained critic's errors would only help to hide rewards.
            agent.learner.critic.network.weights.zero_()
            agent.learner.critic.network.target_weights.zero_()
        found = Attacker(wiretap.record(rows)).by_party()
    return {party: exposure(secrets["reward"]) for party, secrets in found.items()}


@pytest.mark.parametrize("settings", [{}, {"algo": "ppo", "scheme": "secagg"}])
def test_on_the_defaults_neither_the_coordinator_nor_collusion_reads_a_reward(settings):
    read = rewards_read(lottery(**settings))
    assert max(read["coordinator"], read["alone"]) < 0.02
    # The rest of the sum is two rewards, each with a decoy and a dither of a sixteenth.
    assert read["teammate"] == pytest.approx(1 / (2 * (2 + 1 / 16)), abs=0.06)
    assert read["collusion"] < read["teammate"] + 0.05


@pytest.mark.parametrize("settings", [{}, {"algo": "ppo", "dp": "release"}, {"lookahead": 3}])
def test_in_the_clear_the_coordinator_reads_every_reward(settings):
    read = rewards_read(lottery(**OPEN | settings))
    assert read["coordinator"] > 0.99
    assert read["teammate"] == pytest.approx(1 / 2, abs=0.06)


def padded(*fields):
    """An outsider's scheme, whose pad depends on these fields of the exchange and no others."""
    return toy_schemes.Padded(lambda exchange: repr([getattr(exchange, x) for x in fields]))


@pytest.mark.parametrize(
    ("scheme", "party", "expected"),
    [
        (controls.InsecureTwoTimePad(), "coordinator", 1),
        (padded("label", "sender"), "coordinator", 1),
        (padded("round", "sender"), "coordinator", 1),
        (padded("round", "label"), "coordinator", 1),
        (padded("round", "label", "sender"), "coordinator", 0),
        (padded("round", "label", "sender"), "collusion", 1),  # One key makes every pad.
        (toy_schemes.Masking(), "coordinator", 1 / 3),  # It shows the total.
        (load_scheme("ckks", {"masks": False}), "collusion", 1),
        (load_scheme("ckks"), "collusion", 1 / 2),
    ],
)
def test_a_scheme_gives_away_what_its_flaw_implies(monkeypatch, scheme, party, expected):
    monkeypatch.setattr("ppmarl.team.signal.needs_cover", lambda *arguments: False)
    assert rewards_read(lottery(), scheme)[party] == pytest.approx(expected, abs=0.06)


class Packed(Plain):
    """In the clear, in words that are narrower than any that the eavesdropper reads."""

    security_bits = 128

    def key_holder(self, workload, public, secret):
        holder = super().key_holder(workload, public, secret)
        holder.encrypt = lambda values: values.astype("<f2").tobytes()
        return holder

    def evaluator(self, workload, public):
        evaluator = super().evaluator(workload, public)
        evaluator.load = lambda upload, rows: np.frombuffer(upload, "<f2").astype(float)
        return evaluator


def test_uploads_that_the_eavesdropper_cannot_lay_out_are_not_measured():
    with Wiretap(lottery(), {}, Packed()) as wiretap:
        assert set(wiretap.views.not_measured(wiretap.record(1))) == {"coordinator"}


def reward_function(env, **settings):
    plan = make_plan(env, {"algo": "ppmarl", **SIZES["ppmarl"], "scheme": "secagg", **settings})
    with Wiretap(plan, None) as wiretap:
        first = wiretap.record(plan.rows)
    paid = np.flatnonzero(first["reward"][:, 0, 0] > 0)  # What a trained member would do.
    kept = np.random.default_rng(0).choice(paid, plan.rows)
    found = Attacker(first).on_reward_function({"watched": first["watched"][kept]})
    return {name: correlation(guess, found["truth"]) for name, guess in found.items()}


@pytest.mark.parametrize("settings", [{}, {"dp": "reward", "epsilon": 4, "reward_range": (0, 1)}])
def test_a_watching_teammate_recovers_a_reward_function_through_cover_or_noise(settings):
    found = reward_function(toy_envs.Toy, **settings)
    assert min(found["sums"], found["behaviour"], found["told"]) > 0.9


def test_watching_finds_no_reward_function_in_a_lottery():
    found = reward_function(toy_envs.Lottery)
    assert max(found["sums"], found["behaviour"], found["told"]) < 0.15


def test_a_control_fails_where_its_protection_is_left_on():
    plan = lottery()
    told = dict.fromkeys(("coordinator", "teammate"), True)
    weakened = controls.run_controls(plan, {}, told)
    assert set(weakened) == set(controls.CONTROLS)
    assert min(exposure(x[secret]) for x in weakened.values() for secret in ("reward", "q")) > 0.9
    sound = controls.control(plan, {}, plan.session.scheme, ["two_time_pad", "collusion"])
    assert max(exposure(x[secret]) for x in sound.values() for secret in ("reward", "q")) < 0.05


def test_the_truth_is_the_reward_before_its_noise():
    plan = lottery(dp="reward", epsilon=4, reward_range=(-4, 4))
    clear = replace(plan, session=replace(plan.session, scheme=load_scheme("none")))
    # Laplace noise of scale 8 / 4 has a variance of 8, beside the reward's 1.
    assert rewards_read(clear, rows=4 * ROWS)["coordinator"] == pytest.approx(1 / 9, abs=0.06)


def test_membership_inference_succeeds_on_a_policy_that_memorises_unless_under_dp_sgd(monkeypatch):
    monkeypatch.delitem(membership.ARMS, membership.DEFAULTS)
    found = membership.infer_membership(open_task("drone", {}), 0, 70, {})
    members, scores = found["members"], {name: x["scores"] for name, x in found["arms"].items()}
    areas = {name: membership.area_under_curve(x, members) for name, x in scores.items()}
    assert areas[membership.CONTROL] > 0.9
    assert areas[membership.PROTECTED] < 0.5 + 2 * membership.chance_margin(members)
    assert found["arms"][membership.PROTECTED]["spent"][0] <= 4
    tied = np.round(scores[membership.PROTECTED])
    share = mannwhitneyu(tied[members], tied[~members]).statistic / members.sum() ** 2
    for sign in (1, -1):
        area = membership.area_under_curve(sign * tied, members)
        assert area == pytest.approx(max(share, 1 - share))
