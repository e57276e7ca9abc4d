"""Signals, errors and awkward machines lose as little work as they can."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
import toy_envs
from conftest import OPEN, environment, python
from helpers import write_logs

import ppmarl
from ppmarl.errors import ConfigError, TaskError
from ppmarl.runs import loop
from ppmarl.runs.folder import RunFolder

POOL = """
import sys, time
from pathlib import Path
from ppmarl.runs.interrupts import deferred_interrupt
from ppmarl.runs.pools import in_parallel

def job(name):
    with deferred_interrupt() as asked:
        Path(f"{name}.began").touch()
        while not asked.is_set():
            time.sleep(0.01)
        time.sleep(0.3 * name)
        Path(f"{name}.saved").touch()
    raise KeyboardInterrupt

if __name__ == "__main__":
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    list(in_parallel(job, {n: (n,) for n in range(5)}, 2))
"""


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGKILL)],
)
def test_workers_save_and_end_with_their_parent_and_begin_nothing_more(tmp_path, send, number):
    (tmp_path / "pool.py").write_text(POOL)
    parent = psutil.Popen(
        [sys.executable, "pool.py"],
        cwd=tmp_path,
        env=environment(),
        start_new_session=True,
        stderr=subprocess.PIPE,
    )
    while len(list(tmp_path.glob("*.began"))) < 2 and parent.poll() is None:
        time.sleep(0.01)
    send(parent.pid, number)
    try:
        parent.communicate(timeout=60)  # Every worker holds this pipe open.
    except subprocess.TimeoutExpired:
        os.killpg(parent.pid, signal.SIGKILL)
        raise
    marks = sorted(x.name for x in tmp_path.glob("?.*"))
    assert marks == ["0.began", "0.saved", "1.began", "1.saved"]


def test_parties_start_under_a_long_temporary_folder(tmp_path, monkeypatch):
    (long := tmp_path / ("t" * 100)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    script = (
        "from ppmarl.federation.processes import *\n"
        "with temporary_folder() as folder:\n"
        "    start_process((folder / 'ran').touch).join()\n"
        "    print(*folder.iterdir())"
    )
    result = python("-c", script)
    assert result.stdout.startswith(str(long)), result.stderr


PPO = OPEN | {"algo": "ppo", "copies": 2, "steps_per_update": 3, "eval_episodes": 2, "updates": 9}


def saved_at(folder):
    return RunFolder(folder).read_manifest().checkpoint.update


class Fragile(toy_envs.Toy):
    def step(self, actions):
        if Path(self.fuse).exists() and self.time == 1:
            os._exit(1) if self.dies else 1 / 0
        return super().step(actions)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_failed_simulator_loses_no_update(tmp_path, workers):
    fuse, out = tmp_path / "fuse", tmp_path / "run"
    given = PPO | {"workers": workers, "decay_updates": 9}
    given["env_args"] = {"fuse": str(fuse), "dies": workers > 1}
    with pytest.raises(TaskError, match="continues from update 7"):
        ppmarl.train(Fragile, out=out, progress=lambda x: x.update == 7 and fuse.touch(), **given)
    fuse.unlink()
    whole = ppmarl.train(Fragile, out=tmp_path / "whole", **given | {"updates": 7})
    for name, weights in whole.policy.actor("a").state_dict().items():
        assert (ppmarl.load_policy(out).actor("a").state_dict()[name] == weights).all()
    updates = []
    run = ppmarl.train(Fragile, out=out, resume=True, progress=lambda x: updates.append(x.update))
    assert (updates, run.summary["steps"]) == ([8, 9], whole.summary["steps"] + 2 * 6)


def test_a_worker_that_dies_after_the_last_step_loses_no_update(tmp_path):
    def kill(now):
        if now.update == 9:
            for child in set(psutil.Process().children()) - earlier:
                child.kill()

    earlier = set(psutil.Process().children())
    with pytest.raises(TaskError, match="continues from update 9"):
        ppmarl.train(toy_envs.Toy, out=tmp_path, progress=kill, workers=2, **PPO)
    assert ppmarl.train(toy_envs.Toy, out=tmp_path, resume=True).summary["updates"] == 9


def test_a_run_saves_by_time_and_when_its_caller_fails(tmp_path, monkeypatch):
    seen = []

    def progress(now):
        seen.append(saved_at(tmp_path))
        assert now.update < 5
        clock[0] += 0.6 * loop._SAVE_SECONDS

    clock = [0.0]
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    with pytest.raises(AssertionError):
        ppmarl.train(toy_envs.Toy, out=tmp_path, progress=progress, **PPO)
    assert (seen, saved_at(tmp_path)) == ([0, 0, 2, 2, 4], 5)


def test_a_run_too_large_for_memory_is_refused(tmp_path):
    huge = PPO | {"copies": 65_536, "steps_per_update": 4096, "env_args": {"targets": 60}}
    with pytest.raises(ConfigError, match="a rollout of 268,435,456 steps needs"):
        ppmarl.train("drone", out=tmp_path / "run", **huge)
    assert not (tmp_path / "run").exists()
    for empty in (np.empty, torch.empty):
        with pytest.raises(ConfigError, match="out of memory"):
            ppmarl.train(toy_envs.Toy, planned=lambda _, empty=empty: empty(1 << 55), **PPO)


def test_what_macos_leaves_blocks_neither_logs_nor_a_run(train, tmp_path):
    write_logs(tmp_path / "logs")
    (tmp_path / "run").mkdir()
    for name in ("logs/._a.safetensors", "run/.DS_Store", "run/._.DS_Store"):
        (tmp_path / name).write_bytes(bytes(4096))
    run = train("logs", out=tmp_path / "run", env_args={"folder": tmp_path / "logs"}, **OPEN)
    assert run.summary["updates"] == 2
