import json

import numpy as np
import pytest
from conftest import OPEN, ROOT, TINY, python, tiny_flags
from helpers import write_day
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test, parallel_seed_test
from scipy.optimize import minimize

import ppmarl
from ppmarl.envs import iov
from ppmarl.envs.iov.network import CLOUD_MS, SATURATION, SERVICE_MS, queue_delay
from ppmarl.envs.iov.optimum import optimal_split
from ppmarl.envs.iov.scoring import score_days
from ppmarl.errors import ConfigError, TaskError
from ppmarl.runs.planning import make_plan
from ppmarl.team.signal import needs_cover

DATA = ROOT.parent / "shared" / "data"
UNEVEN = {"stations": [[1, 1], [5, 4], [8, 8]], "radius": [2, 5, 3.5], "zones": 5}


def network_of(**rules):
    return iov.parallel_env(**rules).city.network


def mean_delay(network, demand, split):
    return network.total_delay(np.array(demand), split) / np.sum(demand)


def test_queue_delay_by_hand():
    # 2 ms / (1 − ρ) up to 0.9, and then 200 ms more for each further capacity's worth.
    loads = np.array([0, 0.5, 0.75, 0.9, 1.0, 1.5])
    assert queue_delay(loads) == pytest.approx([2, 4, 8, 20, 40, 140])


def test_the_queue_matches_a_simulated_one():
    rng, wait, total = np.random.default_rng(0), 0.0, 0.0
    services, gaps = rng.exponential([SERVICE_MS, SERVICE_MS / 0.6], (100_000, 2)).T.tolist()
    for service, gap in zip(services, gaps, strict=True):
        total += wait + service
        wait = max(wait + service - gap, 0)
    assert total / len(gaps) == pytest.approx(queue_delay(np.array(0.6)), rel=0.03)


def test_the_worked_example_in_the_docs():
    # One zone, at (5, 5). The stations are 1 km and 3 km from it.
    network = network_of(zones=1, stations=[[5, 4], [8, 5]])

    def with_bids(*bids):
        return mean_delay(network, [1.0], network.split(np.array(bids)[:, None]))

    assert with_bids(0.5, 0.25) == pytest.approx(0.5 * (3 + 4) + 0.25 * (5 + 8 / 3) + 0.25 * 28)
    assert with_bids(2, 2) == with_bids(0.5, 0.5) == pytest.approx(0.5 * (3 + 4) + 0.5 * (5 + 4))
    assert with_bids(-3, 9) == pytest.approx(5 + 40)
    assert mean_delay(network, [1.0], network.nearest_split()) == pytest.approx(3 + 40)
    assert mean_delay(network, [1.0], network.cloud_split()) == pytest.approx(3 + 25)


def test_nearest_station_shares_ties_and_leaves_the_unreached_to_the_cloud():
    tied = network_of(zones=1, stations=[[5, 4], [5, 6]])
    assert np.concatenate(tied.nearest_split()).tolist() == [0.5, 0.5]
    corner = network_of(zones=2, stations=[[2.5, 2.5]], radius=1)
    delay = mean_delay(corner, [0.5, 0.5, 0, 0], corner.nearest_split())
    assert delay == pytest.approx(0.5 * (2 + 4) + 0.5 * (2 + 5 + 25))


def test_one_station_takes_load_until_its_marginal_delay_is_the_clouds():
    # d(ρ·s / (1 − ρ))/dρ = s / (1 − ρ)².
    best = 1 - np.sqrt(SERVICE_MS / CLOUD_MS)
    assert best < SATURATION, "the solver leaves saturation out"
    demand = np.array([[0], [0.3], [2], [1e6]])
    [shares] = optimal_split(network_of(zones=1, stations=1), demand)
    assert (shares * demand).ravel() == pytest.approx([0, 0.3, best, best], abs=1e-4)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([0.01, 0.1, 0.5]))
def test_no_split_beats_the_optimum(seed, size):
    rng, network = np.random.default_rng(seed), network_of(**UNEVEN)
    demand = rng.exponential(size, 25) * (rng.uniform(size=25) < 0.8)
    split = optimal_split(network, demand)
    best = mean_delay(network, demand, split)
    for spread in (1e-3, 0.05, 1):
        bids = [x + rng.normal(0, spread, (300, len(x))) for x in split]
        assert mean_delay(network, demand, network.split(bids)).min() >= best - 1e-6
    for other in (network.nearest_split(), network.cloud_split()):
        assert mean_delay(network, demand, other) >= best - 1e-6


