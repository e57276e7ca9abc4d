"""No stored run is reused, or continued, once anything behind it has changed."""

import importlib
import json
import shutil
import sys

import pytest
import toy_envs
from conftest import OPEN, TINY
from helpers import BRISK, without_a_world, write_day, write_drone_logs, write_logs

import ppmarl
from ppmarl import presets
from ppmarl.errors import ConfigError, RunFolderError
from ppmarl.federation.rehearsal import rehearsal
from ppmarl.runs.fingerprint import Fingerprints
from ppmarl.runs.folder import exclusively
from ppmarl.runs.sweep import sweep
from ppmarl.simulation.logs import read_logs
from ppmarl.storage import read_state, write_state

BRIEF = {"algo": "ippo", "updates": 1, "copies": 2, "steps_per_update": 2, "eval_episodes": 2}
SIMULATOR = """
from pathlib import Path

import toy_envs


class Shop(toy_envs.Toy):
    def pay(self, agent, action):
        from shop_rules import JACKPOT

        return JACKPOT if self.time > 99 else float(Path("price.txt").read_text())
"""


def run_seeds(env, out, seeds=1, **settings):
    return sweep({(n,): (env, BRIEF | settings | {"seed": n}) for n in range(seeds)}, out, 1)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    files = {"shop.py": SIMULATOR, "shop_rules.py": "JACKPOT = 5", "price.txt": "1", "stock": "1"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    yield lambda seeds=1: run_seeds("shop:Shop", tmp_path / "s", seeds, env_args={"x": "stock"})
    for name in ("shop", "shop_rules"):
        del sys.modules[name]


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("shop.py", SIMULATOR.replace("99", "98"), "the code"),
        ("shop_rules.py", "JACKPOT = 6", "the code"),
        ("price.txt", "2", "behaviour"),
        ("stock", "2", "the file stock"),
    ],
    ids=["its module", "an import", "a file it opens", "a file it is given"],
)
def test_a_changed_simulator_is_refused(shop, tmp_path, finished, file, text, cause):
    shop()
    if not finished:
        (tmp_path / "s/0.json").unlink()
    before = (tmp_path / file).read_text()
    (tmp_path / file).write_text(text)
    with pytest.raises(RunFolderError, match=cause):
        shop()
    (tmp_path / file).write_text(before)
    assert shop()[0,]["score"] == 3


def test_a_comment_changes_nothing_and_fingerprints_stay_private(shop, tmp_path):
    first = shop()
    (tmp_path / "shop.py").write_text("# A shop.\n" + SIMULATOR)
    assert shop(2)[0,] == first[0,]
    made = json.loads((tmp_path / "s/private/fingerprints").read_text())["runs"]["0"]
    digests = [x.encode() for x in made.values() if len(str(x)) == 64]
    holders = {
        x.name
        for x in tmp_path.glob("s/**/*")
        if x.is_file()
        for digest in digests
        if digest in x.read_bytes()
    }
    assert holders == {"fingerprints"}


def test_a_script_counts_only_as_far_as_its_factory_reaches():
    def code(prize, seeds):
        text = f"""
PRIZE, SEEDS = {prize}, {seeds}
class Own(Toy):
    def pay(self, agent, action):
        return PRIZE if self.time > 99 else 0.0
factory = lambda: Own()
"""
        exec(text, names := {"__name__": "__main__", "Toy": toy_envs.Toy})
        return Fingerprints().of(names["factory"], BRIEF)

    assert code(1, 3) == code(1, 6) != code(2, 3)


def test_a_simulator_that_ignores_its_seed_still_resumes(tmp_path):
    class Wild(toy_envs.Toy):
        def reset(self, seed=None, options=None):
            return super().reset()

    assert run_seeds(Wild, tmp_path, env_args={"steps": 20}) == run_seeds(
        Wild, tmp_path, env_args={"steps": 20}
    )


