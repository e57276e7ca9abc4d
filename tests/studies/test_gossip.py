import itertools
import json
import runpy

import networkx as nx
import numpy as np
import pytest
import torch
from conftest import ROOT
from pettingzoo.test import parallel_api_test, parallel_seed_test

from ppmarl import robust
from ppmarl.envs import gridworld
from ppmarl.errors import TaskError
from ppmarl.studies.gossip import GossipStudy
from ppmarl.studies.gossip.graphs import Topology
from ppmarl.studies.gossip.learner import ActorCritics
from ppmarl.studies.gossip.mixing import Gossip, clipped_gossip, plain_gossip, robust_aggregation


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


@pytest.mark.parametrize("walk", [True, False])
def test_arriving_terminates_and_the_time_limit_truncates(walk):
    env = gridworld.parallel_env(agents=1, steps=12)
    observations, _ = env.reset(seed=0)
    while env.agents:
        towards = int((gridworld.MOVES @ observations["agent_0"]).argmax())
        observations, _, terminated, truncated, _ = env.step({"agent_0": towards * walk})
    assert (terminated["agent_0"], truncated["agent_0"]) == (walk, not walk)


def test_gridworld_rewards_by_hand():
    # Agent 0 walks into a wall, and agent 1 into agent 2. Goals: (3,2), (3,4), (2,3), (1,4).
    places, actions = np.array([(0, 0), (2, 2), (2, 3), (5, 5)]), np.array([1, 4, 0, 3])
    moved, rewards, arrived = gridworld.Grid().step(places, actions)
    assert moved.tolist() == [[0, 0], [2, 3], [2, 3], [5, 4]]
    assert (rewards.tolist(), arrived) == ([-5, -4, -1, -5], False)
    assert gridworld.Grid(crew=3).step(places, actions)[1].tolist() == pytest.approx(
        [-5, -19 / 6, -25 / 6, -8 / 3]
    )
    full = gridworld.Grid(agents=36)
    _, rewards, arrived = full.step(full.goals, np.zeros(36, int))
    assert arrived and not rewards.any()


def mixing_matrix(topology, seed=0):
    gossip = Gossip(topology, plain_gossip, np.random.default_rng(seed))
    return gossip.mix(np.eye(len(topology.neighbours))[None])[0]


def test_metropolis_weights_on_static_and_changing_graphs():
    by_hand = np.array([[3, 3, 3, 3], [3, 5, 4, 0], [3, 4, 5, 0], [3, 0, 0, 9]]) / 12
    graph = nx.Graph([(0, 1), (0, 2), (0, 3), (1, 2)])
    np.testing.assert_allclose(mixing_matrix(Topology(graph)), by_hand, atol=1e-6)
    matrices = np.array([mixing_matrix(Topology(graph, 0.3), seed) for seed in range(200)])
    np.testing.assert_allclose(matrices, matrices.mT, atol=1e-6)
    np.testing.assert_allclose(matrices.sum(axis=1), 1, atol=1e-6)
    assert (matrices[:, 0, 3] == 0).mean() == pytest.approx(0.3, abs=0.08)
    values = np.arange(7.0).reshape(1, 7, 1)
    agreed = Gossip(Topology(nx.cycle_graph(7)), plain_gossip, None).consensus(values)
    np.testing.assert_allclose(agreed, 3, atol=5e-3)


def test_the_clip_is_centred_on_the_agent():
    vectors, topology = np.array([[[30.0, 40], [0, 0], [0, 0.6]]]), Topology(nx.complete_graph(3))

    def middle(radius):
        return Gossip(topology, clipped_gossip(radius, 1), None, liars=1).mix(vectors)[0, 1]

    np.testing.assert_allclose(middle(1), np.array([0.6, 0.8 + 0.6]) / 3, rtol=1e-6)
    np.testing.assert_allclose(middle(None), 0.6 / 3**0.5 * np.array([0.6, 1.8]) / 3, rtol=1e-6)


@pytest.mark.parametrize("attack", robust.ATTACKS)
def test_a_liar_cannot_drag_a_defended_consensus(attack):
    rng = np.random.default_rng(0)
    start = rng.normal(size=(2, 5, 3)).astype(np.float32)
    start[:, 0] += 100
    for rule in (clipped_gossip(None, 1), robust_aggregation(robust.aggregator("median", 1))):
        gossip = Gossip(Topology(nx.complete_graph(5), 0.2), rule, rng, 1, robust.attack(attack))
        vectors = start
        with np.errstate(over="ignore"):
            for _ in range(20):
                vectors = gossip.mix(vectors)
        assert np.abs(vectors[:, 1:]).max() < 5
        np.testing.assert_array_equal(vectors[:, 0], start[:, 0])