def test_another_solver_finds_the_same_optimum():
    network, demand = network_of(), np.random.default_rng(0).exponential(0.2, 16)
    of_zone = np.concatenate(network.covered) == np.arange(16)[:, None]
    found = minimize(
        lambda shares: mean_delay(network, demand, np.split(shares, 4)),
        np.zeros(32),
        method="SLSQP",
        bounds=[(0, 1)] * 32,
        constraints={
            "type": "ineq",
            "fun": lambda x: 1 - of_zone @ x,
            "jac": lambda x: -1 * of_zone,
        },
        options={"ftol": 1e-10, "maxiter": 300},
    )
    best = mean_delay(network, demand, optimal_split(network, demand))
    assert best == pytest.approx(found.fun, rel=1e-6)


@pytest.mark.parametrize("fleet", [200, 1000])
def test_cooperation_matters_at_rush_hour_and_not_at_night(fleet):
    city = iov.parallel_env(fleet=fleet).city
    network, demand = city.network, city.demand(city.vehicles[0, [8, 32]])
    best = network.total_delay(demand, optimal_split(network, demand))
    night, rush = network.total_delay(demand, network.nearest_split()) / best
    assert night < 1.001 and rush > 2


def test_the_face_is_a_pettingzoo_task_with_a_size_for_each_station():
    parallel_api_test(env := iov.parallel_env(**UNEVEN), num_cycles=100)
    parallel_seed_test(iov.parallel_env, num_cycles=5)
    assert [env.action_space(agent).shape for agent in env.possible_agents] == [(3,), (21,), (8,)]


def test_the_face_and_the_score_agree_on_a_day_with_empty_hours_and_overload(tmp_path):
    env = iov.parallel_env(trace=write_day(tmp_path / "day.csv"), load=50)
    observations, _ = env.reset(seed=0)
    slots = []
    while env.agents:
        bids = {agent: np.ones_like(seen) for agent, seen in observations.items()}
        observations, rewards, *_, infos = env.step(bids)
        assert all(-1 <= reward <= 1 for reward in rewards.values())
        slots.append(list(infos["controller_0"].values()))
    demand, delay = np.transpose(slots)
    assert len(slots) == 96 and np.count_nonzero(demand) == 12 and delay.max() > 1000
    result = score_days(lambda seen: list(map(np.ones_like, seen)), env.city, 1, None)
    assert result["score"] == pytest.approx(np.average(delay, weights=demand))
    own_demand = env.city.network.ownership @ env.city.vehicles[0].sum(axis=0)
    own_delays = list(result["agent_scores"].values())
    assert result["score"] == pytest.approx(np.average(own_delays, weights=own_demand))
    assert [entry["hour"] for entry in result["by_hour"]] == [6, 7, 8]
    json.dumps(result, allow_nan=False)


def test_rewards_by_hand():
    # The south-west zone asks for half a capacity, and the south-east for a quarter.
    def paid(rewards, *bids):
        rules = {"zones": 2, "stations": [[2.5, 2.5], [7.5, 2.5]], "radius": 5, "rewards": rewards}
        simulator = iov.IovSimulator(iov.parallel_env(**rules).city, 1, 0)
        simulator.demand = np.array([[0.5, 0.25, 0, 0]])
        return simulator.advance(np.array(bids)[:, None]).rewards.ravel()

    # The east station takes half of the west's zone, 5 km away. Its queue then takes 4 ms.
    helped, west, east = ([0.5, 0, 0], [0.5, 1, 0]), (2 + 8 / 3) / 2 + (7 + 4) / 2, 2 + 4
    assert paid("own", *helped) == pytest.approx([(8 / west - 1) * 2 / 3, (8 / east - 1) / 3])
    assert paid("shared", *helped) == pytest.approx([8 / ((2 * west + east) / 3) - 1] * 2)
    assert paid("own", [0, 0, 0], [0, 1, 0])[1] == pytest.approx((8 / (2 + 8 / 3) - 1) / 3)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([0.01, 0.7, 100]))