@pytest.mark.parametrize("changed", ["monday.csv", "tuesday.csv"])
def test_a_comparison_refuses_another_trace(tmp_path, changed):
    paths = {"trace": tmp_path / "monday.csv", "test_trace": tmp_path / "tuesday.csv"}
    write_day(paths["trace"])
    write_day(paths["test_trace"], day=19)
    settings = TINY | OPEN | {"updates": 1, "env_args": {k: str(x) for k, x in paths.items()}}
    ppmarl.compare("iov", seeds=1, out=tmp_path / "c", **settings)
    report = (tmp_path / "c/comparison.json").read_text()
    lines = (tmp_path / changed).read_text().splitlines(keepends=True)
    (tmp_path / changed).write_text("".join(lines[: len(lines) // 2]))
    with pytest.raises(RunFolderError, match="has changed"):
        ppmarl.compare("iov", seeds=1, out=tmp_path / "c", **settings)
    shutil.move(tmp_path / "c/private/fingerprints", tmp_path)  # As 0.3.0 left it.
    with pytest.raises(RunFolderError, match="has changed"):
        ppmarl.compare("iov", seeds=1, out=tmp_path / "c", **settings)
    assert (tmp_path / "c/comparison.json").read_text() == report


def test_other_defaults_are_refused_and_another_release_is_only_shown(tmp_path, monkeypatch):
    first = run_seeds("iov", tmp_path)
    monkeypatch.setitem(presets._tables("envs/iov/presets.toml")["any"], "hidden", [8])
    with pytest.raises(RunFolderError, match="a default"):
        run_seeds("iov", tmp_path, 2)
    monkeypatch.setattr(ppmarl, "__version__", "99.0")
    assert run_seeds("iov", tmp_path) == first
    with pytest.raises(RunFolderError, match="another release"):
        run_seeds("iov", tmp_path, 2)


def test_a_second_command_on_a_folder_is_refused(cli, tmp_path):
    flags = "toy_envs:Toy", "--seeds=1", "--workers=1", "--updates=1", "--out=c"
    with exclusively(tmp_path / "c"):
        for command in ("compare", "sweep"):
            code, _, error = cli(command, *flags)
            assert (code, "another process" in error) == (2, True)
    assert not list(tmp_path.glob("c/*.json"))


def double_rewards(folder):
    for path in folder.glob("*.safetensors"):
        state = read_state(path, "log", 1)
        write_state(path, "log", 1, state | {"reward": 2 * state["reward"]})


def test_a_resume_and_a_sweep_refuse_other_logs_of_the_same_length(train, tmp_path):
    write_logs(tmp_path / "logs", steps=30)
    given = OPEN | {"env_args": {"folder": tmp_path / "logs"}, "out": tmp_path / "run"}
    train("logs", **given)
    assert train("logs", resume=True, updates=3, **given).summary["updates"] == 3
    runs = {(0,): ("logs", TINY | OPEN | {"env_args": given["env_args"], "updates": 1})}
    assert sweep(runs, tmp_path / "s") == sweep(runs, tmp_path / "s")
    double_rewards(tmp_path / "logs")
    with pytest.raises(RunFolderError, match="data has changed"):
        sweep(runs, tmp_path / "s")
    with pytest.raises(ConfigError, match="the logs have changed"):
        train("logs", resume=True, updates=4, **given)


@pytest.mark.xdist_group("federation")
def test_a_federations_agent_refuses_other_logs_and_alone_knows_its_checksum(tmp_path, fork_server):
    def run(updates):
        given = OPEN | {"rows": 64, "hidden": [8], "updates": updates}
        with rehearsal("drone", tmp_path / "run", given, BRISK, resume=True) as parties:
            without_a_world(parties, "logs", "logs", lambda n: {"folder": f"{tmp_path}/logs/{n}"})
            for name in parties.processes if updates == 1 else ["agent_1"]:
                parties.processes[name].join(60)
            return parties.fault("agent_1")

    write_drone_logs(tmp_path / "logs")
    assert run(1) == "exit code 0"
    [log] = read_logs(tmp_path / "logs/1").values()
    files = [x for x in tmp_path.glob("run/**/*") if x.is_file()]
    holders = {x.parent for x in files if str(log.checksum).encode() in x.read_bytes()}
    assert holders == {tmp_path / "run/sites/agent_1/agent_1"}
    double_rewards(tmp_path / "logs/1")
    assert "the logs have changed" in run(2)
