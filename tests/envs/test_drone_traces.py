"""The drone task with users from a trace."""

import shutil

import numpy as np
import pytest
from conftest import OPEN

import ppmarl
from ppmarl.envs import drone
from ppmarl.errors import ConfigError, PpmarlError, TaskError

METRES_A_DEGREE = 111_195
SQUARE = {"centre": [12.345, 45.678], "step_seconds": 60, "targets": 2, "episode_steps": 3}


def write(path, fixes):
    """Each fix is a vehicle, a day, minutes after eight, and metres north of the centre."""
    lines = [
        f"{name},2024-05-0{day}T08:{minute:02}:00,{12.345 + north / METRES_A_DEGREE:.8f},45.678"
        for name, day, minute, north in fixes
    ]
    path.write_text("\n".join(["vehicle,time,latitude,longitude", *lines]))
    return path


@pytest.fixture
def trace(tmp_path):
    """On the first day a bus crosses the square at 120 m a minute. On the second, one is parked."""
    fixes = [("a", 1, 0, -600), ("a", 1, 10, 600), ("b", 2, 0, 200), ("b", 2, 10, 200)]
    return write(tmp_path / "secret-fleet.csv", fixes)


def users(steps=0, **rules):
    batch = drone.parallel_env(**rules).as_task().simulator(300, seed=0)
    for _ in range(steps):
        batch.advance(list(np.zeros((3, 300, 2))))
    return batch.targets


def test_a_vehicle_drives_straight_between_its_fixes_and_is_a_user_only_in_the_square(trace):
    start, later = (np.fmax(*users(n, trace=trace, days=1, **SQUARE)) for n in (0, 2))
    np.testing.assert_allclose(np.unique(start.round(1)), 500 + 1j * np.arange(20, 1000, 120))
    stays = start.imag + 240 < 1000
    np.testing.assert_allclose(later[stays], start[stays] + 240j, atol=0.01)
    assert np.isnan(later[~stays]).all() and not stays.all()
    parked = users(trace=trace, days=2, **SQUARE)
    np.testing.assert_allclose(parked[np.isfinite(parked)], 500 + 700j, atol=0.01)


def test_of_more_vehicles_than_targets_each_is_as_likely(tmp_path):
    trace = write(tmp_path / "f.csv", [(n, 1, t, 100 * n) for n in range(4) for t in (0, 15)])
    places, counts = np.unique(users(trace=trace, **SQUARE).imag.round(), return_counts=True)
    assert places.tolist() == [500, 600, 700, 800]
    np.testing.assert_allclose(counts, 150, atol=30)


def test_counts_on_a_grid_span_the_square(tmp_path):
    np.save(tmp_path / "counts.npy", [[[0, 3], [1, 0]]])  # South-east, and north-west.
    places = users(trace=tmp_path / "counts.npy")
    assert ((places.real > 500) == (places.imag < 500)).all()
    assert (places.real > 500).mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"centre": [13, 45]}, "no vehicle in the 1000 m square around latitude 13"),
        ({"days": 3}, "the trace has 2"),
        ({"user_speed": 5}, "move as recorded"),
        ({"trace": "absent.csv"}, "absent.csv"),
    ],
)
def test_a_trace_that_gives_no_demand_is_refused_with_the_cause(trace, rules, cause):
    with pytest.raises(TaskError, match=cause):
        drone.parallel_env(**SQUARE | {"trace": trace} | rules)


def test_what_comes_from_the_trace_stays_in_the_worlds_folder(trace, train):
    run = train(env_args=SQUARE | {"trace": str(trace), "days": 1}, **OPEN)
    for secret in ("secret-fleet", "45.678", '"script"'):
        holders = {x for x in run.path.rglob("*.*") if secret.encode() in x.read_bytes()}
        assert {x.parent.name for x in holders} == {"world"}, secret
    unseen = ppmarl.evaluate(run.path, env_args={"days": 2}, episodes=50)
    assert unseen["baselines"] != ppmarl.evaluate(run.path, episodes=50)["baselines"]
    with pytest.raises(ConfigError, match="would guarantee nothing for a trace"):
        train(env_args=SQUARE | {"trace": str(trace)}, dp="reward")
    write(trace, [("a", 1, 0, -300), ("a", 1, 10, 600)])
    with pytest.raises(PpmarlError, match="changed"):
        train(out=run.path, resume=True, updates=3, **OPEN)
    shutil.rmtree(run.path / "world")
    with pytest.raises(ConfigError, match="in its world's folder"):
        ppmarl.evaluate(run.path)
