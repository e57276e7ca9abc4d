"""The drone task's default networks, over sets."""

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import OPEN, make_driver
from hypothesis import given, settings
from hypothesis import strategies as st

import ppmarl
from ppmarl.algorithms.baselines.networks import PooledCentralCritic
from ppmarl.envs import drone
from ppmarl.envs.drone.description import GEOMETRY, Description
from ppmarl.envs.drone.networks import Sets
from ppmarl.runs.algorithms import settings_for
from ppmarl.runs.planning import make_plan

EVERYTHING = {"targets": 12, "observation_range": 500, "user_speed": 30, "battery": 7}
EVERYTHING |= {"rewards": "own"}


def observed(rules, seed=0, copies=16):
    return drone.DroneSimulator(rules, copies, seed).observe()[0][0][:, : rules.observation_width]


@given(st.integers(0, 10**6), st.integers(3, 7), st.integers(2, 7))
def test_each_token_holds_the_distances_that_a_plain_loop_finds(seed, drones, targets):
    rules = drone.DroneRules(drones, targets)
    batch = drone.DroneSimulator(rules, 1, seed)
    tokens = Description(rules)(torch.from_numpy(batch.observe()[0][0])).reshape(targets, -1)
    (own, *peers), users = batch.drones[:, 0] / 150, list(batch.targets[:, 0] / 150)
    for token, user in zip(tokens.numpy(), users, strict=True):
        expected = []
        for each in [own, *sorted(peers, key=lambda peer: abs(peer - user))[:2]]:
            expected += [abs(each - user), min(abs(each - x) for x in users if x != user)]
        assert complex(*token[:2]) == pytest.approx(user - own, abs=1e-4)
        found = 2 * (token[GEOMETRY : GEOMETRY + 6] + 1)
        np.testing.assert_allclose(found, np.minimum(expected, 8), atol=2e-3)


@settings(max_examples=15)
@given(st.integers(1, 13), st.integers(1, 13), st.sampled_from([None, 0, 400]))
def test_order_changes_nothing_and_a_turned_square_turns_the_action(drones, targets, reach):
    rules, rng = drone.DroneRules(drones, targets, reach), np.random.default_rng(0)
    batch, family = drone.DroneSimulator(rules, 8, 0), Sets(rules)
    actor, middle = family.actor((8,)), 500 + 500j

    def velocity():
        outputs = actor(family.describe(torch.from_numpy(batch.observe()[0][0])))
        return outputs.tanh().detach().numpy().view(np.complex64)

    before, state = velocity(), batch.state_dict()
    order = [0, *1 + rng.permutation(drones - 1), *drones + rng.permutation(targets)]
    turned = (state["places"].view(complex)[order] - middle) * 1j + middle
    batch.load_state_dict(state | {"places": turned.view(float)})
    assert np.abs(before).max() > 1e-4
    np.testing.assert_allclose(velocity(), before * 1j, atol=1e-4)


def test_what_is_out_of_sight_counts_as_if_it_did_not_exist():
    def tokens(drones, targets):
        rules = drone.DroneRules(len(drones), len(targets), observation_range=300)
        batch = drone.DroneSimulator(rules, 1, 0)
        places = np.array([*drones, *targets], float)
        batch.load_state_dict(batch.state_dict() | {"places": places})
        return Description(rules)(torch.from_numpy(batch.observe()[0][0])).reshape(
            len(targets) + 1, -1
        )

    drones, targets = [(100, 100), (200, 100), (100, 300)], [(150, 150), (300, 200)]
    more = tokens([*drones, (900, 900)], [*targets, (800, 800)])
    assert more[:, 2].tolist() == [1, 1, 0, 1]
    torch.testing.assert_close(more[[0, 1, 3]], tokens(drones, targets))


