import copy
import json
import math
import shutil

import dp_accounting
import numpy as np
import pytest
import torch
import toy_envs
from conftest import make_driver, python
from helpers import spy, write_logs
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy import optimize, stats
from torch import nn

import ppmarl
from ppmarl.audit.canaries import audit_privacy, lower_bound
from ppmarl.buffers.episodes import EpisodeMemory, EpisodeSampling
from ppmarl.buffers.rollout import Rollout, blank_transitions
from ppmarl.errors import BudgetError, ConfigError
from ppmarl.nn import dp_sgd
from ppmarl.nn.dp_sgd import Clipping, PrivateTrainable
from ppmarl.nn.networks import Network, mlp
from ppmarl.nn.optimisers import flatten
from ppmarl.privacy import rewards as rewards_module
from ppmarl.privacy.accounting import Mechanism, calibrate, spent
from ppmarl.privacy.ledger import Allowance, Ledger
from ppmarl.privacy.noise import Sensitivity, add_noise
from ppmarl.protocol.wire import read_frame

SGD = {"dp": "sgd", "sample_episodes": 16, "memory_episodes": 16, "steps_per_update": 5}
DISTRIBUTIONS = {"gaussian": "norm", "laplace": "laplace"}


def test_the_papers_single_release_costs_a_tenth():
    assert spent(Mechanism("laplace", 0.01 / (1 / 1000)), 1, 1e-5) == (pytest.approx(0.1), 0)


def test_laplace_composition_agrees_with_a_simulation_of_the_privacy_loss():
    epsilon, _ = spent(Mechanism("laplace", 10.0), 100, 1e-2)
    noise = np.random.default_rng(0).laplace(scale=10, size=(100_000, 100))
    loss = (np.abs(noise - 1) - np.abs(noise)).sum(axis=1) / 10
    assert np.maximum(1 - np.exp(epsilon - loss), 0).mean() == pytest.approx(1e-2, rel=0.08)


@given(st.floats(1, 30), st.integers(1, 20))
def test_gaussian_epsilon_solves_balle_and_wangs_equation(multiplier, uses):
    mu = math.sqrt(uses) / multiplier

    def excess(x):
        return (
            stats.norm.cdf(mu / 2 - x / mu) - math.exp(x) * stats.norm.cdf(-mu / 2 - x / mu) - 1e-6
        )

    expected = optimize.brentq(excess, 0, 60)
    assert spent(Mechanism("gaussian", multiplier), uses, 1e-6)[0] == pytest.approx(
        expected, rel=1e-6
    )


@pytest.mark.parametrize(("multiplier", "rate", "uses"), [(1.1, 1 / 16, 80), (0.8, 0.01, 500)])
def test_sampled_epsilon_agrees_with_a_second_accountant(multiplier, rate, uses):
    event = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(multiplier))
    other = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    expected = other.compose(event, uses).get_epsilon(1e-6)
    assert 0 <= spent(Mechanism("gaussian", multiplier, rate), uses, 1e-6)[0] - expected < 0.02


@pytest.mark.parametrize("noise", DISTRIBUTIONS)
@pytest.mark.parametrize("uses", [1, 40])
def test_calibration_spends_nearly_all_of_the_budget_and_no_more(noise, uses):
    assert 1.97 < spent(calibrate(Mechanism(noise, 1.0), uses, 2.0, 1e-6), uses, 1e-6)[0] <= 2


@pytest.mark.parametrize(("noise", "scale"), [("gaussian", 3 * 0.5), ("laplace", 3 * 0.7)])
def test_noise_has_its_declared_distribution(noise, scale):
    draws = add_noise(np.full(8000, 2.0), Mechanism(noise, 3.0), Sensitivity(0.7, 0.5, 1))
    assert stats.kstest(draws, DISTRIBUTIONS[noise], (2, scale)).pvalue > 1e-6


def releases(driver):
    sent = [read_frame(x.sender, x.data).message for x in driver.seen if x.kind == "Release"]
    return np.array([message.values for message in sent])


@pytest.mark.parametrize(("noise", "scale"), [("gaussian", math.sqrt(37)), ("laplace", 19)])
def test_the_coordinator_receives_the_true_statistics_plus_that_noise(noise, scale):
    driver = make_driver(
        critic="quadratic",
        scheme="none",
        release_every=1,
        local_steps=1,
        mechanism=noise,
        updates=120,
    )
    clean = spy(driver.agents[0].signal._client, "_blur", [])
    for round_id in range(1, 121):
        driver.exchange(round_id)
    added = releases(driver) - [values for values, *_ in clean]
    scale *= driver.agents[0].ledger.allowances["release"].mechanism.multiplier / 64
    assert stats.kstest(added.ravel(), DISTRIBUTIONS[noise], (0, scale)).pvalue > 1e-6


