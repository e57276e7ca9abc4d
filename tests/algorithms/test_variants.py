"""An algorithm of the user's own, given as a class or by its path, and the dry run."""

import json
import re
import sys

import pytest
import toy_envs
from conftest import OPEN, ROOT

import ppmarl
from ppmarl.algorithms import PPO, PpoLearner
from ppmarl.errors import ConfigError
from ppmarl.runs import algorithms
from ppmarl.runs.planning import make_plan

SMALL = {"updates": 8, "copies": 16, "steps_per_update": 6, "hidden": [8], "eval_episodes": 20}
SMALL |= {"actor_lr": 0.03}


@pytest.fixture(autouse=True)
def nothing_allowed(monkeypatch):
    monkeypatch.setattr(algorithms, "_allowed", {})


def overriding(step):
    """The variant in which this step of PPO gives the opposite."""

    def opposite(self, *arguments):
        return -getattr(PpoLearner, step)(self, *arguments)

    learner = type("Learner", (PpoLearner,), {step: opposite})
    return type("Contrary", (PPO,), {"learner_class": learner})


@pytest.mark.parametrize("step", ["reward", "advantage", "policy_loss"])
def test_each_step_decides_what_is_learned(tmp_path, step):
    run = ppmarl.train(toy_envs.Toy, algo=overriding(step), out=tmp_path, **OPEN, **SMALL)
    assert run.summary["score"] < 1.2  # PPO gets 3, and random play 1.5.


@pytest.mark.parametrize(("step", "loss"), [("value_loss", "critic"), ("entropy_loss", "actor")])
def test_each_other_loss_is_the_one_that_is_logged(tmp_path, step, loss):
    def first_loss(algo):
        out, settings = tmp_path / algo.__name__, SMALL | {"updates": 1, "entropy_bonus": 9}
        ppmarl.train(toy_envs.Toy, algo=algo, out=out, **OPEN, **settings)
        return float(re.search(rf"{loss},(\S+)", (out / "agent_0/losses.csv").read_text())[1])

    assert first_loss(PPO) * first_loss(overriding(step)) < 0


def test_a_comparisons_controls_have_the_variants_learner(tmp_path):
    arms = ppmarl.compare(
        toy_envs.Toy, algo=overriding("advantage"), seeds=1, out=tmp_path, **OPEN, **SMALL
    )["arms"]
    assert all(arms[arm]["score"] < 1.2 for arm in ("alone", "private", "pooled"))


def test_the_documented_variant_trains_and_its_folder_imports_nothing(cli, tmp_path):
    page = (ROOT / "docs/algorithms.md").read_text()
    (tmp_path / "clipped.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    flags = [f"--set={key}={json.dumps(x)}" for key, x in SMALL.items()]
    train = ["train", "toy_envs:Toy", "--out=run", "--json"]
    code, out, _ = cli(*train, "--algo=clipped:ClippedPPO", *flags)
    assert (code, json.loads(out)["algo"], json.loads(out)["score"]) == (0, "clipped:ClippedPPO", 3)

    del sys.modules["clipped"]
    algorithms._allowed.clear()
    assert ppmarl.evaluate("run", env=toy_envs.Toy)["score"] == 3
    assert cli("status", "run")[0] == 0
    for again in (
        [*train, "--resume"],
        ["train", "toy_envs:Toy", "--from=run"],
        ["audit", "--run=run", "--env=toy_envs:Toy"],
    ):
        code, _, error = cli(*again)
        assert code == 2 and "pass algo again" in " ".join(error.split())
    assert "clipped" not in sys.modules
    assert cli(*train, "--resume", "--algo=clipped:ClippedPPO", "--updates=9")[0] == 0
    del sys.modules["clipped"]


@pytest.mark.parametrize("algo", [dict, "json:loads", "nowhere:Class"])
def test_what_is_no_algorithm_is_refused(algo):
    with pytest.raises(ConfigError, match=r"not a subclass|failed to load"):
        make_plan(toy_envs.Toy, {"algo": algo})


def test_a_dry_run_says_where_each_setting_came_from_and_writes_nothing(cli, tmp_path):
    code, out, _ = cli("train", "drone", "--algo=ppo", "--steps=40000", "--dry-run", "--json")
    shown = {key: tuple(x.values()) for key, x in json.loads(out).items()}
    assert shown["steps"] == (40000, "given")
    assert shown["gae_lambda"] == (0.9, "algorithms/on_policy.toml [built-in-task]")
    assert shown["hidden"] == ([32, 32], "envs/drone/presets.toml [sets-on-policy]")
    assert shown["minibatches"] == (4, "the general default")
    assert shown["updates"] == (18, "fitted to the task and the budget")
    assert code == 0 and "epsilon" not in shown and not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    "settings",
    [{"epsilon": 1}, {"rank": 3}, {"clip_norm": 1}, {"dp": "sgd", "rows": 9}, {"global_lr": 1}],
)
def test_a_setting_without_effect_is_refused(tmp_path, settings):
    with pytest.raises(ConfigError, match=f"{list(settings)[-1]} would have no effect"):
        ppmarl.train("drone", out=tmp_path, **settings)


@pytest.mark.parametrize("arguments", [{}, {"observation_range": 300}, {"discrete": True}])
def test_the_initial_scale_reaches_every_drone_actor(arguments):
    def size(scale):
        plan = make_plan("drone", {"env_args": arguments, "actor_init_scale": scale})
        return plan.architecture.actor(plan.task.spec.agents[0]).reader.encoder.weight.abs().mean()

    assert size(0.1) < size(1) / 5
