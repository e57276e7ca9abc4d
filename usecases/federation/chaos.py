"""Kills and freezes parties at random, then checks rounds and budgets. Then watches memory."""

import itertools
import json
import os
import random
import signal
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import psutil

from ppmarl.federation.defaults import Timing
from ppmarl.federation.rehearsal import rehearsal
from ppmarl.protocol.messages import Addend, Upload
from ppmarl.protocol.party import Party

FAULTS_EACH = 30
TIMING = Timing(deadline=2, patience=120)
SMALL = {
    "rows": 256, "copies": 64, "memory_rows": 2048, "steps_per_update": 1, "eval_episodes": 100,
    "network": "mlp", "hidden": [16], "local_steps": 2, "local_epochs": 1,
}  # fmt: skip
RELEASING = {"critic": "linear", "release_every": 5, "checkpoint_every": 10, "updates": 1000}


def logging_sends(job, log):
    """Runs a party, and notes each upload and each share of a release before it leaves."""
    send, file = Party.send, log.open("a", buffering=1)

    def noted(party, recipient, message):
        if isinstance(message, Upload | Addend):
            file.write(f"{type(message).__name__} {party.round_offset + party.round_id}\n")
        send(party, recipient, message)

    Party.send = noted
    job()


def harm(parties, name, how, rng):
    process = parties.processes[name]
    if how != "kill":
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(rng.uniform(0, 2.5 * TIMING.deadline))
    if how == "freeze":
        os.kill(process.pid, signal.SIGCONT)
        return
    process.kill()
    process.join()
    time.sleep(rng.choice([0, 0, 2 * TIMING.deadline]))  # Long enough to be left behind.
    parties.start(name)


def troubled_run(out, faults, rng, tally):
    with rehearsal(
        "drone", out, SMALL | RELEASING | {"env_args": {"drones": 4}}, TIMING
    ) as parties:
        logs = {name: parties.keys / f"{name}.log" for name in parties.agents}
        for name, log in logs.items():
            parties.jobs[name] = partial(logging_sends, parties.jobs[name], log)
        for name in parties.jobs:
            parties.start(name)
        while faults and parties.processes["coordinator"].is_alive():
            time.sleep(rng.uniform(0, 2))
            kind, how = faults[-1]
            name = rng.choice(parties.agents) if kind == "agent" else kind
            if parties.processes[name].is_alive():
                harm(parties, name, how, rng)
                tally[faults.pop()[1]] += 1
        summary = parties.finish()
        assert summary["updates"] == RELEASING["updates"]
        for name, log in logs.items():
            sends = [line.split() for line in log.read_text().splitlines()]
            rounds = [int(number) for kind, number in sends if kind == "Addend"]
            assert all(a < b for a, b in itertools.pairwise(rounds)), f"{name} reused a round"
            ledger = json.loads((out / "sites" / name / name / "ledger.json").read_text())
            released, limit = len(sends) - len(rounds), ledger["allowances"]["release"]["limit"]
            assert released <= ledger["uses"]["release"] <= limit, f"{name} forgot a release"
            tally.update(uploads=len(rounds), releases=released)
        tally.update(runs=1, epochs=summary["epochs"])


def note_memory(path, progress):
    if progress.update in (1000, progress.updates):
        with path.open("a") as file:
            file.write(f"{psutil.Process().memory_info().rss / 1e6:.0f} ")


def long_run(out):
    with rehearsal("drone", out, SMALL | {"updates": 10_000}) as parties:
        for name, job in parties.jobs.items():
            job.keywords["progress"] = partial(note_memory, parties.keys / f"{name}.rss")
            parties.start(name)
        parties.finish()
        for name in parties.jobs:
            sizes = (parties.keys / f"{name}.rss").read_text()
            print(f"{name}: MB at updates 1,000 and 10,000: {sizes}")


if __name__ == "__main__":
    rng, tally = random.Random(0), Counter()
    kinds, ways = ("coordinator", "world", "agent"), ("kill", "freeze", "freeze and kill")
    faults = list(itertools.product(kinds, ways)) * (FAULTS_EACH // len(ways))
    rng.shuffle(faults)
    with tempfile.TemporaryDirectory() as folder:
        while faults:
            troubled_run(Path(folder, str(tally["runs"])), faults, rng, tally)
        print(dict(tally), flush=True)
        long_run(Path(folder, "long"))
