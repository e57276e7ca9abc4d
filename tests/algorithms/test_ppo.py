"""PPO, against equations written out from its papers and on tasks whose answers are known."""

import copy

import numpy as np
import onnxruntime
import pytest
import torch
import toy_envs
from conftest import OPEN
from helpers import spy, stored_arrays, write_logs
from hypothesis import given
from hypothesis import strategies as st

import ppmarl
from ppmarl.algorithms.critic import VALUE_GAIN
from ppmarl.algorithms.ppo import LOG_STD, generalised_advantage
from ppmarl.errors import ConfigError
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import make_plan

SMALL = {"algo": "ppo", "copies": 8, "steps_per_update": 16, "hidden": (16,), "eval_episodes": 20}
LEARN = SMALL | {"copies": 16, "updates": 25, "actor_lr": 0.01, "critic_lr": 0.01, "discount": 0.8}


@pytest.fixture
def train(tmp_path):
    def run(env, name="run", **given):
        return ppmarl.train(env, out=tmp_path / name, **SMALL | {"updates": 2} | given)

    return run


def played(env, **given):
    """Parties that have just played a rollout, and have not yet learned from it."""
    parties = Parties.on_trial(make_plan(env, SMALL | given))
    parties.set_up()
    parties.collect(4)
    for agent in parties.agents:
        agent.round_id = 1
    parties.collect(SMALL["steps_per_update"])
    return parties


def textbook_advantages(deltas, ended, decay):
    """Equation 16 of Schulman et al., 2016: Σ_l (γλ)^l δ_t+l, to the episode's end."""
    advantages = np.zeros(deltas.shape)
    for step, column in np.ndindex(*deltas.shape):
        for later in range(step, len(deltas)):
            advantages[step, column] += decay ** (later - step) * deltas[later, column]
            if ended[later, column]:
                break
    return advantages


@given(st.integers(0, 999), st.floats(0, 1))
def test_the_recursion_equals_the_papers_sum(seed, decay):
    rng = np.random.default_rng(seed)
    deltas, ended = rng.normal(size=(9, 3)), rng.uniform(size=(9, 3)) < 0.3
    expected = textbook_advantages(deltas, ended, decay)
    np.testing.assert_allclose(generalised_advantage(deltas, ended, decay), expected, atol=1e-12)


def value(module, features, counts, bound):
    outputs = module(features, features[:, :0])
    return (bound * torch.tanh(VALUE_GAIN * outputs / bound) * counts)[:, 0]


@pytest.mark.parametrize("terminates", [True, False])
def test_the_encrypted_advantage_is_gae_on_the_summed_rewards_and_values(terminates):
    settings = {"reward_range": (-3, 3), "discount": 0.8, "gae_lambda": 0.7}
    settings["own_values"] = False
    settings["bound_influence"] = False  # These inflated values would meet the bound.
    parties = played(toy_envs.Leavers, env_args={"terminates": terminates}, **settings)
    deltas, own_values = 0, []
    for agent in parties.agents:
        learner = agent.learner
        learner.v.weights.mul_(3)
        rollout, batch = learner._rollout, learner.batch(learner._rollout.rows)
        own_values.append(value(learner.v.module, batch.features, batch.present, 8 / 3).detach())
        ahead = value(learner.v.module, batch.next_features, batch.continuing, 8 / 3).detach()
        reward = rollout.rows.reward * 5 * (1 - 0.8) / 3  # The declared range sets the unit.
        deltas = deltas + reward / 3 + (0.8 * ahead - own_values[-1]).numpy()
    expected = textbook_advantages(deltas.reshape(rollout.ended.shape), rollout.ended, 0.8 * 0.7)
    calls = [spy(agent.learner, "_minibatches", []) for agent in parties.agents]
    parties.exchange(2)
    assert parties.plan.session.scheme.name == "ckks"
    for [(steps, _)], own in zip(calls, own_values, strict=True):
        share = steps.goal[..., 0] - own.reshape(expected.shape)
        np.testing.assert_allclose(3 * share, expected, atol=1e-3)
    assert np.abs(expected).max() > 0.3


