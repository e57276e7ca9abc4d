"""Budgets in steps, scoring along the way, controls' settings, and faults in files and networks."""

import csv
import json
import resource

import numpy as np
import pytest
import torch
import toy_envs
from conftest import FEW_STEPS, OPEN, python, tiny_flags

import ppmarl
from ppmarl.cli.output import ProgressLines
from ppmarl.errors import ConfigError, DivergenceError, RunFolderError
from ppmarl.runs.algorithms import default_algorithm, settings_for
from ppmarl.runs.metrics import Progress
from ppmarl.runs.planning import make_plan
from ppmarl.runs.tasks import open_task


def settings_of(run):
    return json.loads((run.path / "run.json").read_text())["config"]


@pytest.mark.parametrize("algo", ["ppmarl", "ppo"])
def test_schedules_follow_a_budget_in_steps_and_stretch_with_it(tmp_path, algo):
    def train(steps):
        small = {"hidden": [4], "eval_episodes": 2, "copies": 4, "steps_per_update": 8}
        small |= {"minibatches": 1} if algo == "ppo" else FEW_STEPS
        return ppmarl.train(
            toy_envs.Toy, algo=algo, steps=steps, out=tmp_path, resume=True, **small
        )

    for steps in (640, 1600):
        run = train(steps)
        assert steps - 32 < run.summary["steps"] <= steps
        assert settings_of(run)["decay_updates"] == run.summary["updates"]
    with pytest.raises(ConfigError, match="cannot resume with steps = 700"):
        train(700)


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"steps": 10**5, "updates": 7}, "give one of them"), ({"steps": 1}, "too few")],
)
def test_a_budget_that_cannot_be_met_is_refused(settings, words):
    with pytest.raises(ConfigError, match=words):
        make_plan("drone", settings)


def test_the_best_policy_is_kept_and_scoring_changes_no_training(train):
    settings = OPEN | {"updates": 8, "eval_episodes": 200, "actor_lr": 3.0}
    run, unscored = train(eval_every=1, **settings), train(**settings)
    assert run.summary["score"] == unscored.summary["score"]
    with (run.path / "world/metrics.csv").open() as file:
        scores = [float(row["eval_score"]) for row in csv.DictReader(file)]
    assert run.summary["best"] == {"score": max(scores), "update": np.argmax(scores) + 1}
    assert ppmarl.evaluate(run.path, best=True)["score"] == max(scores) > scores[-1]
    with pytest.raises(RunFolderError, match="train with eval_every"):
        ppmarl.load_policy(unscored.path, best=True)


def test_each_agent_keeps_its_own_losses(train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train(tensorboard=True)
    run = train(out=run.path, resume=True, updates=3)
    with (run.path / "agent_1/losses.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["name"] == "critic"]
    events = EventAccumulator(str(run.path / "agent_1/tensorboard")).Reload().Scalars("loss/critic")
    assert [int(row["update"]) for row in rows] == [x.step for x in events] == [1, 2, 3]
    assert [float(row["value"]) for row in rows] == pytest.approx([x.value for x in events], 1e-4)


def test_progress_starts_at_once_and_repeats_no_score(capsys):
    show = ProgressLines()
    for update in range(1, 31):
        show(Progress(update, 100, 0, 0, 7.0 if update == 4 else None, 0, 0))
    assert capsys.readouterr().err.splitlines() == [
        "update 1/100",
        "update 10/100  score while exploring 7",
        "update 20/100",
        "update 30/100",
    ]


@pytest.mark.parametrize("env", ["drone", "iov", toy_envs.Steady, toy_envs.Leavers])
@pytest.mark.parametrize("arms", [("ppmarl", "ddpg", "maddpg"), ("ppo", "ippo", "mappo")])
def test_controls_get_the_private_learners_settings(env, arms):
    private, *controls = (make_plan(env, {"algo": x}).session.config.flat() for x in arms)
    for control in controls:
        assert {key for key in control if control[key] != private[key]} == {"algo", "scheme", "dp"}


def test_a_key_is_refused_where_it_would_be_ignored_and_passed_on_where_several_run():
    with pytest.raises(ConfigError, match=r"ddpg cannot use average_every = 5.*use algo fedavg"):
        make_plan("drone", {"algo": "ddpg", "average_every": 5})
    given, arms = {"epochs": 2, "rows": 8, "average_every": 5}, ["ppo", "ddpg"]
    assert settings_for("ppo", given, arms) == {"algo": "ppo", "epochs": 2, "average_every": 5}


def test_a_memory_that_cannot_fit_is_refused(cli):
    code, _, errors = cli("train", "drone", "--set", "memory_rows=1000000000")
    assert code == 2 and "GB of replay memory" in errors


def test_a_diverged_network_is_named_and_no_checkpoint_holds_it(train, tmp_path):
    def poison(inputs, outputs):
        module = torch.nn.Linear(inputs, outputs)
        module.weight.register_hook(lambda gradient: gradient * np.nan)
        return module

    with pytest.raises(DivergenceError, match="drone_0's networks diverged in update 1"):
        train(actor_module=poison, out=tmp_path, checkpoint_every=1)
    assert ppmarl.load_policy(tmp_path, actor_module=poison)


@pytest.mark.parametrize("name", ["policy", "checkpoint-2"])
def test_zeroed_bytes_are_noticed(train, name):
    path = train().path / f"agent_1/{name}.safetensors"
    path.write_bytes(path.read_bytes()[:-200] + bytes(200))
    with pytest.raises(RunFolderError, match="checksum is wrong"):
        ppmarl.load_policy(path.parents[1])
        ppmarl.train("drone", out=path.parents[1], resume=True, updates=3)


def test_a_limit_on_file_size_is_named(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    flags = tiny_flags(updates=2, **OPEN)
    done = python("-B", "-m", "ppmarl", "train", "drone", *flags, cwd=tmp_path, preexec_fn=limit)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "File too large" in done.stderr


@pytest.mark.parametrize(
    ("env", "given", "algo"),
    [
        (toy_envs.Toy, {}, "ppo"),
        (toy_envs.Toy, {"rows": 64}, "ppmarl"),
        (toy_envs.Toy, {"critic_module": toy_envs.OwnCritic}, "ppmarl"),
        (toy_envs.Toy, {"dp": "sgd"}, "ppmarl"),
        (toy_envs.Solo, {"env_args": {"name": "a"}}, "ppmarl"),
        (toy_envs.Solo, {"env_args": {"name": "a"}, "recurrent": True}, "ppo"),
        (toy_envs.Solo, {"env_args": {"name": "a"}, "recurrent": False}, "ppmarl"),
        ("drone", {"gae_lambda": 0.5}, "ppo"),
    ],
)
def test_the_learner_follows_the_actions_unless_only_the_other_takes_the_settings(env, given, algo):
    assert default_algorithm(open_task(env, given.get("env_args", {})), given) == algo
