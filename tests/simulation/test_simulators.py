"""Outside simulators: their interfaces, their faults, their teams and their videos."""

import runpy

import gymnasium
import numpy as np
import pytest
import toy_envs
from mpe2 import simple_adversary_v3, simple_reference_v3, simple_speaker_listener_v4
from PIL import Image
from toy_simulators import Cues, Dial, OldGym, Pair, at_random, random_score, replacing, task_of

import ppmarl
from ppmarl.bench.members import Relay
from ppmarl.errors import ConfigError, TaskError
from ppmarl.runs.tasks import open_task
from ppmarl.simulation.adapter import ParallelSimulator
from ppmarl.simulation.seeding import PublicSeeds

ZEROS = [np.zeros((1, 1), int)] * 2


@pytest.mark.parametrize("form", ["tuples", "dicts", "rllib", "old"])
def test_gymnasiums_forms_give_each_agent_its_own_rewards(form):
    task = task_of(OldGym) if form == "old" else task_of(Pair, form=form)
    assert list(task.score(at_random(task), 3, 0)["agent_scores"].values()) == [4, 8]
    simulator = task.simulator(1, 0)
    *_, last = (simulator.step(ZEROS) for _ in range(4))
    assert last.ended.all()
    assert last.continuing.all() == (last.observations[1][0, 0] == 1) == (form != "old")


@pytest.mark.parametrize("name", ["lbforaging:Foraging-5x5-2p-1f-v3", "rware:rware-tiny-2ag-v2"])
def test_real_gymnasium_tasks_step_as_they_do_bare(name):
    task, env = task_of(gymnasium.make, id=name), gymnasium.make(name)
    assert not task.isolated
    simulator, act = task.simulator(1, 5), at_random(task)
    env.reset(seed=PublicSeeds(5).next(env, 0, 0))
    for _ in range(500):
        actions = act(*simulator.observe())
        step = simulator.step(actions)
        seen, rewards, terminated, *_ = env.step([x.item() for x in actions])
        assert (step.rewards[:, 0].tolist(), step.ended[0]) == (rewards, terminated)
        if terminated:
            break
        for ours, theirs in zip(step.observations, seen, strict=True):
            np.testing.assert_array_equal(ours[0, : len(theirs)], theirs)
    assert terminated


def test_a_single_agent_gymnasium_task_is_refused():
    with pytest.raises(TaskError, match="tuples or dicts by agent"):
        task_of(gymnasium.make, id="CartPole-v1")


def test_the_key_for_everyone_ends_a_pettingzoo_episode():
    def edit(env, results):
        env.agents = env.possible_agents
        return *results[:2], {"__all__": env.time == 5}, {"__all__": False}, {}

    assert random_score(task_of(Dial, edit=edit)) == 5


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (replacing(1, lambda _: {"__all__": 1}), "rewards have the key '__all__'"),
        (replacing(1, lambda _: [1, 1]), "rewards as a dict by agent, not as list"),
        (replacing(1, lambda _: {"a": None}), "a's reward is None"),
        (replacing(1, lambda _: {"a": [1, 2], "b": [1, 2]}), r"a's reward is \[1, 2\]"),
        (replacing(2, lambda _: {"A": True}), "terminations have the key 'A'"),
        (replacing(3, lambda _: False), "truncations as a dict by agent, not as bool"),
        (replacing(4, lambda _: None), "infos as a dict by agent, not as NoneType"),
        (replacing(0, lambda _: {}), "has no observation"),
        (lambda _, results: results[:4], "not 4 values"),
    ],
)
def test_malformed_results_are_named(edit, message):
    with pytest.raises(TaskError, match=f"{message}.* at step 1"):
        ParallelSimulator(lambda: Dial(edit=edit), 1, 0).step(ZEROS)


def test_a_reset_without_infos_is_named_even_with_two_agents():
    class Old(Dial):
        def reset(self, seed=None, options=None):
            return super().reset(seed)[0]

    with pytest.raises(TaskError, match=r"must return \(observations, infos\), not a dict"):
        ParallelSimulator(Old, 1, 0)


def test_a_simulator_need_not_close_before_its_first_reset():
    class Linked(Dial):
        def close(self):
            del self.rng

    assert random_score(task_of(Linked)) == 5


def test_only_a_built_in_task_itself_opens_as_one():
    made = []

    class BuiltIn(Dial):
        def as_task(self):
            made.append(self)
            return "built in"

    assert task_of(BuiltIn) == "built in"
    assert task_of(type("Changed", (BuiltIn,), {})).spec.names == ["a", "b"]
    assert len(made) == 1


def test_a_batched_simulator_restarts_each_copy_by_itself():
    task = task_of(Cues)
    simulator = task.simulator(2, 0)
    steps = [simulator.step([np.zeros((2, 1))] * 2) for _ in range(4)]
    assert [x.ended.tolist() for x in steps] == [[0, 0], [1, 0], [0, 1], [1, 0]]
    assert [x.continuing[0].tolist() for x in steps] == [[1, 1], [0, 1], [1, 1], [0, 1]]
    np.testing.assert_allclose(steps[2].observations[0][:, 0], [1 / 3, 1])
    np.testing.assert_allclose(simulator.observe()[0][0][:, 0], [0, 1 / 3])
    assert task.score(lambda seen, *_: [x[:, 1:2] for x in seen], 40, 0)["score"] == 2.5
    assert task.defaults("on-policy", {}) == {"copies": 512, "steps_per_update": 16}