@pytest.mark.parametrize("continuous", [True, False])
def test_one_agents_update_equals_the_papers_equations(continuous):
    env, arguments = (
        (toy_envs.Solo, {"name": "a"}) if continuous else (toy_envs.Toy, {"possible_agents": ["a"]})
    )
    settings = {"reward_range": (-1, 1), "discount": 0.8, "gae_lambda": 0.7, "entropy_bonus": 0.03}
    settings |= {
        "epochs": 6,
        "minibatches": 1,
        "actor_lr": 0.03,
        "critic_lr": 0.01,
        "clip_ratio": 0.1,
        "logit_penalty": 0,
        "optimiser": "adam",
        "adam_betas": (0.9, 0.999),
        "max_gradient_norm": 0.5,
    }
    parties = played(env, env_args=arguments, **settings, **OPEN)
    learner = parties.agents[0].learner
    rollout, batch = learner._rollout, learner.batch(learner._rollout.rows)
    actor, critic = copy.deepcopy((learner.policy.module, learner.v.module))

    def policy():
        outputs = actor(batch.features)
        if continuous:
            normal = torch.distributions.Normal(outputs, actor.get_parameter(LOG_STD).exp())
            return normal.log_prob(batch.action).sum(1), normal.entropy().sum(1)
        choice = torch.distributions.Categorical(logits=outputs)
        return choice.log_prob(batch.action.argmax(1)), choice.entropy()

    with torch.no_grad():
        old, v = policy()[0], value(critic, batch.features, 1, 8)
        deltas = rollout.rows.reward + (0.8 * value(critic, batch.next_features, 1, 8) - v).numpy()
    advantage = textbook_advantages(deltas.reshape(rollout.ended.shape), rollout.ended, 0.8 * 0.7)
    advantage = torch.tensor(advantage.ravel(), dtype=torch.float32)
    target, advantage = v + advantage, (advantage - advantage.mean()) / advantage.std(correction=0)
    optimisers = (
        torch.optim.Adam(actor.parameters(), 0.03),
        torch.optim.Adam(critic.parameters(), 0.01),
    )
    for _ in range(6):
        log_prob, entropy = policy()
        ratio = (log_prob - old).exp()
        clipped = torch.min(ratio * advantage, ratio.clamp(0.9, 1.1) * advantage).mean()  # Eq. 7.
        error = (value(critic, batch.features, 1, 8) - target).square().mean() / 2
        (error - clipped - 0.03 * entropy.mean()).backward()  # Eq. 9.
        torch.nn.utils.clip_grad_norm_(actor.parameters(), 0.5)
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
    assert (ratio - 1).abs().max() > 0.1, "the clip must have come into play"
    parties.exchange(2)
    for network, expected in zip(learner.networks(), (actor, critic), strict=True):
        torch.testing.assert_close(
            network.module.state_dict(), expected.state_dict(), atol=2e-4, rtol=0
        )


@pytest.mark.parametrize(("algo", "favour"), [("ppo", 9), ("mappo", 9), ("ippo", 0)])
def test_only_a_team_learns_to_do_the_favour(train, algo, favour):
    assert train(toy_envs.Favour, **LEARN | {"algo": algo}).summary["agent_scores"]["b"] == favour


def test_every_kind_of_space_learns_its_best_action(train):
    settings = {"updates": 40, "decay_updates": 40, "minibatches": 2, "discount": 0.1}
    policy, env = train(toy_envs.Mixed, **LEARN | OPEN | settings).policy, toy_envs.Mixed()
    for seed in range(6):
        for agent, action in policy(env.reset(seed=seed)[0]).items():
            assert env.pay(agent, action) > -0.3, (agent, action, env.best(agent))


def test_masked_actions_are_never_played(train):
    run, env = train(toy_envs.Masked, **LEARN), toy_envs.Masked()
    for seed in range(6):
        assert run.policy(*env.reset(seed=seed))["a"] == [1, 3][env.cue]


@pytest.mark.parametrize(
    "settings",
    [
        {"critic": "linear", "release_every": 2},
        {"critic": "quadratic", "q_size": 3, "release_every": 2},
        {"critic": "relu", "critic_hidden": [2], "scheme": "none"},
        {"scheme": "paillier", "scheme_args": {"key_bits": 2048}, "updates": 8, "copies": 8},
        {"dp": "reward", "reward_range": (0, 1)},
        {"share_weights": [["a", "b"]]},
    ],
)
def test_it_learns_to_copy_the_cue_under_each_option(train, settings):
    assert train(toy_envs.Toy, **LEARN | {"updates": 14} | settings).summary["score"] == 3


def test_shared_weights_stay_equal_and_unshared_ones_do_not(train):
    three = {"env_args": {"possible_agents": ["a", "b", "c"]}}
    actors = train(toy_envs.Toy, share_weights=[["a", "c"]], **three).policy.actors
    a, b, c = (torch.cat([x.ravel() for x in actors[name].state_dict().values()]) for name in "abc")
    assert a.equal(c) and not a.equal(b)


def test_a_liar_is_quarantined_and_the_rest_learn(train):
    four = {"env_args": {"possible_agents": list("abcd")}, "attacks": {"b": "garbage"}}
    summary = train(toy_envs.Toy, **LEARN | {"updates": 16, "minibatches": 2}, **four).summary
    assert list(summary["quarantined"]) == ["b"]
    assert [summary["agent_scores"][name] for name in "acd"] == [3, 3, 3]


