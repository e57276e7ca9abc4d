"""Run folders, resuming, exporting, and training from logs."""

import json
import os
import shutil
import signal
import threading

import numpy as np
import onnxruntime
import pytest
import toy_envs
from conftest import FEW_STEPS, OPEN, ROOT, make_driver
from gymnasium import spaces
from helpers import stored_arrays, write_logs
from safetensors.numpy import load_file

import ppmarl
from ppmarl.errors import ConfigError, RunFolderError, TaskError
from ppmarl.runs.folder import RunFolder
from ppmarl.simulation.logs import read_logs

SPREAD = "mpe2.simple_spread_v4:parallel_env"


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("drone", {}),
        ("drone", {"critic": "relu", "release_every": 2}),
        ("drone", {"lookahead": 3, "optimiser": "adam", "memory_rows": 200}),
        ("drone", {"algo": "fedavg"}),
        ("drone", {"algo": "facmac"}),
        ("drone", {"actor_module": "toy_envs:dropout_actor"}),
        ("toy_envs:Leavers", {"algo": "maddpg"}),
        ("toy_envs:Toy", {"algo": "fedq"}),
        (SPREAD, {"copies": 2, "steps_per_update": 7, "teams": [[f"agent_{n}" for n in range(3)]]}),
    ],
)
def test_resuming_equals_one_run_bit_for_bit(train, env, settings):
    settings = OPEN | FEW_STEPS | settings
    whole = train(env, updates=6, **settings)
    first = train(env, updates=3, **settings)
    second = train(env, updates=6, out=first.path, resume=True, **settings)
    assert stored_arrays(second.path) == stored_arrays(whole.path)
    assert second.summary["score"] == whole.summary["score"]
    curves = [(run.path / "world/metrics.csv").read_text().splitlines() for run in (second, whole)]
    assert [row.split(",")[2:5] for row in curves[0]] == [row.split(",")[2:5] for row in curves[1]]


def test_another_seed_gives_another_run(train):
    assert stored_arrays(train(seed=0, **OPEN).path) != stored_arrays(train(seed=1, **OPEN).path)


def test_a_kill_before_or_after_any_rename_leaves_a_run_that_resumes(tmp_path, train, monkeypatch):
    """Each rename lies between two syncs, and a copy made at one is what a kill would leave."""
    settings = OPEN | FEW_STEPS | {"checkpoint_every": 1, "teams": [["a", "b"]]}
    settings |= {"copies": 2, "rows": 8, "eval_episodes": 2}
    finished, killed = tmp_path / "run", []

    def copy(_):
        killed.append(shutil.copytree(finished, tmp_path / str(len(killed))))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copy)
        train("toy_envs:Toy", out=finished, **settings)
    assert len(killed) > 40
    for path in killed:
        train("toy_envs:Toy", out=path, resume=True, **settings)
        assert stored_arrays(path) == stored_arrays(finished), path


def test_ctrl_c_saves(train, tmp_path):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")

    def interrupt(progress):
        if progress.update == 3:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt, match="at update 3"):
        train(updates=9, out=tmp_path, progress=interrupt)
    assert RunFolder(tmp_path).read_manifest().checkpoint.update == 3
    assert ppmarl.train("drone", out=tmp_path, resume=True).summary["updates"] == 9


def test_nothing_is_overwritten(train, tmp_path):
    run = train()
    before = stored_arrays(run.path)
    with pytest.raises(RunFolderError, match="already holds a run"):
        train(out=run.path)
    for change in (
        {"critic": "linear"},
        {"epsilon": 9},
        {"env_args": {"drones": 2}},
        {"updates": 1},
    ):
        with pytest.raises(ConfigError, match=f"cannot resume with {next(iter(change))}"):
            train(out=run.path, resume=True, **change)
    with (
        RunFolder(run.path).claimed(resume=True),
        pytest.raises(RunFolderError, match="another process"),
    ):
        train(out=run.path, resume=True)
    assert stored_arrays(run.path) == before
    assert (run.path / "summary.json").exists()
    with pytest.raises(RunFolderError, match="not empty"):
        train(out=tmp_path, resume=True)