class Long(Relay):
    """Every episode lasts 120 steps."""

    def restart(self, ended):
        self.time = np.where(ended, 0, getattr(self, "time", 0))
        return super().restart(ended)

    def step(self, actions):
        self.time += 1
        return *super().step(actions)[:2], self.time < 0, self.time == 120


def test_a_batched_simulators_long_episodes_are_staggered_once_and_not_in_a_score():
    task = task_of(Long)
    simulator = task.simulator(30, 0)
    steps = [simulator.step([np.zeros((30, 1))] * 3) for _ in range(360)]
    ended, void = np.array([(x.ended, np.isnan(x.points[0])) for x in steps]).swapaxes(0, 1)
    assert ended[119].all()
    assert ended[240:].sum(axis=1).tolist() == ([0] * 7 + [2]) * 15
    assert void.sum() == void[120:240].sum() == 28
    assert all(x.continuing.all() for x in steps)
    assert task.score(lambda seen, *_: [x[:, :3].argmax(1) for x in seen], 600, 0)["score"] == 120


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (replacing(1, lambda _: {"a": np.ones(4)}), r"rewards must be a dict of \['a', 'b'\]"),
        (replacing(1, lambda _: {"a": 1, "b": 1}), r"a's rewards must have shape \(4,\)"),
        (replacing(0, lambda _: dict.fromkeys("ab", np.ones((2, 4)))), "4 copies on the first"),
        (replacing(2, lambda _: False), "terminated must have shape"),
    ],
)
def test_malformed_batches_are_named(edit, message):
    class Faulty(Cues):
        def step(self, actions):
            return edit(self, super().step(actions))

    with pytest.raises(TaskError, match=message):
        random_score(task_of(Faulty), 4)


def paying(pay, **options):
    def rewards(env):
        return dict(zip(env.possible_agents, pay(env), strict=True))

    return task_of(Dial, edit=replacing(1, rewards), **options)


def last_step_prize(env):
    return (env.time == env.steps) * env.rng.choice([-1, 1]) * np.array([1, -1])


@pytest.mark.parametrize(
    ("task", "doubt"),
    [
        (lambda: paying(last_step_prize, steps=900), "zero-sum"),
        (lambda: paying(lambda env: last_step_prize(env) - 0.01), "zero-sum"),
        (lambda: paying(lambda env: (1, -1)), "zero-sum"),
        (lambda: task_of(simple_adversary_v3.parallel_env), "adversary, agent are paid"),
        (
            lambda: paying(lambda env: (env.time == 600, 0), names=("cat_0", "dog_0"), steps=600),
            "cat, dog are paid",
        ),
    ],
)
def test_plain_rivals_are_asked_for_their_teams(task, doubt):
    with pytest.raises(ConfigError, match=f"{doubt}.*For rivals: --set 'teams=.*For one team"):
        task().check_one_team()


@pytest.mark.parametrize(
    "task",
    [
        lambda: task_of(simple_speaker_listener_v4.parallel_env),
        lambda: task_of(simple_reference_v3.parallel_env, local_ratio=1.0),
        lambda: paying(lambda env: [[(3, 3), (0, 5)], [(5, 0), (1, 1)]][env.actions["a"]][
            env.actions["b"]
        ]),
        lambda: paying(lambda env: (0, 0)),
        lambda: paying(lambda env: (1, 2)),
    ],
)  # fmt: skip
def test_everyone_else_is_one_team(task):
    assert task().check_one_team() is None


def test_without_play_only_names_are_looked_at():
    assert paying(lambda env: (1, -1)).check_one_team(play=False) is None
    with pytest.raises(ConfigError, match=r"named as groups \(cat, dog\)"):
        task_of(Dial, names=("cat_0", "dog_0")).check_one_team(play=False)


@pytest.mark.parametrize(
    ("task", "name", "frames"),
    [
        (lambda: task_of(simple_reference_v3.parallel_env, max_cycles=4), "a.gif", 5),
        (lambda: task_of(Cues), "a.webp", 3),
    ],
)
def test_a_video_shows_one_whole_episode(tmp_path, task, name, frames):
    task = task()
    task.record_video(at_random(task), tmp_path / name, 0)
    assert Image.open(tmp_path / name).n_frames == frames


def test_a_video_needs_a_known_format_and_a_task_that_renders(tmp_path):
    task = task_of(Dial)
    with pytest.raises(ConfigError, match=r"must end in \.gif"):
        task.record_video(at_random(task), tmp_path / "a.avi", 0)
    with pytest.raises(TaskError, match="render"):
        task.record_video(at_random(task), tmp_path / "a.gif", 0)
    assert not list(tmp_path.iterdir())


def test_windows_is_told_what_to_use(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    with pytest.raises(ImportError, match=r"Linux and macOS.*WSL"):
        runpy.run_path(ppmarl.__file__)


def test_an_agent_that_joins_late_is_not_taken_for_a_simulators_memory():
    assert not open_task(toy_envs.Leavers, {})._habits.remembers
