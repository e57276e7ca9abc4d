import gc
import json
import os
import random
import subprocess
import sys
from functools import partial
from multiprocessing import forkserver
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import ppmarl
from ppmarl import randomness
from ppmarl.federation.processes import CONTEXT, end_process, start_process
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import make_plan

ROOT = Path(__file__).parent.parent
TINY = {"rows": 64, "copies": 16, "memory_rows": 400, "hidden": (8,), "eval_episodes": 4}
TINY |= {"network": "mlp"}  # The quickest. test_drone_networks.py has the drone task's default.
OPEN = {"scheme": "none", "dp": "none"}
FEW_STEPS = {"local_steps": 2}  # For an off-policy run that need not learn.

torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The whole product's tests are the longest, and one worker would end on them alone."""
    items.sort(key=lambda item: item.path.parent != ROOT / "tests")


def pytest_runtest_setup():
    """Or the garbage collector would scan every imported library, time and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    """So that no test passes or fails by luck. SEAL's, HEU's and OpenDP's noise takes no seed."""
    torch.manual_seed(0)
    monkeypatch.setattr(randomness, "urandom", random.Random(0).randbytes)


@pytest.fixture(autouse=True)
def unsynced(monkeypatch):
    """No test cuts the power, and a tiny run spends a third of its time waiting for the disk."""
    monkeypatch.setattr(os, "fsync", os.fstat)  # It too refuses a file that is not open.


@pytest.fixture(scope="session")
def fork_server():
    """With the accountant and what a test file imports, which would cost each party seconds."""
    loaded = ["ppmarl.cli", "ppmarl.federation.rehearsal", "dp_accounting", "hypothesis", "pytest"]
    CONTEXT.set_forkserver_preload(loaded)
    forkserver.ensure_running()


def tiny(given):
    """DP-SGD samples episodes, and refuses the sizes of a sample of rows."""
    sampled = ("rows", "memory_rows") if given.get("dp") == "sgd" else ()
    return {key: x for key, x in TINY.items() if key not in sampled} | given


def make_driver(env="drone", *, warm=True, **given):
    """Parties that have their keys and some experience, and a list of all they will send."""
    plan = make_plan(env, TINY | given)
    driver = Parties.on_trial(plan)
    driver.seen = []
    driver.tap = driver.seen.append
    driver.set_up()
    if warm:
        driver.collect(max(10, -(-plan.rows // plan.session.config.run.copies)))
    return driver


@pytest.fixture
def train(tmp_path):
    """A tiny run, in a new folder unless one is given."""

    def run(env="drone", **given):
        out = given.pop("out", None) or tmp_path / os.urandom(4).hex()
        return ppmarl.train(env, out=out, **tiny({"updates": 2} | given))

    return run


def environment(*paths):
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "tests", *paths)))}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, and gives (exit code, stdout, stderr)."""
    from ppmarl.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ppmarl", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def run_command(folder, words, variables, log):
    from ppmarl.cli import main

    os.chdir(folder)
    os.environ.update(variables)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    sys.argv = ["ppmarl", *map(str, words)]
    main()


@pytest.fixture
def launch(fork_server):
    """Starts a command in a folder, whose file `log` gets its standard error."""
    started = []

    def start(folder, words, log="log"):
        folder.mkdir(exist_ok=True)
        started.append(start_process(partial(run_command, folder, words, dict(os.environ), log)))
        return started[-1]

    yield start
    for process in started:
        end_process(process)


def python(*arguments, paths=(), **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=environment(*paths), capture_output=True, text=True, **options
    )


def tiny_flags(**given):
    return [f"--set={key}={json.dumps(value)}" for key, value in tiny(given).items()]