def test_rewards_stay_in_their_declared_range_and_every_zone_has_an_owner(seed, load):
    rng, city = np.random.default_rng(seed), iov.parallel_env(**UNEVEN, load=load).city
    simulator, network = iov.IovSimulator(city, 64, seed), city.network
    demand, bids = simulator.demand, [rng.uniform(0, 2, (64, len(x))) for x in network.covered]
    assert np.abs(simulator.step(bids).rewards).max() <= 1
    delays = network.zone_delays(demand, network.split(bids))
    assert (delays >= 4 * demand).all()
    assert (network.ownership @ delays.T).sum(axis=0) == pytest.approx(delays.sum(axis=1))


def test_only_own_rewards_get_cover():
    for rewards, covered in (({}, True), ({"rewards": "shared"}, False)):
        session = make_plan("iov", {"env_args": rewards}).session
        assert needs_cover(session, session.teams[0]) is covered


def best_trivial_rule(task):
    """The least delay of rules that learn nothing, on the day that scores a run."""

    def bidding(bid):
        return task.score(lambda seen, *_: [np.full_like(x, bid) for x in seen], 1, 0)

    scores = [bidding(bid) for bid in (0.3, 0.4, 0.5, 0.7, 1)]
    return min(*(x["score"] for x in scores), *scores[0]["baselines"].values())


@pytest.mark.parametrize("rewards", ["own", "shared"])
def test_private_training_beats_trivial_rules_and_rivals_who_train_alone(tmp_path, rewards):
    given = {"env_args": {"rewards": rewards}, "steps": 160_000, "eval_episodes": 1}
    run = ppmarl.train("iov", out=tmp_path / "private", scheme="secagg", **given)
    score, best, trivial = run.summary["score"], run.summary["oracle"], best_trivial_rule(run.task)
    assert best < score < best + 0.35 * (trivial - best)
    if rewards == "own":
        alone = ppmarl.train("iov", out=tmp_path / "alone", algo="ddpg", **given).summary
        assert score - best < 0.65 * (alone["score"] - best)


def test_test_days_are_scored_and_never_trained_on(train, tmp_path):
    monday, tuesday = write_day(tmp_path / "a.csv"), write_day(tmp_path / "b.csv", 19, vehicles=60)
    plain = train("iov", env_args={"trace": monday}, **OPEN)
    unseen = ppmarl.evaluate(plain.path, env_args={"trace": tuesday})["score"]
    assert unseen != plain.summary["score"]
    assert any("days that were trained on" in gap for gap in plain.summary["not_covered"])
    centre = plain.task.arguments["centre"]
    for held_out in (
        {"trace": monday, "test_trace": tuesday},
        {"trace": [monday, tuesday], "test_days": 2, "centre": centre},
    ):
        run = train("iov", env_args=held_out, **OPEN)
        assert run.summary["score"] == ppmarl.evaluate(run.path)["score"] == unseen
        assert any("test days" in gap for gap in run.summary["not_covered"])
        assert "b.csv" not in (run.path / "run.json").read_text()
        assert "agent_scores" not in (run.path / "summary.json").read_text()
        assert ppmarl.evaluate(run.path, env_args={"days": 1})["score"] == plain.summary["score"]
    for rules, words in (
        ({"test_trace": monday}, "also a training day"),
        ({"days": 1, "test_days": 1}, "also a training day"),
        ({"test_days": 1}, "no day"),
        ({"test_days": 2}, "test_days names day 2"),
    ):
        with pytest.raises(TaskError, match=words):
            iov.parallel_env(trace=monday, **rules)


def test_training_resumes_exactly(train, tmp_path):
    trace = {"env_args": {"trace": write_day(tmp_path / "day.csv")}}
    first = train("iov", updates=3, **trace, **OPEN)
    resumed = ppmarl.train("iov", out=first.path, resume=True, updates=6)
    assert resumed.summary["score"] == train("iov", updates=6, **trace, **OPEN).summary["score"]
    checksum = str(make_plan("iov", trace).task.checksum).encode()
    holders = [x for x in first.path.rglob("*") if x.is_file() and checksum in x.read_bytes()]
    assert [x.parent.name for x in holders] == ["world"]
    write_day(tmp_path / "day.csv", vehicles=31)
    with pytest.raises(ConfigError, match="the trace has changed"):
        ppmarl.train("iov", out=first.path, resume=True, updates=9)


