import numpy as np
import pytest
import torch
import toy_envs
from conftest import OPEN, make_driver
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.utils import parallel_to_aec

import ppmarl
from ppmarl.errors import ConfigError, TaskError
from ppmarl.nn.heads import make_head
from ppmarl.simulation.adapter import ParallelSimulator
from ppmarl.simulation.spaces import describe_agent
from ppmarl.team.reward_scale import VALUE_RANGE

Q_LEARN = OPEN | {
    "rows": 256,
    "local_steps": 4,
    "hidden": (32,),
    "discount": 0.5,
    "steps_per_update": 2,
    "memory_rows": 2000,
    "updates": 60,
    "eval_episodes": 20,
}
LEARN = Q_LEARN | {"actor_every": 1}
TOGETHER = {"teams": [["a", "b"]]}


def test_every_kind_of_space_and_id_learns_its_known_best_action(train):
    teams = [[str(agent) for agent in toy_envs.Mixed.possible_agents]]
    settings = {"updates": 200, "decay_updates": 200, "exploration_updates": 50, "discount": 0}
    run = train(toy_envs.Mixed, **LEARN | settings, teams=teams)
    policy, env = ppmarl.load_policy(run.path), toy_envs.Mixed()
    for seed in range(6):
        actions = policy(env.reset(seed=seed)[0])
        for agent, action in actions.items():
            assert env.action_space(agent).contains(action)
            assert env.pay(agent, action) > -0.35, (agent, action, env.best(agent))
    folders = {path.name for path in run.path.iterdir() if path.is_dir()}
    assert folders == {"coordinator", "world", *(f"agent_{n}" for n in range(4))}


@pytest.mark.parametrize(("algo", "in_info"), [("ppmarl", False), ("ppmarl", True), ("fedq", True)])
def test_masked_actions_are_never_played_and_the_best_legal_one_is_learned(train, algo, in_info):
    run = train(
        toy_envs.Masked,
        env_args={"in_info": in_info},
        algo=algo,
        **Q_LEARN if algo == "fedq" else LEARN,
        **TOGETHER,
    )
    env = toy_envs.Masked(in_info=in_info)
    for seed in range(6):
        assert run.policy(*env.reset(seed=seed))["a"] == [1, 3][env.cue]


@pytest.mark.parametrize("algo", ["ddpg", "maddpg", "facmac", "fedq", "fedavg"])
def test_each_baseline_learns_to_copy_the_cue(train, algo):
    assert (
        train(toy_envs.Toy, algo=algo, **Q_LEARN if algo == "fedq" else LEARN).summary["score"] == 3
    )


@pytest.mark.parametrize(("unit", "base"), [(1e-6, 0), (1, 1e4), (1e9, -5e9)])
def test_private_rewards_of_any_scale_are_added_up_fairly(train, unit, base):
    run = train(
        toy_envs.Favour,
        env_args={"unit": unit, "base": base},
        **LEARN | {"scheme": "ckks"},
        **TOGETHER,
    )
    assert run.summary["agent_scores"]["b"] == pytest.approx(3 * (base + 3 * unit), rel=1e-9)


def test_ddpg_does_no_favours(train):
    assert train(toy_envs.Favour, algo="ddpg", **LEARN).summary["agent_scores"]["b"] == 0


@pytest.mark.parametrize(("own_values", "critics"), [(False, 1), (True, 2)])
@pytest.mark.parametrize(("terminates", "worth"), [(True, 1), (False, 2)])
def test_truncation_bootstraps_and_termination_does_not(terminates, worth, own_values, critics):
    settings = LEARN | {
        "env_args": {"terminates": terminates},
        "target_rate": 1,
        "decay_updates": 60,
        "own_values": own_values,
    }
    driver = make_driver(toy_envs.Steady, reward_range=(0, 3), **settings, **TOGETHER)
    for round_id in range(1, 81):
        driver.exchange(round_id)
    value = 0
    for agent in driver.agents:
        batch = agent.learner.batch(agent.learner.memory.stored())
        value += agent.learner.value(batch, batch.action).mean().item() / critics
    assert value * 1.5 / (VALUE_RANGE * 0.5) + 1.5 / 0.5 == pytest.approx(worth, abs=0.03)


def test_the_stored_next_observation_is_the_final_one_not_the_next_episodes_first():
    rows = make_driver(toy_envs.Clock).agents[0].learner.memory.stored()
    assert set(rows.observation[:, 0]) == {0}
    assert set(rows.next_observation[:, 0]) == {1}
    assert rows.continuing.all()


def test_agents_that_leave_and_join_keep_aligned_rows_and_fixed_size_messages():
    driver = make_driver(toy_envs.Leavers, copies=1, rows=3, **OPEN)
    _, early, late = (agent.learner.memory.stored() for agent in driver.agents)
    assert (early.present[:3].tolist(), early.continuing[:3].tolist()) == ([1, 1, 0], [1, 0, 0])
    assert (late.present[:3].tolist(), late.continuing[:3].tolist()) == ([0, 1, 1], [1, 1, 0])
    assert (early.reward[:3].tolist(), late.reward[:3].tolist()) == ([1, 2, 0], [0, 2, 3])
    driver.exchange(1)
    assert len({len(x.data) for x in driver.seen if x.kind == "Addend" and len(x.data) < 200}) == 1


