"""The central test: the protocol's gradients against autograd on the joined model."""

import copy
import itertools

import numpy as np
import pytest
import torch
from conftest import make_driver
from helpers import spy

from ppmarl.algorithms.critic import VALUE_GAIN
from ppmarl.nn.optimisers import flatten

CRITICS = {
    "sum": {},
    "sum of vectors": {"q_size": 2},
    "linear": {"critic": "linear", "q_size": 2},
    "quadratic": {"critic": "quadratic"},
    "low rank": {"critic": "quadratic", "rank": 2, "q_size": 2},
    "relu": {"critic": "relu", "critic_hidden": (4,)},
    "two relu layers": {"critic": "relu", "critic_hidden": (3, 2)},
}


def joined_value(critic, weights, q):
    def signs(count):
        return torch.tensor([(-1.0) ** unit for unit in range(count)], dtype=torch.float64)

    def network(units):
        for layer in (weights[name] for name in weights if name.startswith("layer")):
            units = torch.relu(units @ layer[:, :-1].T + layer[:, -1] * critic.shape.q_bound)
        return units @ signs(units.shape[1])

    value = q @ weights["linear"] if weights else q.sum(dim=1)
    if "form" in weights:
        value = value + torch.einsum("ri,ij,rj->r", q, weights["form"], q)
    if "directions" in weights:
        value = value + (critic.gain * q @ weights["directions"].T) ** 2 @ signs(critic.rank)
    if "layer0" in weights:
        value = value + network(q) - network(torch.zeros_like(q))
    return value


def assert_close(got, expected):
    got, expected = torch.as_tensor(got).double(), expected.double()
    assert (got - expected).norm() <= 1e-3 * expected.norm()
    assert expected.norm() > 0


def keep_rows_off_the_kinks(driver, weights, bound):
    """Within the scheme's precision of a ReLU's kink, either slope is right."""
    memories = [agent.learner.memory.stored() for agent in driver.agents]
    batches = [x.learner.batch(rows) for x, rows in zip(driver.agents, memories, strict=True)]
    units = np.hstack(
        [
            x.learner.value(batch, batch.action).detach()
            for x, batch in zip(driver.agents, batches, strict=True)
        ]
    )
    clear = np.ones(len(units), bool)
    for layer in (weights[name] for name in weights if name.startswith("layer")):
        units = units @ layer[:, :-1].T + layer[:, -1] * bound
        clear &= np.abs(units).min(axis=1) > 1e-3
        units = units.clip(min=0)
    assert clear.mean() > 0.8
    for column in itertools.chain(*memories):
        column[~clear] = column[clear][0]


def one_exchange(env, settings):
    driver = make_driver(
        env,
        rows=2048,
        memory_rows=2500,
        copies=128,
        local_steps=1,
        local_epochs=1,
        error_gain=1,
        critic_init_scale=1,
        release_every=1,
        dp="none",
        action_penalty=0,
        critic_lr=1e-12,
        **settings,
    )
    coordinator, rng = driver.coordinator, np.random.default_rng(0)
    critic = coordinator.critics[0]
    weights = {name: rng.normal(size=x.shape) for name, x in coordinator.weights[0].items()}
    if weights:
        weights["linear"] = rng.uniform(0.5, 1.5, critic.shape.inputs)
        weights["linear"][-1] = 0  # An exact zero, which SEAL would refuse.
    if "form" in weights:
        weights["form"] = np.rint((weights["form"] + weights["form"].T) * 8) / 256
    coordinator.weights[0] = weights = critic.constrain(weights)
    logs = []
    for agent in driver.agents:
        agent.learner.q.weights.mul_(2)  # Values large enough for the curvature to count.
        networks = (agent.learner.q, agent.learner.policy)
        modules = [copy.deepcopy((x.module, x.target)) for x in networks]
        logs.append(
            (modules, spy(agent.learner, "learn", []), *(spy(x, "apply", []) for x in networks))
        )
    if "layer0" in weights:
        keep_rows_off_the_kinks(driver, weights, critic.shape.q_bound)
    released = spy(critic, "descend", [])
    driver.exchange(1)
    return driver, critic, weights, logs, released


