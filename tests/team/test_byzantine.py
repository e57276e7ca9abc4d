"""Lying agents in training: range checks, audits, quarantine, and robust averaging."""

import numpy as np
import pytest
import torch
from conftest import OPEN, make_driver
from helpers import FIVE, sent, weights
from msgspec import msgpack

from ppmarl.errors import PpmarlError, TeamError
from ppmarl.protocol.wire import read_frame
from ppmarl.schemes import Term, Workload, load_scheme
from ppmarl.schemes.inspection import beyond_noise
from ppmarl.schemes.plain import Plain


@pytest.mark.parametrize(
    ("attack", "liar", "settings"),
    [
        ("garbage", 0, {}),
        ("huge", 2, {}),
        ("spike", 4, {}),
        ("garbage", 3, {"scheme": "secagg"}),
        ("spike", 0, {"scheme": "secagg"}),
        ("nan", 1, OPEN),
        ("garbage", 1, {"critic": "linear", "release_every": 1}),
        ("huge", 0, {"critic": "quadratic", "release_every": 1}),
        ("huge", 4, {"critic": "relu", "critic_hidden": [2], "release_every": 1} | OPEN),
    ],
)
def test_a_liar_is_quarantined_before_any_step_and_loses_the_key(attack, liar, settings):
    driver = make_driver(attacks={f"drone_{liar}": attack}, **FIVE, **settings)
    honest = [agent for agent in driver.agents if agent.index != liar]
    before, old = weights(honest), driver.agents[liar].link.keyring.material
    critic_before = {name: x.copy() for name, x in driver.coordinator.weights[0].items()}
    driver.exchange(1)
    assert weights(honest).equal(before)
    np.testing.assert_equal(driver.coordinator.weights[0], critic_before)
    driver.seen.clear()
    driver.exchange(2)
    driver.collect(4)
    driver.exchange(3)
    assert driver.coordinator.quarantined == {f"drone_{liar}": 2}
    assert driver.coordinator.discarded == 1
    assert not weights(honest).equal(before)
    assert {
        x.kind for x in driver.seen if (x.sender, x.recipient) == ("coordinator", f"agent_{liar}")
    } == {
        "Audit",
        "Quarantine",
    }
    assert all(agent.link.keyring.material.public != old.public for agent in honest)
    assert len(driver.coordinator.losses) == 2 * ("release_every" in settings)


def test_an_empty_seat_counts_as_zero():
    driver = make_driver(attacks={"drone_1": "idle"}, critic="linear", **FIVE, **OPEN)
    driver.exchange(1)
    uploads = [[np.frombuffer(x, "<f4") for x in y.ciphertexts] for _, y in sent(driver, "Upload")]
    [error] = msgpack.decode(sent(driver, "Reply")[0][1].ciphertext)
    q, q_next, reward = np.sum(uploads, axis=0)
    discount = driver.plan.session.config.rewards.discount
    assert len(uploads) == 4
    np.testing.assert_allclose(np.frombuffer(error, "<f4"), q - discount * q_next - reward, 0, 1e-5)


@pytest.mark.parametrize(("name", "arguments"), [("ckks", {}), ("paillier", {"key_bits": 2048})])
def test_an_audit_clears_the_bound_itself_and_masks_what_it_checks(name, arguments):
    scheme, workload = load_scheme(name, arguments), Workload(2.0, (Term(10.0),), 300)
    public, [secret] = scheme.generate(workload, 1)
    key, inspector = scheme.key_holder(workload, public, secret), scheme.inspector(workload, public)
    edge = np.random.default_rng(0).choice([-2.0, 2.0], 300)
    masked = inspector.mask(key.encrypt(edge), 300, 2.0)
    assert not beyond_noise(inspector.lanes(masked, secret), 2.0)
    noise = inspector.lanes(masked, secret)[:300] - edge
    assert noise.std() == pytest.approx(2 / np.sqrt(3), rel=0.2)
    edge[7] = 6.2
    assert beyond_noise(inspector.lanes(inspector.mask(key.encrypt(edge), 300, 2.0), secret), 2.0)


