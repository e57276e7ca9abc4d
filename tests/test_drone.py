import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test, parallel_seed_test

from ppmarl.envs import drone
from ppmarl.errors import TaskError

SETTINGS = [
    {},
    {"drones": 1, "targets": 4},
    {"drones": 5, "observation_range": 300, "discrete": True},
]


def placed(drones, targets, **rules):
    batch = drone.DroneSimulator(drone.DroneRules(len(drones), len(targets), **rules), 1, seed=0)
    places = np.array([*drones, *targets], dtype=float)
    batch.load_state_dict(batch.state_dict() | {"places": places})
    return batch


def moves(*velocities):
    return [np.array([velocity], dtype=np.float32) for velocity in velocities]


@pytest.mark.parametrize("rules", SETTINGS)
def test_passes_pettingzoos_own_checks(rules):
    parallel_api_test(drone.parallel_env(**rules), num_cycles=30)
    parallel_seed_test(lambda: drone.parallel_env(**rules))


def test_speed_is_capped_and_the_edge_stops_a_drone():
    batch = placed([(500, 500), (20, 990)], [(0, 0)])
    batch.step(moves((1, 1), (-1, 1)))
    diagonal = 500 + 150 / math.sqrt(2)
    np.testing.assert_allclose(batch.drones[:, 0], [complex(diagonal, diagonal), 1000j])


def test_score_counts_each_covered_target_once_and_ignores_collisions():
    batch = placed([(100, 100), (104, 100), (900, 900)], [(100, 150), (900, 849.9)])
    step = batch.step(moves((0, 0), (0, 0), (0, 0)))
    assert step.points[:, 0].tolist() == [1, 1, 1]
    shared = (1 / 2 + (2 - 50 / 400 - 50.1 / 400) / 2) / 2
    np.testing.assert_allclose(step.rewards[:, 0], [shared - 0.1, shared - 0.1, shared])


def test_what_is_out_of_range_is_hidden():
    batch = placed([(100, 200), (900, 900)], [(400, 200), (401, 200)], observation_range=300)
    expected = [0.1, 0.2, 0.3, 0, 0, 0, 0, 0, 1, 0, 0]
    np.testing.assert_allclose(batch.observe()[0][0][0], expected, atol=1e-7)


def test_state_lists_drones_then_targets_and_an_episode_truncates_after_ten_steps():
    env = drone.parallel_env(drones=2, targets=1, render_mode="rgb_array")
    seen, _ = env.reset(seed=0)
    state = env.state()
    np.testing.assert_allclose(
        seen["drone_1"][:4] * 1000, [*state[2:4], *state[4:] - state[2:4]], atol=1e-3
    )
    for _ in range(10):
        _, _, terminated, truncated, _ = env.step(dict.fromkeys(env.agents, (0, 0)))
    assert (env.agents, any(terminated.values()), all(truncated.values())) == ([], False, True)
    assert len(np.unique(env.render().reshape(-1, 3), axis=0)) > 3


def flown_by_hand(drones, targets):
    def score(goals):
        total = 0
        for step in range(1, 11):
            reach = [min(1, 150 * step / abs(g - d)) for d, g in zip(drones, goals, strict=True)]
            now = [d + (g - d) * r for d, g, r in zip(drones, goals, reach, strict=True)]
            total += sum(any(abs(t - d) <= 50 for d in now) for t in targets)
        return total

    return max(map(score, itertools.permutations(targets, len(drones))))


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(3, 4))
def test_oracle_equals_brute_force(seed, drones, targets):
    batch = drone.DroneSimulator(drone.DroneRules(drones, targets), 1, seed)
    expected = flown_by_hand(batch.drones[:, 0].tolist(), batch.targets[:, 0].tolist())
    assert drone.oracle_scores(batch.drones, batch.targets).tolist() == [expected]


def test_large_oracle_finds_the_obvious_assignment():
    targets = np.arange(7)[:, None] * 140.0 + 0j
    drones = np.concatenate([targets[::-1] + 340j, [[1000j]]])  # Two steps from a target each.
    assert drone.oracle_scores(drones, targets).tolist() == [7 * 9]


@pytest.mark.parametrize("rules", [{"drones": 0}, {"drone": 3}, {"observation_range": "far"}])
def test_bad_rules_are_named(rules):
    with pytest.raises(TaskError, match=next(iter(rules))):
        drone.parallel_env(**rules)