@pytest.mark.parametrize(
    ("name", "scheme"), [*itertools.product(CRITICS, ["ckks", "none"]), ("leavers", "ckks")]
)
def test_gradients_equal_autograds(name, scheme):
    env = "toy_envs:Leavers" if name == "leavers" else "drone"
    settings = CRITICS["relu" if name == "leavers" else name] | {"scheme": scheme}
    settings |= {"reward_range": (0, 3)} if name == "leavers" else {}
    driver, critic, plain_weights, logs, released = one_exchange(env, settings)
    weights = {key: torch.tensor(x, requires_grad=True) for key, x in plain_weights.items()}
    bound, agents = critic.shape.q_bound, len(driver.agents)

    def local(module, features, action, counts):
        return (bound * torch.tanh(VALUE_GAIN * module(features, action) / bound) * counts).double()

    q, q_next, q_policy, rewards = [], [], [], []
    for agent, (((q_net, q_target), (actor, actor_target)), [(rows, _)], _, _) in zip(
        driver.agents, logs, strict=True
    ):
        batch = agent.learner.batch(rows)
        q.append(local(q_net, batch.features, batch.action, batch.present))
        q_policy.append(local(q_net, batch.features, actor(batch.features).tanh(), batch.present))
        next_action = actor_target(batch.next_features).tanh()
        q_next.append(local(q_target, batch.next_features, next_action, batch.continuing))
        rewards.append(torch.tensor(agent.learner.scale.apply(rows)))
    value = joined_value(critic, weights, torch.cat(q, dim=1))
    ahead = joined_value(critic, weights, torch.cat(q_next, dim=1)).detach()
    error = value - critic.shape.discount * ahead - sum(rewards) / agents
    slopes = torch.autograd.grad(value.sum(), q, retain_graph=True)

    modules, _, critic_steps, actor_steps = zip(*logs, strict=True)
    critics = [weight for (q_net, _), _ in modules for weight in q_net.parameters()]
    actors = [weight for _, (actor, _) in modules for weight in actor.parameters()]
    expected = torch.autograd.grad(error.square().mean() / 2, critics, retain_graph=True)
    assert_close(torch.cat([step for [(step, _)] in critic_steps]) * agents, flatten(expected))
    surrogate = -(torch.cat(slopes, dim=1) * torch.cat(q_policy, dim=1)).sum(dim=1).mean()
    expected = torch.autograd.grad(surrogate, actors)
    assert_close(torch.cat([step for [(step, _)] in actor_steps]), flatten(expected))

    if weights:
        [(_, means, _)] = released
        got = critic.gradient(plain_weights, means)
        # A release counts errors up to 1 in full, which is the Huber loss's gradient.
        loss = torch.nn.functional.huber_loss(error, torch.zeros_like(error))
        expected = torch.autograd.grad(loss, list(weights.values()))
        assert_close(np.concatenate([got[key].ravel() for key in weights]), flatten(expected))


def sampled(driver, calls):
    pairs = [(x.learner, rows) for x, [(rows, _)] in zip(driver.agents, calls, strict=True)]
    rewards = [torch.tensor(learner.scale.apply(rows)[:, None]).float() for learner, rows in pairs]
    return rewards, [learner.batch(rows) for learner, rows in pairs]


def test_maddpg_gives_each_actor_the_central_critics_gradient():
    driver = make_driver(
        algo="maddpg", local_steps=1, local_epochs=1, action_penalty=0, critic_lr=1e-12
    )
    central = driver.coordinator.networks[0].module
    actors = [copy.deepcopy(agent.learner.policy.module) for agent in driver.agents]
    batches = [spy(agent.learner, "learn", []) for agent in driver.agents]
    steps = [spy(agent.learner.policy, "apply", []) for agent in driver.agents]
    driver.exchange(1)
    _, batches = sampled(driver, batches)
    state = torch.cat([batch.features for batch in batches], dim=1)
    for index, actor in enumerate(actors):
        actions = [batch.action for batch in batches]
        actions[index] = actor(batches[index].features).tanh()
        loss = -central(state, torch.cat(actions, dim=1)).mean()
        assert_close(
            steps[index][0][0], flatten(torch.autograd.grad(loss, list(actor.parameters())))
        )