def test_another_day_meets_the_network_that_was_trained(cli, tmp_path, monkeypatch):
    write_day(tmp_path / "monday.csv")
    other = write_day(tmp_path / "tuesday.csv", day=19, vehicles=60, latitude=30.02)
    flags = ["--env-arg=trace=monday.csv", "--env-arg=days=1", "--updates=2", *tiny_flags()]
    code, out, _ = cli("train", "iov", "--out=run", *flags)
    assert code == 0 and "ms over 1 trace day" in out and "Cloud only" in out
    assert (tmp_path / "run/world/delay.png").exists()
    run = tmp_path / "run"
    stored = json.loads((run / "world/task.json").read_text())
    assert stored["fleet"] == 30 and stored["centre"] == pytest.approx([30, -97], abs=0.02)
    monkeypatch.chdir(ROOT)
    same = json.loads(cli("evaluate", run, "--json")[1])
    assert same["score"] == json.loads((run / "summary.json").read_text())["score"]
    assert same["higher_is_better"] is False and same["oracle"] < same["score"]

    def oracle(**given):
        return ppmarl.evaluate(run, env_args={"trace": other, **given})["oracle"]

    assert oracle() == oracle(fleet=30, centre=stored["centre"]) > 1.3 * oracle(fleet=None)
    assert oracle() != oracle(centre=None)
    assert ppmarl.evaluate(run, env=iov.parallel_env)["score"] == same["score"]
    assert ppmarl.evaluate(run, env_args={"trace": None}, episodes=2)["demand"] == "synthetic"
    write_day(other, latitude=45)
    code, _, err = cli("evaluate", run, f"--env-arg=trace={other}")
    assert code == 2 and "centre=none" in err


def test_gridded_counts_keep_their_places_and_days(tmp_path):
    counts = np.zeros((3, 24, 2, 2), np.uint8)
    counts[0, 8, 0, 1], counts[2, 9, 1, 0] = 40, 80  # South-east, and north-west.
    np.savez(tmp_path / "grid.npz", counts=counts)
    city = iov.parallel_env(trace=tmp_path / "grid.npz").city
    assert city.vehicles.shape == (2, 24, 16)
    assert city.vehicles[0, 8].tolist() == [0, 0, 10, 10, 0, 0, 10, 10] + [0] * 8
    assert iov.parallel_env(trace=tmp_path / "grid.npz", days=[3]).city.rules.fleet == 80
    for days, words in ((2, "no vehicle"), (4, "has 3")):
        with pytest.raises(TaskError, match=words):
            iov.parallel_env(trace=tmp_path / "grid.npz", days=days)


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"stations": 0}, "stations"),
        ({"stations": [[30.2, -97.7]]}, "reaches no zone"),
        ({"radius": [1, 2]}, "2 values for 4 stations"),
        ({"load": float("nan")}, "load"),
        ({"centre": [30, -97]}, "applies to a trace"),
        ({"trace": "absent.csv"}, "absent.csv"),
        ({"rewards": "mine"}, "rewards"),
        ({"test_days": 2}, "applies to a trace"),
        ({"sttions": 3}, "it takes"),
    ],
)
def test_bad_arguments_are_named(rules, words):
    with pytest.raises(TaskError, match=words):
        iov.parallel_env(**rules)


@pytest.mark.parametrize("dp", ["sgd", "reward"])
def test_a_replayed_trace_gets_no_end_to_end_claim(train, tmp_path, dp):
    assert make_plan("iov", {"dp": dp}).session.mode.end_to_end
    with pytest.raises(ConfigError, match="guarantee nothing"):
        train("iov", dp=dp, env_args={"trace": write_day(tmp_path / "day.csv")})


def test_the_gridworld_trains_and_is_scored_by_name(tmp_path):
    run = ppmarl.train("gridworld", out=tmp_path, updates=1, **TINY, **OPEN)
    assert ppmarl.evaluate(tmp_path)["score"] == run.summary["score"]


def test_tasks_load_no_table_library_or_solver_until_needed():
    code = "import sys, ppmarl.runs.tasks; print({'polars', 'clarabel'} & set(sys.modules))"
    assert python("-c", code).stdout.strip() == "set()"


@pytest.mark.skipif(not DATA.exists(), reason="needs the Austin traces in ../shared/data")
def test_austins_densest_square_is_downtown():
    rules = iov.parallel_env(trace=DATA / "austin_2015-03-18.csv").city.rules
    assert rules.centre == pytest.approx((30.275, -97.74), abs=0.02)