def test_the_pooled_critics_slopes_are_those_of_one_member_deviating():
    rules = drone.DroneRules()
    family = Sets(rules)
    critic = PooledCentralCritic(lambda outputs: family.critic((8,), outputs), 3, 1)
    state = family.describe(torch.from_numpy(observed(rules, copies=12))).reshape(4, -1)
    replayed, proposed = torch.rand(2, 4, 6)
    for member, value in enumerate(critic.deviating(state, replayed, proposed).unbind(dim=1)):
        joint = torch.where(torch.arange(6) // 2 == member, proposed, replayed)
        torch.testing.assert_close(value, critic(state, joint))


@pytest.mark.parametrize(
    ("given", "network"),
    [
        ({}, "sets"),
        ({"algo": "mappo", "env_args": {"drones": 40, "discrete": True}}, "sets"),
        ({"dp": "sgd", "noise_multiplier": 30, "memory_episodes": 400}, "sets"),
        ({"actor_module": "torch.nn:Linear"}, "mlp"),
        ({"recurrent": True}, "mlp"),
    ],
)
def test_it_is_the_default_unless_the_user_brings_networks_or_memory(given, network):
    assert make_plan("drone", given).session.config.flat()["network"] == network


@pytest.mark.parametrize(
    ("algo", "given"),
    [
        *((algo, {}) for algo in ("ddpg", "maddpg", "facmac", "fedavg", "ippo", "mappo")),
        *((algo, {"discrete": True}) for algo in ("ppmarl", "ppo", "maddpg", "fedq")),
    ],
)
def test_every_algorithm_trains_it_and_its_stored_policy_scores_the_same(algo, given, tmp_path):
    tiny = {"rows": 32, "memory_rows": 64, "copies": 4, "hidden": (4,), "eval_episodes": 8}
    tiny = settings_for(algo, tiny | OPEN | {"updates": 2}, ["ppmarl", "ppo"])
    run = ppmarl.train("drone", out=tmp_path / "run", env_args=EVERYTHING | given, **tiny)
    assert ppmarl.evaluate(run.path)["score"] == run.summary["score"]


def test_dp_sgd_clips_each_episodes_true_gradient():
    episodes = {"memory_episodes": 16, "sample_episodes": 4, "noise_multiplier": 30}
    driver = make_driver(network="sets", env_args=EVERYTHING, dp="sgd", warm=False, **episodes)
    learner = driver.agents[0].learner
    seen = observed(driver.world.simulator.rules, copies=30)
    features, _ = learner.actor.split(torch.from_numpy(seen))
    for network, inputs in (
        (learner.policy, [features]),
        (learner.q, [features, torch.rand(30, 2)]),
    ):
        expected = 0
        for episode in zip(*(x.split(10) for x in inputs), strict=True):
            loss = network.module(*episode).sum(dim=1).mean()
            gradient = torch.cat([x.ravel() for x in torch.autograd.grad(loss, network.parameters)])
            expected += gradient * min(1, network.clipping.norm / gradient.norm())
        found = network.clipped_sum(network.forward(*inputs).sum(dim=1))
        torch.testing.assert_close(found, expected, atol=1e-7, rtol=1e-3)


def test_it_runs_under_onnxruntime(train):
    rules = EVERYTHING | {"drones": 2}
    run = train(network="sets", env_args=rules, **OPEN)
    seen = observed(drone.DroneRules(**rules))
    session = onnxruntime.InferenceSession(ppmarl.export(run.path)["drone_0"])
    [actions] = session.run(["action"], {"observation": seen})
    np.testing.assert_allclose(actions, run.policy.act({"drone_0": seen})["drone_0"], atol=1e-4)


@pytest.mark.parametrize("given", [{"algo": "fedavg"}, {"algo": "fedq"}])
def test_the_baselines_learn_on_the_defaults_what_no_untrained_network_knows(given, tmp_path):
    rules = {"env_args": {"drones": 2, "targets": 2, "discrete": given["algo"] == "fedq"}}
    settings = given | rules | OPEN | {"eval_episodes": 300}
    untrained = {"updates": 1, "critic_lr": 1e-9, "actor_lr": 1e-9}
    untrained = settings_for(given["algo"], untrained, ["fedavg"])
    before, after = (
        ppmarl.train("drone", out=tmp_path / str(x["updates"]), **settings | x).summary
        for x in (untrained, {"updates": 60, "decay_updates": 60})
    )
    assert before["score"] < 0.5 * before["oracle"] < 0.87 * after["oracle"] < after["score"]
