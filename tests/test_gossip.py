import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from ppmarl.envs import gridworld
from ppmarl.errors import TaskError


def test_the_gridworld_is_a_pettingzoo_task():
    parallel_api_test(env := gridworld.parallel_env(), num_cycles=120)
    parallel_seed_test(gridworld.parallel_env, num_cycles=20)
    observations, _ = env.reset(seed=0)
    places = env.state().reshape(4, 2)
    expected = np.array([places[0], (3, 4), places[2], places[3]]) - places[1]
    np.testing.assert_allclose(observations["agent_1"], expected.ravel() / 5, atol=1e-6)
    with pytest.raises(TaskError, match="agent_0 needs an action"):
        env.step({})
    with pytest.raises(TaskError, match="crew of 5"):
        gridworld.parallel_env(crew=5)


def test_gridworld_rewards_by_hand():
    # Agent 0 walks into a wall, and agent 1 into agent 2. Goals: (3,2), (3,4), (2,3), (1,4).
    places, actions = np.array([(0, 0), (2, 2), (2, 3), (5, 5)]), np.array([1, 4, 0, 3])
    moved, rewards, arrived = gridworld.Grid().step(places, actions)
    assert moved.tolist() == [[0, 0], [2, 3], [2, 3], [5, 4]]
    assert (rewards.tolist(), arrived) == ([-5, -4, -1, -5], False)
    assert gridworld.Grid(crew=3).step(places, actions)[1].tolist() == [-5, -2, -2, -6]
    full = gridworld.Grid(agents=36)
    _, rewards, arrived = full.step(full.goals, np.zeros(36, int))
    assert arrived and not rewards.any()
