"""VMAS and JaxMARL, where they are installed."""

import numpy as np
import pytest
import torch
from toy_simulators import at_random, task_of


@pytest.fixture
def vmas():
    return pytest.importorskip("vmas")


def play(task, simulator, steps):
    act = at_random(task)
    return [simulator.step(act(*simulator.observe())) for _ in range(steps)]


def test_vmas_needs_only_a_scenario_and_its_time_limit_truncates(vmas):
    task = task_of(vmas.make_env, scenario="navigation")
    steps = play(task, task.simulator(3, 0), 100)
    assert [step.ended.all() for step in steps] == [False] * 99 + [True]
    assert steps[-1].continuing.all()


def test_vmas_of_a_fixed_width_gives_any_number_of_copies(vmas):
    task = task_of(lambda: vmas.make_env("balance", num_envs=4, max_steps=2, seed=0))
    assert task.defaults("on-policy", {})["copies"] == 4
    simulator = task.simulator(10, 0)
    assert play(task, simulator, 2)[-1].ended.all()
    assert len(np.unique(simulator.observe()[0][0], axis=0)) == 10


def test_a_score_leaves_the_episodes_of_a_vmas_run_alone(vmas):
    task, seen = task_of(vmas.make_env, scenario="balance", max_steps=2), []
    for seed, scored in ((0, False), (0, True), (None, True), (None, True)):
        simulator = task.simulator(2, seed)
        if scored:
            task.score(at_random(task), 2, 0)
        seen.append(play(task, simulator, 3)[-1].observations[0].tobytes())
    assert seen[0] == seen[1]
    assert len(set(seen)) == 3


@pytest.mark.parametrize("scenario", ["balance", "navigation", "transport"])
def test_copies_restarted_from_spare_rows_go_on_as_vmas_itself_would(vmas, scenario):
    from ppmarl.simulation.vmas_restarts import Restarter

    env, spare = (vmas.make_env(scenario, num_envs=40, dict_spaces=True) for _ in range(2))
    restarter = Restarter(env, lambda: spare)
    for _ in range(5):
        env.step(env.get_random_actions())
    restarter.restart(np.arange(40) < 4)
    begun = restarter.restart((np.arange(40) >= 4) & (np.arange(40) < 9))
    for agent, seen in env.get_from_scenario(True, False, False, False)[0].items():
        torch.testing.assert_close(begun[agent][4:9], seen[4:9])
    for _ in range(5):
        actions = env.get_random_actions()
        for ours, theirs in zip(env.step(actions)[:2], spare.step(actions)[:2], strict=True):
            for agent in ours:
                torch.testing.assert_close(ours[agent][:9], theirs[agent][:9], atol=1e-4, rtol=0)
    assert env.steps.tolist() == [5] * 9 + [10] * 31


def test_jaxmarl_keeps_the_last_observation_and_truncates_at_its_time_limit():
    jaxmarl = pytest.importorskip("jaxmarl")
    task = task_of(jaxmarl.make, env_id="MPE_simple_spread_v3")
    simulator = task.simulator(4, 0)
    while not (step := play(task, simulator, 1)[0]).ended.any():
        pass
    assert step.ended.all()
    assert step.continuing.all()
    # An observation begins with the agent's velocity, which is zero only at the start.
    assert step.observations[0][:, :2].any()
    assert not simulator.observe()[0][0][:, :2].any()
    assert -60 < task.score(at_random(task), 3, 0)["score"] < -10


def test_jaxmarl_restarts_only_the_copies_that_ended():
    jaxmarl = pytest.importorskip("jaxmarl")
    from ppmarl.simulation.jaxmarl import JaxMarl

    env = JaxMarl(jaxmarl.make("MPE_simple_spread_v3"))
    env.reset(4, np.random.default_rng(0))
    push, rest = (dict.fromkeys(env.possible_agents, np.full(4, x)) for x in (2, 0))
    env.step(push)
    env.restart(np.array([True, False, False, True]))
    speeds = np.abs(env.step(rest)[0]["agent_0"][:, 0])
    assert (speeds > 0.1).tolist() == [False, True, True, False]
