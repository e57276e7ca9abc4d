"""`ppmarl compare`, on a task where one member's action pays only the other."""

import json

import numpy as np
import pytest
import toy_envs
from helpers import write_logs
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats

import ppmarl
from ppmarl.comparison.report import draw_scores, verdicts
from ppmarl.comparison.statistics import gain, summarise

QUICK = {"copies": 16, "steps_per_update": 16, "hidden": [16], "eval_episodes": 20}
LEARN = QUICK | {"actor_lr": 0.01, "critic_lr": 0.01, "discount": 0.8, "steps": 3200}
BRIEF = [f"--set={key}={json.dumps(x)}" for key, x in (QUICK | {"updates": 1}).items()]


def stored_settings(out, arm):
    return json.loads((out / f"{arm}-seed=0" / "run.json").read_text())["config"]


def test_it_shows_who_gains_and_who_loses_and_resumes(tmp_path):
    def favour():
        return toy_envs.Favour()

    result = ppmarl.compare(favour, seeds=2, out=tmp_path, **LEARN)
    arms = result["arms"]
    assert [arms[x]["algo"] for x in ("alone", "private", "pooled")] == ["ippo", "ppo", "mappo"]
    paid = [arms[x]["agent_scores"]["b"] for x in ("alone", "private", "pooled")]
    assert paid == pytest.approx([0, 9, 9], abs=0.5)
    assert arms["alone"]["score"] < arms["random"]["score"] < arms["private"]["score"]
    assert result["share_of_gain"] == pytest.approx(1, abs=0.05)
    assert result["member_gains"]["a"]["gain"] < 0 < result["member_gains"]["b"]["gain"]
    for arm in arms.values():
        by_seed = [own["b"] for own in arm["agent_scores_by_seed"]]
        assert len(by_seed) == len(arm["actions"]) == 2
        assert np.mean(by_seed) == pytest.approx(arm["agent_scores"]["b"])
    assert arms["alone"]["bytes"] == 0 < arms["private"]["bytes"]
    assert len({arms[x]["steps"] for x in ("alone", "private", "pooled")}) == 1
    assert json.loads((tmp_path / "comparison.json").read_text()) == result
    again = ppmarl.compare(favour, seeds=2, out=tmp_path, progress=pytest.fail, **LEARN)
    assert again == result


def test_controls_get_the_settings_that_privacy_chose(tmp_path):
    settings = {"algo": "ppmarl", "dp": "reward", "reward_range": (0, 3), "updates": 1}
    settings["env_args"] = {"steps": 20}
    ppmarl.compare(toy_envs.Favour, seeds=1, out=tmp_path, eval_episodes=2, **settings)
    private = stored_settings(tmp_path, "private")
    for arm in ("alone", "pooled"):
        own = stored_settings(tmp_path, arm)
        differing = {key for key in own.keys() & private.keys() if own[key] != private[key]}
        assert differing <= {"algo", "scheme", "dp"}
    assert private["rows"] == 4096


def test_an_arm_that_cannot_run_says_why_and_the_page_keeps_names_as_text(cli, tmp_path):
    flags = ["--critic-module=toy_envs:OwnCritic", "--seeds=1", "--workers=1", "--out=c", "--json"]
    code, out, _ = cli("compare", "toy_envs:Mixed", *BRIEF, *flags)
    arms = json.loads(out)["arms"]
    assert code == 0
    assert arms["pooled"]["score"] is None and "critic_module" in arms["pooled"]["error"]
    assert all(arms[x]["score"] < 0 for x in ("random", "alone", "private"))
    page = (tmp_path / "c" / "comparison.html").read_text()
    assert "[b]&lt;i&gt;" in page and "<i>" not in page and "could not run" in page


def test_a_lambda_reaches_other_processes(tmp_path):
    factory = lambda: toy_envs.Toy(steps=2)  # noqa: E731
    result = ppmarl.compare(factory, seeds=1, out=tmp_path, workers=2, updates=1, **QUICK)
    assert all(0 <= arm["score"] <= 2 for arm in result["arms"].values())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["toy_envs:Toy", "--algo=ippo"], "has no controls"),
        (["toy_envs:Toy", "--seeds=0"], "seeds must be"),
        (["toy_envs:Toy", "--set=workers=2"], "--workers"),
        (["logs", "--env-arg=folder=logs"], "needs a simulator"),
    ],
)
def test_bad_input_names_the_cause_and_writes_nothing(cli, tmp_path, flags, cause):
    write_logs(tmp_path / "logs")
    code, _, error = cli("compare", *flags)
    assert (code, cause in error, (tmp_path / "runs").exists()) == (2, True, False), error


@given(st.integers(0, 999), st.integers(2, 6), st.integers(2, 6))
def test_a_gains_interval_is_welchs(seed, n, m):
    rng = np.random.default_rng(seed)
    scores, baseline = rng.normal(1, 0.3, n), rng.normal(0, 2, m)
    test = stats.ttest_ind(scores, baseline, equal_var=False)
    assert gain(scores, baseline, 1)["interval"] == pytest.approx(list(test.confidence_interval()))
    assert gain(scores, baseline, -1)["within_noise"] == (test.pvalue > 0.05)


def delays(**by_arm):
    run = {
        "actions": "greedy",
        "algo": "x",
        "steps": 1,
        "updates": 1,
        "cpu_seconds": 1,
        "bytes_per_update": 0,
    }
    results = {arm: [run | {"score": x, "curve": []} for x in own] for arm, own in by_arm.items()}
    random = {"score": 20, "standard_error": 1, "episodes": 9, "higher_is_better": False}
    return summarise(results | {"random": [random | {"actions": "random"}]}, {}) | {
        "seeds": 3,
        "first_seed": 0,
    }


def test_lower_scores_can_be_the_better_and_noise_is_called_noise():
    clear = delays(alone=[12, 12.1, 11.9], private=[9.9, 10, 10.1], pooled=[9.4, 9.5, 9.6])
    assert clear["share_of_gain"] == pytest.approx(2 / 2.5)
    assert clear["share_interval"][0] < 0.8 < clear["share_interval"][1] < 1
    assert "training alone: better (+2 " in verdicts(clear)[0]
    noisy = delays(alone=[12, 10, 11], private=[11, 9, 12], pooled=[12, 9, 10])
    assert [("within the noise" in x) for x in verdicts(noisy)] == [True, True, True, False]
    assert "no clear gain" in verdicts(noisy)[-1]


def test_the_chart_shows_the_tables_scores_and_the_text_names_sampled_seeds():
    result = delays(alone=[12, 10, 14], private=[9, 10, 11], pooled=[7, 8, 9])
    result |= {"score_label": "Delay", "first_seed": 5}
    result["arms"]["private"]["actions"] = ["sampled", "greedy", "sampled"]
    draw_scores(axes := Figure().subplots(), result)
    drawn = {x.get_gid(): x.get_xdata()[0] for x in axes.lines if x.get_gid()}
    assert drawn == {"random": 20, "alone": 12, "private": 10, "pooled": 8}
    assert [x.get_xdata()[0] for x in axes.lines if x.get_mfc() == "none"] == [9, 11]
    said = [x for x in verdicts(result) if "sampled" in x]
    assert said == ["The private arm was scored on sampled actions in seeds 5, 7."]