def test_damaged_and_later_folders_are_named(train):
    path = train().path
    (path / "agent_1/policy.safetensors").write_bytes(b"")
    with pytest.raises(RunFolderError, match=r"agent_1.policy"):
        ppmarl.load_policy(path)
    (path / "agent_2/ledger.json").unlink()
    with pytest.raises(RunFolderError, match="what agent_2 has spent is unknown"):
        train(out=path, resume=True)
    (path / "run.json").write_text('{"format": 9}')
    with pytest.raises(RunFolderError, match="has format 9"):
        ppmarl.load_policy(path)


def test_a_folder_holds_no_key_and_the_coordinators_part_only_its_weights(train, monkeypatch):
    from ppmarl.schemes.ckks import CKKS

    made, generate = [], CKKS.generate
    monkeypatch.setattr(CKKS, "generate", lambda *x: made.append(generate(*x)) or made[-1])
    path = train(critic="quadratic", release_every=1).path
    everything = b"".join(file.read_bytes() for file in path.rglob("*") if file.is_file())
    assert made[0].secrets[0][-64:] not in everything
    assert made[0].public[-64:] not in everything
    assert set(load_file(path / "coordinator/checkpoint-2.safetensors")) == {
        "weights/0/linear",
        "weights/0/form",
    }


def test_evaluate_repeats_the_summary_and_needs_an_outside_task_named_again(train):
    run = train(eval_episodes=50, env_args={"targets": 2})
    assert ppmarl.evaluate(run.path)["score"] == run.summary["score"]
    with pytest.raises(TaskError, match="spaces in this task differ"):
        ppmarl.evaluate(run.path, env_args={"targets": 3})
    toy = train("toy_envs:Clock")
    with pytest.raises(ConfigError, match="--env"):
        ppmarl.evaluate(toy.path)
    result = ppmarl.evaluate(toy.path, env="toy_envs:Clock", episodes=31)
    assert (result["score"], result["episodes"]) == (1, 31)


def test_the_fast_evaluation_agrees_with_playing_the_pettingzoo_face(train):
    from ppmarl.simulation.scoring import EVALUATION_STREAM

    run, env = train(env_args={"targets": 256}), ppmarl.envs.drone.parallel_env(targets=256)
    policy, (seen, _), score = ppmarl.load_policy(run.path), env.reset(seed=EVALUATION_STREAM), 0
    while env.agents:
        seen, _, _, _, infos = env.step(policy(seen))
        score += infos["drone_0"]["covered"]
    assert ppmarl.evaluate(run.path, episodes=1)["score"] == score > 0