def test_one_seed_gives_fresh_noise_and_even_without_dp_a_decryption_is_blurred_and_rounded():
    agents = [
        make_driver(warm=False, release_loss=True, dp="none", seed=1).agents[0] for _ in range(2)
    ]
    first, second = (agent.signal._client._blur(np.full(500, 0.3), None, 64) for agent in agents)
    assert np.std(first - second) > 4e-6
    assert not (first * 2**18 % 1).any()


def test_outside_the_tests_no_seed_reaches_the_secrets():
    code = """
import random, numpy, ppmarl.randomness as r
random.seed(0), numpy.random.seed(0)
print(r.secret().hex(), *r.uniform(1), *r.normal(1), *r.integers_below(2**60, 1))
"""
    first, second = (python("-c", code, check=True).stdout.split() for _ in range(2))
    assert len({*first, *second}) == 8


def test_the_ledger_is_on_disk_before_a_release_is_sent():
    driver = make_driver(release_loss=True, release_every=1)
    for agent in driver.agents:
        agent.ledger._persist = lambda record: driver.seen.append(json.loads(record)["uses"])
    driver.exchange(1)
    events = [x for x in driver.seen if isinstance(x, dict) or x.kind == "Release"]
    assert events[0] == {"release": 1}
    assert sum(isinstance(x, dict) for x in events) == 3


def test_a_spent_budget_stops_releases_but_not_training_even_after_a_resume(train):
    settings = {
        "critic": "linear",
        "mechanism": "laplace",
        "noise_multiplier": 10,
        "epsilon": 0.3,
        "release_every": 1,
    }
    run = train(updates=2, **settings)
    run = train(updates=6, out=run.path, resume=True)
    assert run.summary["updates"] == 6
    assert len((run.path / "coordinator/releases.csv").read_text().splitlines()) == 1 + 3
    assert [(x["kind"], x["epsilon"]) for x in run.summary["privacy"][1:]] == [
        ("conditional", pytest.approx(0.3))
    ]
    ledger = Ledger({"x": Allowance(Mechanism("laplace", 1), 1, 0, "", "")})
    ledger.charge("x")
    with pytest.raises(BudgetError):
        ledger.charge("x")


def test_without_encryption_nothing_is_claimed(train):
    summary = train(scheme="none", critic="linear", release_every=1).summary
    assert summary["privacy"] == []
    assert "Nothing is encrypted" in summary["not_covered"][0]


def test_rewards_are_noised_once_when_stored_by_one_member_a_row():
    driver = make_driver(
        "toy_envs:Clock",
        dp="reward",
        mechanism="laplace",
        epsilon=2,
        reward_range=(0, 4),
        rows=3200,
        memory_rows=3200,
        copies=32,
        shared_reward=True,
        teams=[["a", "b"]],
    )
    stored = [agent.learner.memory.stored().reward.copy() for agent in driver.agents]
    assert ((stored[0] == 2) != (stored[1] == 2)).all()
    assert stats.kstest(np.mean(stored, axis=0), "laplace", (1, 4 / 2)).pvalue > 1e-6
    driver.exchange(1)
    assert np.array_equal(driver.agents[0].learner.memory.stored().reward, stored[0])
    assert (driver.agents[0].learner.scale.centre, driver.agents[0].learner.scale.spread) == (2, 2)


def networks():
    spec = make_driver(toy_envs.Mixed, warm=False).agents[2].spec
    return {
        "mlp": (mlp(5, (7, 6), 2), [5]),
        "layer norm": (toy_envs.OwnCritic(3, 2, 1), [3, 2]),
        "images": (Network(spec.observation, 3, (8,), 1), [108, 3]),
    }


