"""Sweeps, on local processes and on a Dask cluster."""

import json
import os
import signal
import threading
import time

import pytest
from conftest import FEW_STEPS, OPEN, TINY, tiny_flags
from scipy import stats

from ppmarl.runs.sweep import run_folder, sweep


def test_a_sweep_gives_students_intervals_and_repeats_no_run(cli, tmp_path):
    command = "sweep", "drone", "--updates=2", "--workers=1", "--out=s", *tiny_flags(**OPEN)
    grid = "--vary=env_args.targets=2,6", "--vary=hidden=[4],[4,4]", "--json"
    rows = json.loads(cli(*command, *grid, "--seeds=2")[1])["rows"]
    assert rows[3]["settings"] == {"env_args.targets": 6, "hidden": [4, 4]}
    summaries = [tmp_path / run / "summary.json" for run in rows[3]["runs"]]
    seconds = [json.loads(path.read_text())["cpu_seconds"] for path in summaries]
    interval = stats.ttest_1samp(seconds, 0).confidence_interval()
    mean, margin = rows[3]["cpu_seconds"].values()
    assert (mean - margin, mean + margin) == pytest.approx(interval)

    code, out, progress = cli(*command, *grid, "--seeds=2")
    assert (code, json.loads(out)["rows"], progress) == (0, rows, "")
    assert "choose another --out" in cli(*command, *grid, "--epsilon=2")[2]
    assert "must be one of" in cli("sweep", "drone", "--vary=critic=sum,cubic", "--out=t")[2]
    assert not (tmp_path / "t").exists()


def test_any_key_names_a_folder_of_its_own_inside_the_sweep(tmp_path):
    folders = {run_folder(tmp_path, (x,)) for x in ("../a", "..", "a/b", "a_b", "x" * 300)}
    assert len(folders) == 5
    assert {folder.resolve().parent for folder in folders} == {tmp_path}


def test_a_killed_dask_worker_loses_no_result(train, tmp_path):
    from distributed import LocalCluster

    settings = TINY | OPEN | FEW_STEPS | {"updates": 60, "checkpoint_every": 5}
    runs = {(seed,): ("drone", settings | {"seed": seed}) for seed in range(2)}
    with LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        nanny = cluster.workers[0]
        first = nanny.pid

        def kill_in_the_second_run():
            while len(list(tmp_path.glob("s/*/agent_0/policy.safetensors"))) < 2:
                time.sleep(0.01)
            os.kill(first, signal.SIGKILL)

        threading.Thread(target=kill_in_the_second_run, daemon=True).start()
        done = sweep(runs, tmp_path / "s", cluster.scheduler_address)
        assert nanny.pid != first
    for key, (_, given) in runs.items():
        assert (done[key]["updates"], done[key]["score"]) == (60, train(**given).summary["score"])