@pytest.mark.parametrize("hidden", [(), (5, 4)])
def test_one_step_follows_the_gradients_of_plain_torch_modules(hidden):
    def plain(networks, outputs):
        """Agent 1's network, and a function that gives a gradient in the order of its weights."""
        flat, layers, parts = torch.tensor(networks.weights[0, 1]), [], []
        for depth, (a, b) in enumerate(itertools.pairwise((6, *hidden, outputs))):
            layers += [torch.nn.Tanh()] * (depth > 0) + [torch.nn.Linear(a, b, depth > 0)]
            for part in layers[-1].parameters():
                own, flat = flat[: part.numel()], flat[part.numel() :]
                part.data = own.view(-1, b).T.reshape(part.shape)
                parts.append(part)

        def gradient(total):
            return torch.cat([x.t().ravel() for x in torch.autograd.grad(total, parts)])

        return torch.nn.Sequential(*layers), gradient

    rng = np.random.default_rng(0)
    given = {"hidden": hidden, "copies": 7, "local_actors": False, "entropy": 0, "critic_rate": 1}
    agents = ActorCritics(GossipStudy(**given).settings, 6, 3, [rng], None)
    for networks in (agents.actor, agents.critic):
        networks.weights[...] = rng.normal(size=networks.weights.shape)
    before = agents.actor.weights.copy(), agents.critic.weights.copy()
    (actor, actor_gradient), (critic, critic_gradient) = (
        plain(agents.actor, 3),
        plain(agents.critic, 1),
    )
    now, later = rng.normal(size=(2, 1, 1, 7, 6)).astype(np.float32)
    rewards, active = rng.normal(size=(1, 4, 7)).astype(np.float32), np.ones((1, 1, 7), bool)
    sample = agents.act(now, rng.random((1, 4, 7)), explore=True)
    agents.learn(sample, rewards, later, active, ~active)

    now, later = torch.tensor(now[0, 0]), torch.tensor(later[0, 0])
    probs = actor(now).softmax(dim=1)[range(7), sample.actions[0, 1]]
    errors = torch.tensor(rewards[0, 1]) + (0.9 * critic(later) - critic(now))[:, 0]
    weighted = (errors * probs / (0.95 * probs + 0.05 / 3)).detach()
    for networks, old, due in (
        (agents.actor, before[0], actor_gradient((weighted * probs.log()).mean())),
        (agents.critic, before[1], critic_gradient((weighted * critic(now)[:, 0]).mean())),
    ):
        np.testing.assert_allclose((networks.weights - old)[0, 1], due, atol=1e-4)


def test_linear_critics_reach_the_teams_fixed_point_or_the_attackers():
    theory = runpy.run_path(str(ROOT / "usecases/gridworld/fixed_point.py"))
    team, _, attacker = theory["distances"](theory["learn"]("cooperative", 1000))
    assert team < 0.07 and attacker > 3  # With no ρ in the trace, or no emphasis, it is over 0.1.
    team, _, attacker = theory["distances"](theory["learn"]("attacked", 1000))
    assert attacker < 0.15 and team > 3  # They trail the attacker by about one step.


def test_the_defence_beats_the_attack_and_isolation(cli, tmp_path):
    code, out, _ = cli("gossip", "--json", "--seeds=1", "--episodes=1280")
    document = json.loads(out)
    returns = document["honest_return"]
    assert code == 0 and list(returns) == ["cooperative", "attacked", "defended", "isolated"]
    assert returns["attacked"] < returns["isolated"] < returns["defended"] - 5
    assert document["recovered"] > 0.8
    (folder,) = (tmp_path / "runs").iterdir()
    assert {x.name for x in folder.iterdir()} == {"results.json", "report.md", "figure1.png"}


def test_own_graphs_and_rules_and_a_seed_that_ignores_the_others():
    tiny = {"episodes": 8, "copies": 2, "steps": 5, "eval_episodes": 5, "hidden": [4]}
    own = {"graph": nx.wheel_graph(5), "defence": lambda rows: np.median(rows, axis=0)}
    both = GossipStudy(**tiny, **own, seeds=2).run_condition("defended")
    second = GossipStudy(**tiny, **own | {"defence": "median"}, seeds=1, seed=1)
    np.testing.assert_array_equal(both.curves[1], second.run_condition("defended").curves[0])


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--graph=0-1,2-3", "disconnected: nothing passes between [0, 1] and [2, 3]"),
        ("--graph=0-1,0-2,0-3", "without its liars, the graph is disconnected"),
        ("--graph=0-1,1-2,2-3", "agent 3 needs 2 neighbours"),
        ("--graph=0-1,1-9", "edge 1-9"),
        ("--graph=torus", "unknown graph"),
        ("--set=liars=2", "2 of 4 agents are no minority"),
        ("--set=agents=5 --set=liars=2 --set=tolerate=1", "agent 2 hears 2"),
        ("--defence=krum", "at least 5 vectors"),
        ("--defence=median --radius=1", "a radius belongs"),
        ("--radius=wide", "radius = 'wide'"),
        ("--radius=NaN", "radius = nan"),
        ("--attack=rude", "unknown attack"),
        ("--set=hidden=[1024,1024]", "the limit is"),
        ("--set=critic_rate=100 --episodes=64 --seeds=1", "diverged"),
    ],
)
def test_bad_input_is_refused_with_the_reason(cli, arguments, reason):
    code, out, err = cli("gossip", *arguments.split())
    assert (code, out) == (2, "") and reason in err