def test_tensorboard_gets_the_curve(train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train("toy_envs:Clock", tensorboard=True)
    events = EventAccumulator(str(run.path / "world/tensorboard")).Reload()
    assert [(x.step, x.value) for x in events.Scalars("score")] == [(1, 1), (2, 1)]


@pytest.mark.parametrize("env", [toy_envs.Mixed, toy_envs.Masked])
def test_exported_actors_act_the_same_under_onnxruntime(train, env):
    run = train(env, **OPEN)
    files = ppmarl.export(run.path)
    for agent in make_driver(env, **OPEN).agents:
        seen, name = agent.learner.memory.stored().observation, agent.spec.name
        session = onnxruntime.InferenceSession(files[name])
        for rows in (seen, seen[:1]):
            [actions] = session.run(["action"], {"observation": rows.astype(np.float32)})
            np.testing.assert_allclose(
                actions, run.policy.act({name: rows})[name], rtol=1e-5, atol=1e-5
            )
        assert json.loads(session.get_modelmeta().custom_metadata_map["agent"])["name"] == name
    with pytest.raises(RunFolderError, match="exists"):
        ppmarl.export(run.path)


def test_logs_are_aligned_by_step_id_and_teach_the_favour(tmp_path):
    write_logs(tmp_path / "logs")
    run = ppmarl.train(
        "logs",
        env_args={"folder": tmp_path / "logs"},
        updates=40,
        discount=0.5,
        out=tmp_path / "run",
    )
    assert run.summary["score"] is None
    with pytest.raises(ConfigError, match="lookahead needs a simulator"):
        ppmarl.train(
            "logs", env_args={"folder": tmp_path / "logs"}, lookahead=2, out=tmp_path / "x"
        )
    assert ppmarl.evaluate(run.path, env=toy_envs.Favour)["agent_scores"]["b"] == 9
    _, rows = write_logs(tmp_path / "more", steps=9, policy=ppmarl.load_policy(run.path))
    assert {row[2] for row in rows["a"]} == {1}


def test_misaligned_logs_name_the_agent_and_step(tmp_path):
    recorders, rows = write_logs(tmp_path, steps=6)

    def train():
        return ppmarl.train("logs", env_args={"folder": tmp_path}, updates=1, out=tmp_path / "run")

    recorders["a"].record(77, *rows["a"][0][1:])
    recorders["a"].save(tmp_path)
    with pytest.raises(TaskError, match="b lacks step 77"):
        train()
    recorders["b"].record_absence(77)
    recorders["b"].save(tmp_path)
    assert train().summary["rows_per_update"] == 7
    recorders["b"].record(*rows["b"][2])
    recorders["b"].save(tmp_path)
    with pytest.raises(TaskError, match="b has step 20 twice"):
        ppmarl.train("logs", env_args={"folder": tmp_path}, out=tmp_path / "other")
    with pytest.raises(TaskError, match=r"step 5 for a.*NaN"):
        recorders["a"].record(5, [np.nan], 0, 0.0, [0.0])


def test_a_stored_run_of_format_1_acts_and_resumes(tmp_path):
    path = shutil.copytree(ROOT / "tests/data/run-format-1", tmp_path / "run")
    stored = json.loads((path / "summary.json").read_text())
    assert ppmarl.evaluate(path, env="toy_envs:Toy")["score"] == stored["score"] == 3
    resumed = ppmarl.train("toy_envs:Toy", out=path, resume=True, updates=stored["updates"] + 10)
    assert resumed.summary["privacy"] == stored["privacy"]
    assert resumed.summary["score"] == 3


def test_logs_in_other_units_than_their_space_are_refused_but_a_few_overshoots_are_not(tmp_path):
    def read(name, dials):
        space = spaces.Tuple([spaces.Discrete(5), spaces.Box(-1, 1, (2,))])
        recorder = ppmarl.Recorder("a", spaces.Discrete(2), space)
        for step, dial in enumerate(dials):
            recorder.record(step, 0, (4, np.array([0, dial])), 0.0, 0, True)
        recorder.save(tmp_path / name)
        return read_logs(tmp_path / name)

    assert read("noisy", np.linspace(-1.05, 1.05, 100))
    with pytest.raises(TaskError, match=r"99% of a's logged actions .* from 1 to 100"):
        read("percent", np.arange(1, 101))


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "ppo"},
        {"algo": "ppmarl", "dp": "sgd", "reward_range": (0, 1), "episode_steps": 3}
        | {"noise_multiplier": 5, "sample_episodes": 4, "memory_episodes": 16, "hidden": [4]},
    ],
)
def test_a_policy_trained_with_masks_refuses_to_act_without_them(tmp_path, settings):
    given = settings | {"updates": 1, "copies": 4, "eval_episodes": 2, "out": tmp_path}
    run = ppmarl.train(toy_envs.Masked, env_args={"in_info": True}, **given)
    env = toy_envs.Masked(in_info=True)
    seen, infos = env.reset(seed=0)
    resumed = ppmarl.train(toy_envs.Masked, out=tmp_path, resume=True).policy
    for policy in (run.policy, resumed, ppmarl.load_policy(tmp_path)):
        assert policy(seen, infos)["a"] != 2
        assert policy(seen, {x: {"legal_moves": [2]} for x in seen}) == {"a": 2, "b": 2}
        recorder = ppmarl.Recorder(
            "a", env.observation_space("a"), env.action_space("a"), policy=policy
        )
        for act, arguments in (
            (policy, [seen]),
            (policy, [seen, {"a": {}}]),
            (recorder.act, [seen["a"]]),
        ):
            with pytest.raises(TaskError, match="trained with action masks"):
                act(*arguments)
