import json
import re

import pytest
from conftest import ROOT, python, tiny_flags
from PIL import Image

from ppmarl.runs.algorithms import known_keys


def test_train_prints_one_json_document_even_if_the_environment_talks(cli, tmp_path):
    code, printed, errors = cli(
        "train", "toy_envs:Chatty", "--out", "a", "--json", *tiny_flags(updates=2)
    )
    summary = json.loads(printed)
    assert code == 0
    assert summary == json.loads((tmp_path / "a/summary.json").read_text())
    assert {
        "score",
        "updates",
        "rows_per_update",
        "cpu_seconds",
        "exchange_ms",
        "bytes_per_update",
    } < set(summary)
    assert summary["privacy"][0] | {"protects": ""} == {
        "protects": "",
        "against": "the coordinator",
        "kind": "computational",
        "epsilon": None,
        "delta": None,
    }
    assert "update 2/2" in errors
    assert "Privacy statement" in errors
    _, printed, _ = cli("evaluate", "a", "--env", "toy_envs:Chatty", "--json")
    assert json.loads(printed)["score"] == summary["score"]


def test_the_demo_ends_with_its_figures_statement_and_pictures(cli, tmp_path):
    _, printed, _ = cli(
        "train", "drone", "--env-arg", "observation_range=None", *tiny_flags(updates=12)
    )
    for words in ("Share of the oracle", "Bytes per update", "Exchange per update", "Not covered"):
        assert words in printed
    [world] = tmp_path.glob("runs/drone-*/world")
    assert Image.open(world / "drones.gif").n_frames == 44
    assert Image.open(world / "learning_curve.png").width > 600


def test_agent_names_stay_text(cli):
    assert "[b]<i>" in cli("train", "toy_envs:Mixed", *tiny_flags(updates=1))[1]


def test_flags_override_a_config_saved_on_windows(cli, tmp_path):
    text = '\ufeffupdates = 9\r\ncritic = "linear"\r\n[env_args]\r\ndrones = 2\r\ntargets = 5\r\n'
    (tmp_path / "c.toml").write_bytes(text.encode())
    cli(
        "train",
        "drone",
        "--config",
        "c.toml",
        "--updates",
        1,
        "--env-arg",
        "targets=1",
        "--out",
        "a",
        *tiny_flags(),
    )
    config = json.loads((tmp_path / "a/run.json").read_text())["config"]
    assert (config["updates"], config["critic"]) == (1, "linear")
    assert (config["env_args"]["drones"], config["env_args"]["targets"]) == (2, 1)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("update = 3", "unknown setting 'update'; did you mean 'updates'?"),
        ('updates = "many"', "updates = 'many': Expected `int`"),
        ("rows = 1.5", "rows = 1.5"),
        ("dp = []", "dp = []"),
        ("scheme = 3", "scheme = 3"),
        ("env_args = 3", "env_args = 3"),
        ("discount = 1", "discount = 1"),
        ("epsilon = nan", "epsilon = nan"),
        ("hidden = [8, 0]", "hidden = [8, 0]"),
        ('teams = [["drone_0"]]', "teams must list each"),
        ("updates = ", "line 1"),
        ("rows = 9\nmemory_rows = 8", "rows <= memory_rows"),
        ('algo = "maddpg"\nscheme = "ckks"', "algo maddpg cannot use scheme = 'ckks'"),
        ('device = "cuda:99"', "cannot use device 'cuda:99'"),
        ('critic = "cubic"', "one of sum, linear, quadratic, relu"),
    ],
)
def test_a_bad_config_exits_2_with_the_cause_and_writes_nothing(cli, tmp_path, toml, message):
    (tmp_path / "c.toml").write_text(toml + "\n")
    code, printed, errors = cli("train", "drone", "--config", "c.toml")
    assert (code, printed) == (2, "")
    assert message in errors
    assert [path.name for path in tmp_path.iterdir()] == ["c.toml"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train drone --env-arg drones", "KEY=VALUE"),
        ("train drone --set out=3", "unknown setting 'out'"),
        ("train drone --config none.toml", "cannot read none.toml"),
        ("train drone --resume", "needs out"),
        ("evaluate nowhere", "not a run folder"),
        ("schemes check rot13", "unknown scheme 'rot13'"),
    ],
)
def test_bad_commands_exit_2(cli, command, message):
    code, _, errors = cli(*command.split())
    assert code == 2
    assert message in errors


def test_help_loads_no_heavy_library():
    imports = python("-X", "importtime", "-m", "ppmarl", "--help", check=True).stderr
    assert "typer" in imports
    assert not re.search(r"\b(torch|numpy)\b", imports)


def test_every_setting_is_documented():
    documented = set(
        re.findall(r"^\| `(\w+)`", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    )
    assert documented == set(known_keys())
