"""Races ppmarl against each peer, and writes results.json. Repeat the command to resume."""

import argparse
import json
import os
import queue
import statistics
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from race import RACES

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results.json"
OURS, SEEDS = "ppmarl", (1, 2, 3)
_LONGEST = 600
"""Seconds in one of ppmarl's trials."""
_VARIABLES = {
    "PYTHONPATH": str(HERE.parent.parent),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TQDM_DISABLE": "1",
    "WANDB_MODE": "disabled",
}


class Track:
    """Gives each trial a core to itself, and stores its result."""

    def __init__(self, paths):
        self._paths, self._cores, self._lock = paths, queue.Queue(), threading.Lock()
        for core in os.sched_getaffinity(0):
            self._cores.put(core)
        self.results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}

    def trial(self, task, library, seed, cap):
        if done := self.results.get(task, {}).get(library, {}).get(str(seed)):
            return done
        job = {"task": task, "library": library, "seed": seed, "cap": cap}
        job["path"] = self._paths.get(library, [])
        core = self._cores.get()
        command = ["taskset", "-c", str(core), sys.executable, HERE / "trial.py", json.dumps(job)]
        ran = subprocess.run(command, env=os.environ | _VARIABLES, capture_output=True, text=True)
        self._cores.put(core)
        if ran.returncode or not ran.stdout:
            raise RuntimeError(f"{library} failed on {task}:\n{ran.stderr[-2000:]}")
        result = json.loads(ran.stdout)
        with self._lock:
            self.results.setdefault(task, {}).setdefault(library, {})[str(seed)] = result
            RESULTS.write_text(json.dumps(self.results) + "\n")
        print(task, library, seed, result["reached"], result["curve"][-1], flush=True)
        return result


def race(track, task):
    with ThreadPoolExecutor(len(SEEDS)) as pool:
        ours = pool.map(lambda seed: track.trial(task, OURS, seed, _LONGEST), SEEDS)
        cap = RACES[task].patience * statistics.median(x["curve"][-1][0] for x in ours)
        list(pool.map(lambda seed: track.trial(task, RACES[task].peer, seed, cap), SEEDS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(RACES), metavar="TASK")
    parser.add_argument("--jaxmarl", type=Path, required=True, help="a checkout of JaxMARL")
    parser.add_argument("--epymarl", type=Path, required=True, help="a checkout of EPyMARL")
    asked = parser.parse_args()
    folders = {"JaxMARL": asked.jaxmarl / "baselines/IPPO", "EPyMARL": asked.epymarl / "src"}
    track = Track({peer: [str(folder)] for peer, folder in folders.items()})
    with ThreadPoolExecutor(len(asked.tasks)) as races:
        list(races.map(lambda task: race(track, task), asked.tasks))