@pytest.mark.parametrize("name", ["mlp", "layer norm", "images"])
def test_the_clipped_sum_equals_autograd_episode_by_episode(name):
    torch.manual_seed(0)
    module, widths = networks()[name]
    reference, inputs = copy.deepcopy(module), [torch.randn(6 * 4, width) for width in widths]

    def losses(forward, rows=slice(None)):
        return forward(*(x[rows] for x in inputs)).square().sum(dim=1, keepdim=True)

    each = torch.stack(
        [
            flatten(
                torch.autograd.grad(
                    losses(reference, slice(n, n + 4)).mean(), list(reference.parameters())
                )
            )
            for n in range(0, 24, 4)
        ]
    )
    norm = each.norm(dim=1).median().item()
    private = PrivateTrainable(module, "cpu", Clipping(4, norm, 1.0, 6), widths)
    expected = (norm / each.norm(dim=1)).clamp(max=1) @ each
    torch.testing.assert_close(
        private.clipped_sum(losses(private.forward)), expected, atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("critic", ["sum", "quadratic"])
@pytest.mark.parametrize("extreme", [1e30, -1e6, np.inf, np.nan])
def test_one_episode_moves_no_gradient_by_more_than_its_sensitivity(critic, extreme):
    source = make_driver(critic=critic, **SGD)

    def gradients(change):
        driver = make_driver(critic=critic, clip_norm=1e-3, critic_lr=1e-12, release_every=1, **SGD)
        sums, blurred = [], spy(driver.agents[0].signal._client, "_blur", [])
        for agent, twin in zip(driver.agents, source.agents, strict=True):
            agent.learner.memory.load_state_dict(copy.deepcopy(twin.learner.memory.state_dict()))
            change(agent.learner.memory._episodes)
            for network in (agent.learner.q, agent.learner.policy):
                network.gradient = lambda x, own=network: (
                    sums.append(own.clipped_sum(x)) or sums[-1]
                )
        driver.exchange(1)
        return sums, [values for values, *_ in blurred]

    def fill(value, columns):
        return lambda rows: [column[3].fill(value) for column in rows[:columns]]

    (real, _), (blank, released), (wild, wild_released) = map(
        gradients, (fill(0, 0), fill(0, 6), fill(extreme, 4))
    )
    for with_real, with_none, with_wild in zip(real, blank, wild, strict=True):
        assert 0.5e-3 < (with_real - with_none).norm() <= 1.01e-3
        assert (with_wild - with_none).norm() <= 1.01e-3
        assert (with_wild - with_real).norm() <= 2.02e-3
    if critic == "quadratic":
        assert np.linalg.norm(wild_released[0] - released[0]) <= 1.001 * math.sqrt(10) / 16


def test_a_nan_episode_counts_as_zero():
    private = PrivateTrainable(mlp(2, (4,), 1), "cpu", Clipping(2, 1.0, 1.0, 3), [2])
    inputs = torch.randn(6, 2)
    expected = private.clipped_sum(private.forward(inputs[:4]))
    inputs[5] = math.nan
    torch.testing.assert_close(private.clipped_sum(private.forward(inputs)), expected)


def test_all_networks_of_a_team_are_one_mechanism_with_the_noise_that_is_accounted():
    driver = make_driver(hidden=(40, 40), **SGD)
    parts = [x for agent in driver.agents for x in (agent.learner.q, agent.learner.policy)]
    joint = sum(part.clipping.multiplier**-2 for part in parts) ** -0.5
    assert joint == pytest.approx(driver.agents[0].ledger.allowances["sgd"].mechanism.multiplier)
    noise = parts[1].gradient(0 * parts[1].forward(torch.zeros(10, 12))[:, :1])
    scale = parts[1].clipping.multiplier * parts[1].clipping.norm / 16
    assert stats.kstest(noise.numpy(), "norm", (0, scale)).pvalue > 1e-6


def test_episodes_are_drawn_independently_padded_and_retired_by_the_ledgers_clock():
    spec = make_driver(warm=False).agents[0].spec
    ledger = Ledger({"sgd": Allowance(Mechanism("gaussian", 1), 500, 0, "", "", rolling=True)})
    memory = EpisodeMemory(spec, EpisodeSampling(200, 1, 0.1, 60, life=500), ledger)
    rows = blank_transitions(spec, 1, 200)._replace(reward=np.arange(1.0, 201)[None])
    memory.add(Rollout(rows, *np.ones((2, 1, 200), bool)))
    samples = [memory.sample(b"secret", round_id).reward for round_id in range(1, 502)]
    sizes = np.count_nonzero(samples, axis=1)
    assert np.shape(samples) == (501, 60)
    assert sizes[-1] == 0
    assert (sizes[:-1].mean(), sizes[:-1].var()) == pytest.approx((20, 18), rel=0.15)


def test_after_a_crash_epsilon_counts_the_rounds_that_the_checkpoint_lost(tmp_path):
    write_logs(tmp_path / "logs", steps=60)
    settings = {
        "env_args": {"folder": tmp_path / "logs"},
        "out": tmp_path / "run",
        "updates": 8,
        "dp": "sgd",
        "sample_episodes": 20,
        "episode_steps": 3,
        "reward_range": (-1, 3),
        "checkpoint_every": 3,
    }

    def crash(progress):
        if progress.update == 5:
            raise MemoryError

    with pytest.raises(MemoryError):
        ppmarl.train("logs", progress=crash, **settings)
    assert "epsilon at most 4," in " ".join((tmp_path / "run/privacy.txt").read_text().split())
    summary = ppmarl.train("logs", resume=True, **settings).summary
    assert summary["updates"] == 6  # Updates 4 and 5 were paid for twice, so the budget ends early.
    assert json.loads((tmp_path / "run/agent_1/ledger.json").read_text())["uses"] == {"sgd": 8}
    assert 3.97 < summary["privacy"][-1]["epsilon"] <= 4


def test_a_resumed_private_run_never_replays_an_episode(train):
    run = train(dp="reward")
    twin = shutil.copytree(run.path, run.path.with_name("twin"))
    places = []
    for path in (run.path, twin):
        train(out=path, resume=True, updates=3)
        places.append(
            load_file(path / "agent_0/checkpoint-3.safetensors")["learner/memory/observation"][-16:]
        )
    assert not np.allclose(*places)


def twice(inputs, outputs):
    layer = nn.Linear(inputs, inputs)
    return nn.Sequential(layer, layer, nn.Linear(inputs, outputs))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": 0}, "epsilon = 0"),
        ({"epsilon": -1}, "epsilon = -1"),
        ({"delta": 0.1}, "delta 0.1 is too large for 32 episodes"),
        ({"dp": "reward", "delta": 0.01}, "too large for 400 rewards"),
        ({"scheme": "none"}, "would guarantee nothing"),
        ({"mechanism": "laplace"}, "Gaussian noise only"),
        ({"local_steps": 4}, "local_steps must be 1"),
        ({"local_epochs": 2}, "local_epochs must be 1"),
        ({"algo": "maddpg"}, "cannot use dp = 'sgd'"),
        ({"noise_multiplier": 0.5, "epsilon": 1}, "a single use costs more"),
        ({"env": "toy_envs:Toy"}, "needs reward_range"),
        ({"env": "toy_envs:Toy", "dp": "reward"}, "needs reward_range"),
        ({"env": "toy_envs:Toy", "reward_range": (0, 1)}, "needs episode_steps"),
        (
            {"actor_module": lambda i, o: nn.Sequential(nn.Linear(i, o), nn.BatchNorm1d(o))},
            "BatchNorm",
        ),
        (
            {"actor_module": lambda i, o: nn.Sequential(nn.Linear(i, o), nn.PReLU())},
            "gradient for PReLU",
        ),
        (
            {"actor_module": lambda i, o: nn.Sequential(nn.Softmax(0), nn.Linear(i, o))},
            "other rows",
        ),
        ({"actor_module": twice}, "exactly once"),
    ],
)
def test_what_would_void_the_guarantee_is_refused_before_training(
    train, tmp_path, settings, message
):
    with pytest.raises(ConfigError, match=message):
        train(**SGD | settings)
    assert not list(tmp_path.iterdir())