def test_an_audit_sees_imaginary_parts_and_padding():
    scheme, workload = load_scheme("ckks"), Workload(2.0, (Term(10.0, inputs=2),), 8)
    public, [secret] = scheme.generate(workload, 1)
    key, inspector = scheme.key_holder(workload, public, secret), scheme.inspector(workload, public)
    for place, value in ((0, 7j), (100, 7)):
        slots = np.zeros((1, key._context.slots), complex)
        slots[0, place] = value
        key._context.lay_out = lambda values, slots=slots: slots
        masked = inspector.mask(key.encrypt(np.zeros(8)), 8, 2.0)
        assert beyond_noise(inspector.lanes(masked, secret), 2.0)


def test_a_team_never_shrinks_to_two():
    driver = make_driver(attacks={"drone_2": "huge"}, **OPEN)
    driver.exchange(1)
    with pytest.raises(TeamError, match=r"found drone_2 at fault.*gives a member's term"):
        driver.exchange(2)


def test_a_scheme_without_an_inspector_stops_instead(monkeypatch):
    monkeypatch.setattr(Plain, "inspector", lambda *arguments: None)
    driver = make_driver(attacks={"drone_2": "huge"}, **FIVE, **OPEN)
    with pytest.raises(TeamError, match="no inspector"):
        for round_id in range(1, 5):
            driver.exchange(round_id)


def test_quarantine_outlasts_a_resume(train):
    settings = FIVE | OPEN | {"attacks": {"drone_0": "garbage"}}
    first = train(updates=3, **settings)
    summary = train(out=first.path, resume=True, updates=5, **settings).summary
    assert (summary["quarantined"], summary["discarded_exchanges"]) == ({"drone_0": 2}, 1)


@pytest.mark.parametrize("attack", ["nan", "huge", "inner_product", "greedy"])
def test_robust_averaging_adopts_the_median_of_what_was_sent(attack):
    settings = {"algo": "fedavg", "average_every": 1, "scheme": "none", "aggregator": "median"}
    driver = make_driver(attacks={"drone_0": attack}, **FIVE, **settings)
    before = weights(driver.agents[1:2]).clone()
    driver.exchange(1)
    addends = sorted((x for x in driver.seen if x.kind == "Addend"), key=lambda x: x.sender)
    changes = np.array(
        [np.frombuffer(read_frame("", x.data).message.ciphertext, "<f4") for x in addends]
    )
    if attack == "inner_product":
        np.testing.assert_allclose(changes[0], -10 * changes[1:].mean(axis=0), atol=1e-6)
    moved = (weights(driver.agents[1:2]) - before).numpy()
    median = np.nanmedian(changes, axis=0)[: len(moved)]
    np.testing.assert_allclose(np.sort(moved), np.sort(median), atol=1e-6)
    assert weights(driver.agents[:1]).equal(weights(driver.agents[1:2])) == (attack != "greedy")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"attacks": {"drone_9": "huge"}}, "the agents are drone_0"),
        ({"attacks": {"drone_0": "rude"}}, "choose from garbage"),
        ({"attacks": {"drone_0": "nan"}}, "cannot encrypt NaN"),
        ({"attacks": {"drone_0": "idle"}}, "too few"),
        ({"attacks": {"drone_0": "huge"}, "algo": "maddpg"}, "maddpg cannot use attacks"),
        ({"tolerate": 2}, "at least 5 voters"),
        ({"aggregator": "median"}, "use algo fedavg"),
        ({"aggregator": "median", "algo": "fedavg"}, "would read them"),
        ({"aggregator": "krum", "algo": "fedavg", "scheme": "none", "tolerate": 1}, "at least 5"),
    ],
)
def test_settings_that_cannot_work_are_refused_and_leave_nothing(train, tmp_path, settings, cause):
    with pytest.raises(PpmarlError, match=cause):
        train(**settings)
    assert not list(tmp_path.iterdir())


def test_averaged_agents_act_alike():
    driver = make_driver(algo="fedavg", average_every=1)
    driver.exchange(1)
    seen = torch.rand(50, driver.agents[0].spec.observation_width)
    first, *others = (agent.learner.actor(seen) for agent in driver.agents)
    assert all(first.equal(other) for other in others)