class Alternate(toy_envs.Toy):
    """Only a change of action pays, and nothing is observed: any fixed action gets nothing."""

    steps, last = 10, None

    def show(self, agent):
        return np.zeros(1, np.float32)

    def pay(self, agent, action):
        paid, self.last = float(self.time > 0 and action != self.last), action
        return paid


def test_the_summary_names_the_way_of_scoring_and_the_stored_policy_follows_it(train):
    alone = {"env_args": {"possible_agents": ["a"]}, **OPEN}
    run = train(Alternate, **alone)
    assert (run.summary["actions"], run.summary["score"] > 3) == ("sampled", True)
    policy = ppmarl.load_policy(run.path)
    assert {policy({"a": np.zeros(1)})["a"] for _ in range(40)} == {0, 1}
    greedy = train(Alternate, "greedy", scoring="greedy", **alone).summary
    assert (greedy["actions"], greedy["score"]) == ("greedy", 0)


RECALL = LEARN | {"updates": 20, "minibatches": 2, "eval_episodes": 200, "shared_reward": True}


def test_an_early_cue_needs_memory_which_survives_loading_and_export(train):
    assert train(toy_envs.Recall, "without", **RECALL).summary["score"] < 0.62
    run = train(toy_envs.Recall, **RECALL, recurrent=True)
    assert run.summary["score"] == ppmarl.evaluate(run.path, env=toy_envs.Recall)["score"] == 1
    policy, env = ppmarl.load_policy(run.path), toy_envs.Recall()
    session = onnxruntime.InferenceSession(ppmarl.export(run.path)["a"])
    spaces = env.observation_space("a"), env.action_space("a")
    recorder = ppmarl.Recorder("a", *spaces, policy=ppmarl.load_policy(run.path), exploration=0)
    for seed in range(8):
        (seen, _), state = env.reset(seed=seed), np.zeros((1, 16), np.float32)
        policy.reset()
        while env.agents:
            actions, recorded = policy(seen), recorder.act(seen["a"])
            flat = np.float32([[*seen["a"], 1, 1]])
            exported, state = session.run(None, {"observation": flat, "state": state})
            assert exported.item() == actions["a"] == recorded
            before, (seen, rewards, _, truncated, _) = seen, env.step(actions)
            recorder.record(
                seed * 9 + env.time, before["a"], recorded, 0, seen["a"], False, truncated["a"]
            )
        assert rewards == {"a": 1, "b": 1}


def test_a_module_of_ones_own_can_hold_the_state(train):
    modules = {"actor_module": toy_envs.OwnMemory, "critic_module": toy_envs.OwnMemory}
    assert train(toy_envs.Recall, **RECALL, **OPEN, recurrent=True, **modules).summary["score"] == 1


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (toy_envs.Recall, {"recurrent": True, "steps_per_update": 7}),
        (toy_envs.Leavers, {"algo": "mappo", "recurrent": True}),
        ("drone", {"critic": "quadratic", "release_every": 2, "steps_per_update": 7}),
    ],
)
def test_resuming_equals_one_run_bit_for_bit(train, env, settings):
    settings = OPEN | {"minibatches": 2} | settings
    whole = train(env, "whole", updates=6, **settings)
    train(env, updates=3, **settings)
    resumed = train(env, updates=6, resume=True, **settings)
    assert stored_arrays(resumed.path) == stored_arrays(whole.path)


class WrongState(toy_envs.OwnMemory):
    def forward(self, features, state):
        outputs, state = super().forward(features, state)
        return outputs, state[None]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {"recurrent": True, "actor_module": WrongState},
            r"\(1, 2, 8\).*state \[rows, state_size\]",
        ),
        ({"recurrent": True, "actor_module": torch.nn.Linear}, "has no state_size"),
        ({"actor_module": toy_envs.OwnMemory}, "needs recurrent = true"),
        ({"recurrent": True, "algo": "ppmarl"}, "cannot use recurrent.*use algo ppo"),
        ({"dp": "sgd", "reward_range": (0, 1)}, "many steps on every episode.*--algo ppmarl"),
        ({"memory_rows": 9000}, "cannot use memory_rows.*use algo ppmarl"),
        ({"share_weights": [["a", "z"]]}, "may list each of"),
        ({"share_weights": [["a", "b"]], "teams": [["a"], ["b"]]}, "in one team"),
    ],
)
def test_what_it_cannot_do_is_refused_before_training(train, tmp_path, settings, words):
    with pytest.raises(ConfigError, match=words):
        train(toy_envs.Toy, **settings)
    assert not list(tmp_path.iterdir())


def test_logs_are_refused(train, tmp_path):
    write_logs(tmp_path / "logs", steps=6)
    with pytest.raises(ConfigError, match="cannot train on logs; use --algo ppmarl"):
        train("logs", env_args={"folder": tmp_path / "logs"})