def test_the_lower_bound_of_a_perfect_guesser_is_clopper_and_pearsons():
    planted = np.resize([True, False], 300)
    edge = 0.025 ** (1 / 100)
    assert lower_bound(planted * 1.0, planted, 0, 0.95) == pytest.approx(
        math.log(edge / (1 - edge))
    )
    assert lower_bound(np.random.default_rng(0).normal(size=300), planted, 0, 0.95) == 0


@pytest.mark.xdist_group("canaries")  # So that only one worker calibrates their noise.
@pytest.mark.parametrize("fault", [None, "noise", "clipping"])
def test_canaries_catch_broken_dp_sgd_and_pass_the_real_one(monkeypatch, fault):
    def unclipped(self, losses):
        return flatten(torch.autograd.grad(losses.sum(), self.parameters))

    if fault == "noise":
        monkeypatch.setattr(dp_sgd.randomness, "normal", np.zeros)
    if fault == "clipping":
        monkeypatch.setattr(PrivateTrainable, "clipped_sum", unclipped)
    audit = audit_privacy("sgd", epsilon=1, trials=240, confidence=0.999, network="mlp")
    assert audit.consistent == (fault is None), audit


def test_canaries_come_near_laplace_reward_noise_and_catch_too_little(monkeypatch, cli):
    command = "canaries --dp reward --mechanism laplace --epsilon 1.5 --trials 9000"
    command += " --confidence 0.99999 --json"
    code, printed, _ = cli(*command.split())
    assert code == 0
    assert 0.3 < json.loads(printed)["epsilon_lower_bound"] < 1.5

    def faint(values, mechanism, sensitivity):
        return add_noise(values, Mechanism("laplace", mechanism.multiplier / 5), sensitivity)

    monkeypatch.setattr(rewards_module, "add_noise", faint)
    assert cli(*command.split())[0] == 1