def test_facmac_gives_each_network_the_joined_gradient():
    driver = make_driver(
        algo="facmac", local_steps=1, local_epochs=1, error_gain=1, action_penalty=0
    )
    agents, before = driver.agents, copy.deepcopy(driver.coordinator.networks[0])
    critics = [copy.deepcopy(agent.learner.q.module) for agent in agents]
    actors = [copy.deepcopy(agent.learner.policy.module) for agent in agents]
    batches = [spy(agent.learner, "learn", []) for agent in agents]
    critic_steps = spy(agents[1].learner.q, "apply", [])
    actor_steps = spy(agents[1].learner.policy, "apply", [])
    driver.exchange(1)
    rewards, batches = sampled(driver, batches)

    def mixed(features, actions):
        raw = torch.cat([q(*x) for q, *x in zip(critics, features, actions, strict=True)], dim=1)
        return before.module(
            torch.cat(features, dim=1), 8 / 3 * torch.tanh(VALUE_GAIN * raw * 3 / 8)
        )

    def chosen(features):
        return [actor(x).tanh() for actor, x in zip(actors, features, strict=True)]

    now, ahead = [x.features for x in batches], [x.next_features for x in batches]
    goal = sum(rewards) / 3 + agents[0].session.config.rewards.discount * mixed(
        ahead, chosen(ahead)
    )
    loss = (mixed(now, [x.action for x in batches]) - goal.detach()).square().mean() / 2
    assert_close(
        critic_steps[0][0], flatten(torch.autograd.grad(loss, list(critics[1].parameters())))
    )
    loss = -mixed(now, chosen(now)).mean()
    assert_close(
        actor_steps[0][0], flatten(torch.autograd.grad(loss, list(actors[1].parameters())))
    )


@pytest.mark.parametrize("scheme", ["none", "ckks"])
def test_fedavg_leaves_every_agent_with_the_mean_of_the_ddpg_steps(scheme):
    source = make_driver(algo="fedavg")

    def weights_after_a_round(average_every):
        driver = make_driver(algo="fedavg", scheme=scheme, average_every=average_every)
        for agent, twin in zip(driver.agents, source.agents, strict=True):
            agent.learner.load_state_dict(twin.learner.state_dict())
            agent.link.sampling_secret = b"the same rows in both runs"
        driver.exchange(1)
        return torch.stack([agent.learner.policy.weights for agent in driver.agents])

    alone, averaged = weights_after_a_round(2), weights_after_a_round(1)
    assert (alone[0] - alone[1]).abs().max() > 1e-3
    torch.testing.assert_close(averaged, alone.mean(dim=0).expand_as(alone), atol=5e-5, rtol=0)


def test_epochs_repeat_the_steps_and_the_gain_scales_the_error():
    def critic_gradients(**settings):
        driver = make_driver(scheme="none", dp="none", local_steps=2, **settings)
        steps = []
        driver.agents[0].learner.q.apply = lambda x, rate: steps.append(x)
        driver.exchange(1)
        return torch.stack(steps)

    torch.testing.assert_close(
        critic_gradients(local_epochs=3, error_gain=2),
        2 * critic_gradients(local_epochs=1, error_gain=1).repeat(3, 1),
    )


@pytest.mark.parametrize(
    ("key", "place", "inputs"), [("actor_init_scale", 0, 12), ("critic_init_scale", 1, 14)]
)
def test_the_init_scale_shrinks_the_first_weights_of_a_network_and_its_target(key, place, inputs):
    usual, small = (
        make_driver(scheme="none", warm=False, **{key: x}).agents[0].learner.networks()[place]
        for x in (1, 0.25)
    )
    expected = usual.weights.clone()
    expected[: inputs * 8] /= 4
    torch.testing.assert_close((small.weights, small.target_weights), (expected, expected))
