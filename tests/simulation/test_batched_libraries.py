"""VMAS and JaxMARL, which `make test` installs."""

from functools import partial
from importlib import import_module

import numpy as np
import pytest
import torch
from toy_simulators import at_random, random_score, task_of

from ppmarl.errors import TaskError


@pytest.fixture
def vmas():
    return import_module("vmas")


@pytest.fixture
def jaxmarl():
    return import_module("jaxmarl")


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


def fuses(vmas):
    """A scenario that pays 1 a step until its fuse, of 1 or 3 steps, has burned."""

    class Fuses(vmas.simulator.scenario.BaseScenario):
        def make_world(self, batch_dim, device, as_list=False):
            world = vmas.simulator.core.World(batch_dim, device)
            world.add_agent(vmas.simulator.core.Agent("a"))
            self.fuse = [0] * batch_dim if as_list else torch.zeros(batch_dim)
            self.burned = lambda: torch.as_tensor(self.fuse) < 1
            return world

        def reset_world_at(self, env_index=None):
            for row in range(len(self.fuse)) if env_index is None else [env_index]:
                self.fuse[row] = 1 + 2 * int(torch.randint(2, ()))

        def post_step(self):
            for row in range(len(self.fuse)):
                self.fuse[row] -= 1

        def observation(self, agent):
            return agent.state.pos

        def reward(self, agent):
            return torch.ones(self.world.batch_dim)

        def done(self):
            return self.burned()

    return Fuses()


@pytest.mark.filterwarnings("error:.*tensor rows")
def test_one_scenario_object_serves_every_vmas_environment(vmas):
    task = task_of(partial(vmas.make_env, fuses(vmas)), num_envs=40)
    training = task.simulator(40, 0)
    assert random_score(task, 1000) == pytest.approx(2, abs=0.12)
    first, second, third = (step.ended for step in play(task, training, 3))
    assert first.any() and third[~first].all() and not second[~first].any()


def test_a_scenario_with_state_outside_its_rows_says_so_and_scores_the_same(vmas):
    task = task_of(lambda: vmas.make_env(fuses(vmas), num_envs=40, as_list=True))
    with pytest.warns(UserWarning, match="Fuses.fuse is not kept in tensor rows"):
        assert random_score(task, 1000) == pytest.approx(2, abs=0.12)


def test_jaxmarl_keeps_the_last_observation_and_truncates_at_its_time_limit(jaxmarl):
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


def stairs(jaxmarl, form=lambda by_agent: by_agent, masks="unused"):
    """Only action `time` is legal. Agent n earns n + 1 for it, and any other ends the episode."""
    jnp, spaces = import_module("jax.numpy"), jaxmarl.environments.spaces

    class Stairs(jaxmarl.environments.MultiAgentEnv):
        def __init__(self):
            super().__init__(2)
            self.observation_spaces = dict.fromkeys(self.agents, spaces.Box(0, 1, (7, 7)))
            self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(3))

        def each(self, value):
            return form({agent: value(n) for n, agent in enumerate(self.agents)})

        def reset(self, key):
            return self.each(lambda n: jnp.array([0.0, n, 0])), jnp.int32(0)

        def step_env(self, key, time, actions):
            right = jnp.array([*actions.values()] if isinstance(actions, dict) else actions) == time
            seen = self.each(lambda n: jnp.array([time + 1.0, n, 0]))
            rewards, done = self.each(lambda n: right[n] * (n + 1.0)), (time == 2) | ~right.all()
            return seen, time + 1, rewards, {"__all__": done}, {"truncation": time == 2}

    setattr(Stairs, masks, lambda env, time: env.each(lambda _: jnp.arange(3) == time))
    return Stairs()


@pytest.mark.parametrize("masks", ["get_avail_actions", "get_legal_moves"])
def test_jaxmarl_plays_only_legal_moves(jaxmarl, masks):
    assert random_score(task_of(lambda: stairs(jaxmarl, masks=masks))) == 4.5


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_jaxmarl_may_give_tuples_or_arrays_and_misdeclare_their_shape(jaxmarl, axis):
    def form(by_agent):
        values = tuple(by_agent.values())
        return values if axis is None else import_module("jax.numpy").stack(values, axis)

    task = task_of(lambda: stairs(jaxmarl, form))
    score = task.score(
        lambda seen, *_: [x[:, :1] * (x[:, 1:2] == n) for n, x in enumerate(seen)], 2, 0
    )
    assert score["agent_scores"] == {"agent_0": 3, "agent_1": 6}


def test_jaxmarl_arrays_with_no_axis_for_the_agents_are_refused(jaxmarl):
    with pytest.raises(TaskError, match=r"which axis of \(3,\) is for its 2 agents"):
        task_of(lambda: stairs(jaxmarl, lambda by_agent: by_agent["agent_0"]))


def test_jaxmarl_restarts_only_the_copies_that_ended_and_heeds_a_flag_for_truncation(jaxmarl):
    simulator = task_of(lambda: stairs(jaxmarl)).simulator(2, 0)
    steps = [simulator.step([np.array(x)[:, None]] * 2) for x in ([0, 0], [1, 0], [2, 0])]
    assert [x.ended.tolist() for x in steps] == [[0, 0], [0, 1], [1, 0]]
    assert [x.continuing[0].tolist() for x in steps] == [[1, 1], [1, 0], [1, 1]]
    assert steps[2].observations[0][:, 0].tolist() == [3, 1]


def test_overcooked_is_seen_in_the_shape_that_it_gives(jaxmarl):
    env = jaxmarl.make("overcooked")
    [field] = task_of(lambda: env).spec.agents[0].observation
    assert field.shape == (env.height, env.width, 26) != env.observation_space("agent_0").shape
