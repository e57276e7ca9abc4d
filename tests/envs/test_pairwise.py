"""The drone task's pairwise networks."""

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import OPEN, make_driver

import ppmarl
from ppmarl.envs.drone.pairwise import describe
from ppmarl.errors import ConfigError


def test_a_target_is_described_by_the_right_distances():
    # Own place, targets at 0.3 east and 0.4 north, and a rival 0.1 short of the first.
    described = describe(torch.tensor([[0.5, 0.5, 0.3, 0, 0, 0.4, 0.2, 0]]), targets=2)
    across = np.hypot(0.2, 0.4)
    expected = [[0.3, 0.1, 1, 0.4, across, 1], [0.4, across, 1, 0.3, 0.1, 1]]
    np.testing.assert_allclose((described[0, :, 2:8] + 1) * 0.3, expected, atol=1e-5)


@pytest.mark.parametrize(("drones", "targets"), [(1, 1), (3, 3), (9, 7)])
def test_order_changes_nothing_and_a_turned_world_turns_the_action(drones, targets):
    rules = {"drones": drones, "targets": targets}
    driver = make_driver(network="pairwise", env_args=rules, **OPEN)
    driver.exchange(1)
    actor, rng = driver.agents[0].learner.actor, np.random.default_rng(0)
    seen = driver.world.simulator.observe()[0][0]
    order = [0, *1 + rng.permutation(targets), *1 + targets + rng.permutation(drones - 1)]
    turn = np.complex64(np.exp(0.7j))
    changed = np.ascontiguousarray(seen.view(np.complex64)[:, order] * turn).view(np.float32)
    before, after = (
        actor(torch.from_numpy(x)).detach().numpy().view(np.complex64) for x in (seen, changed)
    )
    assert np.abs(before).max() > 0.01
    np.testing.assert_allclose(after, before * turn, atol=1e-4)


def test_it_runs_under_onnxruntime(train):
    run = train(network="pairwise", env_args={"drones": 1, "targets": 7}, **OPEN)
    seen = np.random.default_rng(0).uniform(-0.5, 0.5, (20, 16)).astype(np.float32)
    session = onnxruntime.InferenceSession(ppmarl.export(run.path)["drone_0"])
    [actions] = session.run(["action"], {"observation": seen})
    np.testing.assert_allclose(actions, run.policy.act({"drone_0": seen})["drone_0"], atol=1e-5)


def test_a_stored_policy_scores_the_same(train):
    run = train(network="pairwise", eval_episodes=200, **OPEN)
    assert ppmarl.evaluate(run.path)["score"] == run.summary["score"] > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "toy_envs:Toy"},
        {"env_args": {"discrete": True}},
        {"env_args": {"observation_range": 300}},
        {"env_args": {"rewards": "own"}},
        {"actor_module": "torch.nn:Linear"},
    ],
)
def test_what_it_cannot_do_is_refused(settings):
    with pytest.raises(ConfigError, match=r"network( =)? .?pairwise"):
        make_driver(network="pairwise", **settings)
