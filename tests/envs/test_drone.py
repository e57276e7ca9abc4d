import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test, parallel_seed_test

from ppmarl.envs import drone
from ppmarl.envs.drone.script import scripted_actions
from ppmarl.errors import TaskError

SETTINGS = [
    {},
    {"drones": 1, "targets": 4},
    {"drones": 5, "observation_range": 300, "discrete": True},
    {"targets": 7, "user_speed": 40, "battery": 6, "rewards": "own", "side": 400},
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


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"drones": 0}, "drones"),
        ({"drone": 3}, "drone"),
        ({"observation_range": "far"}, "observation_range"),
        ({"speed": 0}, "speed"),
        ({"side": math.nan}, "side"),
        ({"episode_steps": 0}, "episode_steps"),
        ({"side": 2}, "speed is 150 m.*every length is in metres"),
        ({"coverage_radius": 2000}, "coverage_radius is 2000 m"),
        ({"battery": 0.5}, "cannot fly one step"),
        ({"rewards": "own", "targets": 2}, "a user for each of 3 operators"),
        ({"centre": [30, -97]}, "centre applies to a trace"),
    ],
)
def test_a_scenario_that_cannot_be_flown_is_refused_with_the_cause(rules, cause):
    with pytest.raises(TaskError, match=cause):
        drone.parallel_env(**rules)


def random_play(batch, steps, seed=0):
    rng, shape = np.random.default_rng(seed), (*batch.drones.shape, 2)
    return [batch.step(list(rng.uniform(-1, 1, shape))) for _ in range(steps)]


def test_a_scenario_scaled_in_every_length_plays_the_same():
    lengths = {"side": 1000, "speed": 90, "coverage_radius": 120, "user_speed": 30}
    lengths["observation_range"] = 500
    small, large = (
        drone.DroneRules(
            episode_steps=4, collision_penalty=0, **{k: x * n for k, x in lengths.items()}
        )
        for n in (1, 4)
    )
    plays = [random_play(drone.DroneSimulator(rules, 20, 0), 8) for rules in (small, large)]
    assert [step.ended[0] for step in plays[0]] == [False, False, False, True] * 2
    for one, other in zip(*plays, strict=True):
        assert one.points.any()
        for ours, theirs in zip(one, other, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_an_operator_is_paid_for_its_own_users_whoever_serves_them_and_pays_its_own_bill():
    # Users 0 and 2 are the first operator's. The second's drone hovers over both.
    users = [(900, 900), (100, 900), (900, 900)]
    batch = placed([(0, 0), (900, 900)], users, rewards="own", energy_price=0.2)
    step = batch.step(moves((1, 0), (0, 0)))
    np.testing.assert_allclose(step.points[:, 0] / 2, [2 - 0.2, -0.1])
    np.testing.assert_allclose(step.rewards[:, 0], np.array([2 - 0.2, -0.1]) * 2 / 3)
    assert [own[0, -3:].tolist() for own in step.observations] == [[1, 0, 1], [0, 1, 0]]


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(4, 9))
def test_own_rewards_average_to_the_shared_one_and_stay_in_their_range(seed, drones, targets):
    rules = {"energy_price": 0.3, "coverage_radius": 600, "battery": 2}
    shared, own = (drone.DroneRules(drones, targets, rewards=x, **rules) for x in ("shared", "own"))
    plays = [random_play(drone.DroneSimulator(x, 5, seed), 4, seed) for x in (shared, own)]
    low, high = drone.core.reward_range(own)
    for together, apart in zip(*plays, strict=True):
        np.testing.assert_allclose(apart.rewards.mean(0), together.rewards.mean(0), atol=1e-12)
        np.testing.assert_allclose(apart.points.mean(0), together.points[0], atol=1e-12)
        assert low <= apart.rewards.min() <= apart.rewards.max() <= high


def test_a_flat_drone_lands_covers_nobody_and_is_not_seen():
    batch = placed([(100, 100), (500, 500)], [(400, 100), (500, 500)], battery=2)
    steps = [batch.step(moves((1, 0), (0, 0))) for _ in range(5)]
    # Two steps at top speed, or four of hovering.
    assert [step.points[0, 0] for step in steps] == [1, 2, 1, 1, 0]
    assert batch.drones[0, 0] == 400 + 100j
    peer_seen, charge = np.transpose([step.observations[1][0, -2:] for step in steps])
    assert (peer_seen.tolist(), charge.tolist()) == ([1, 1, 0, 0, 0], [0.75, 0.5, 0.25, 0, 0])


def test_users_walk_at_their_speed_within_the_square_and_drones_see_their_last_step():
    rules = drone.DroneRules(1, 50, user_speed=60, episode_steps=30)
    batch = drone.DroneSimulator(rules, 1, 0)
    for _ in range(29):
        before = batch.targets
        [step] = random_play(batch, 1)
        walked = (batch.targets - before)[:, 0]
        assert np.median(np.abs(walked)) == pytest.approx(60)
        assert 0 <= batch.targets.view(float).min() <= batch.targets.view(float).max() <= 1000
        seen = step.observations[0][0, rules.layout.velocities]
        np.testing.assert_allclose(seen * 1000, walked.view(float), atol=1e-3)


@pytest.mark.parametrize("rules", SETTINGS)
def test_a_restored_simulator_plays_on_alike(rules):
    first, second = (drone.DroneSimulator(drone.DroneRules(**rules), 4, seed) for seed in (0, 1))

    def play(batch, steps):
        act = lambda: [scripted_actions(batch.rules, x) for x in batch.observe()[0]]  # noqa: E731
        return [batch.step(act()).rewards for _ in range(steps)]

    play(first, 3)
    second.load_state_dict(first.state_dict())
    np.testing.assert_array_equal(play(first, 12), play(second, 12))


@pytest.mark.parametrize(
    ("peer", "targets", "heading"),
    [
        ((190, 100), [(200, 100), (100, 300)], 1j),  # The nearer one is the peer's.
        ((190, 190), [(200, 200), (300, 100)], 1),  # Both are, but it covers only the first.
        ((190, 190), [(200, 200), (900, 900)], np.exp(1j * np.radians(45 + 60))),
    ],
)
def test_the_script_follows_its_three_rules(peer, targets, heading):
    batch = placed([(100, 100), peer], targets, observation_range=300)
    [action] = scripted_actions(batch.rules, batch.observe()[0][0])
    assert complex(*action) == pytest.approx(heading, abs=1e-5)


def test_every_summary_has_the_scripts_score_on_the_same_episodes():
    task = drone.parallel_env().as_task()
    score = task.score(lambda seen, *_: [scripted_actions(task.rules, x) for x in seen], 300, 0)
    assert score["baselines"]["script"] == score["score"] == pytest.approx(23.3, abs=0.5)
    assert "Script" in dict(task.describe(score))