@pytest.mark.parametrize("seed", [0, 1])
def test_every_episode_of_every_copy_gets_its_own_seed(seed):
    seeds = []

    class Noting(toy_envs.Clock):
        def reset(self, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed)

    for _ in range(2):
        batch = ParallelSimulator(Noting, 5, seed)
        batch.step([np.zeros((5, 1), int)] * 2)
    assert None not in seeds
    assert len(set(seeds)) == 10
    assert seeds[:10] == seeds[10:]


def test_an_aec_environment_trains_just_as_its_parallel_form(train):
    parallel = train(toy_envs.Toy, **OPEN, **TOGETHER)
    aec = train(lambda: parallel_to_aec(toy_envs.Toy()), **OPEN, **TOGETHER)
    expected = parallel.policy.actors["a"].state_dict()
    torch.testing.assert_close(aec.policy.actors["a"].state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("task", "teams"),
    [
        ("simple_adversary_v3", [["adversary_0"], ["agent_0", "agent_1"]]),
        ("simple_speaker_listener_v4", [["speaker_0", "listener_0"]]),
    ],
)
def test_teams_have_separate_keys(task, teams):
    given = {"teams": teams} if len(teams) > 1 else {}
    driver = make_driver(f"mpe2.{task}:parallel_env", copies=8, critic="linear", **given)
    driver.exchange(1)
    session = driver.coordinator.session
    assert [[session.task.names[x] for x in team] for team in session.teams] == teams
    assert (
        len(set(driver.coordinator.key_ids.values()))
        == len(driver.coordinator.weights)
        == len(teams)
    )


def test_own_modules_train_and_are_never_imported_because_a_folder_says_so(train):
    modules = {"actor_module": "toy_envs:dropout_actor", "critic_module": toy_envs.OwnCritic}
    run = train(toy_envs.Toy, **LEARN | {"updates": 100}, **modules)
    assert run.summary["score"] == 3
    with pytest.raises(ConfigError, match="pass actor_module again"):
        ppmarl.load_policy(run.path)
    policy = ppmarl.load_policy(run.path, agents=["b"], actor_module=toy_envs.dropout_actor)
    assert policy({"b": np.ones(1)}) == {"b": 1}
    with pytest.raises(ConfigError, match=r"gave a shape \(2, 7\)"):
        train(toy_envs.Toy, actor_module=lambda inputs, outputs: torch.nn.Linear(inputs, 7))


bound = st.one_of(st.none(), st.integers(-1000, 1000))


@given(bound, bound, st.floats(-1, 1, width=32))
def test_box_actions_stay_inside_any_bounds_and_map_back(low, high, inner):
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    space = spaces.Box(min(low, high), max(low, high) + 1, (1,))
    spec = describe_agent("a", space, space)
    head = make_head(spec.action)
    action = head.to_env(torch.tensor([[inner]]))
    assert space.contains(spec.unflatten_actions(action.numpy())[0])
    assert head.from_env(action).item() == pytest.approx(inner, abs=1e-3)


def test_flat_observations_equal_gymnasiums():
    space = spaces.Dict(
        z=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 9, (2, 2))]),
        a=spaces.MultiDiscrete([[2, 3], [4, 2]]),
    )
    space.seed(0)
    samples = [space.sample() for _ in range(20)]
    flat = describe_agent("a", space, spaces.Box(0, 1)).flatten_observations(samples, [None] * 20)
    np.testing.assert_allclose(flat, [spaces.flatten(space, sample) for sample in samples])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan", "b's observation holds NaN or infinity, at step 2"),
        ("shape", "b's observation does not fit its space.*at step 2"),
        ("reward", "b's reward is inf, at step 3"),
        ("raise", "rotor fell off.*at step 2"),
    ],
)
def test_a_faulty_environment_is_named_and_the_checkpoint_survives(train, tmp_path, fault, message):
    settings = {"env_args": {"fault": fault}, "out": tmp_path, "checkpoint_every": 1, **TOGETHER}
    toy_envs.Faulty.steps_left = 700
    with pytest.raises(TaskError, match=message):
        train(toy_envs.Faulty, updates=50, **settings)
    toy_envs.Faulty.steps_left = 10**9
    updates = []
    train(
        toy_envs.Faulty,
        updates=8,
        resume=True,
        progress=lambda x: updates.append(x.update),
        **settings,
    )
    assert updates[0] > 1
    assert updates[-1] == 8


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (toy_envs.Wordy, "a's observation space uses Text"),
        (toy_envs.Toy(), "pass a function"),
        (dict, "no PettingZoo environment"),
        ("pettingzoo.classic.tictactoe.tictactoe:env", "takes turns"),
        ("nowhere:env", "cannot import nowhere:env"),
        ("dron", "unknown task 'dron'"),
    ],
)
def test_unusable_tasks_are_refused(train, tmp_path, env, message):
    with pytest.raises(TaskError, match=message):
        train(env)
    assert not list(tmp_path.iterdir())


def test_baselines_refuse_tasks_that_they_cannot_run(train):
    with pytest.raises(ConfigError, match="discrete=true"):
        train(algo="fedq")
    with pytest.raises(ConfigError, match="same spaces"):
        train("mpe2.simple_speaker_listener_v4:parallel_env", algo="fedavg", copies=2)
