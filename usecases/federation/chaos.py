"""Kills and freezes parties at random, then checks rounds and budgets. Then watches memory."""

import argparse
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
from ppmarl.protocol.messages import Addend, Release, Upload
from ppmarl.protocol.party import Party

TIMING = Timing(deadline=2, patience=120)
SMALL = {
    "rows": 256, "copies": 64, "memory_rows": 2048, "steps_per_update": 1, "eval_episodes": 100,
    "network": "mlp", "hidden": [16], "local_steps": 2, "local_epochs": 1,
}  # fmt: skip
RELEASING = {"release_every": 5, "checkpoint_every": 10, "updates": 1000}
CASES = {
    "ckks": {"release_loss": True},
    "secagg": {"scheme": "secagg", "release_loss": True},
    "linear": {"critic": "linear"},
}


def logging_sends(job, log):
    """Runs a party, and notes each upload and each release before it leaves."""
    send, file = Party.send, log.open("a", buffering=1)

    def noted(party, recipient, message):
        if isinstance(message, Upload | Addend | Release):
            link, kind = party.link, type(message).__name__
            place = party.round_offset + party.round_id, len(link.sent)
            file.write(json.dumps([kind, place, len(link.members)]) + "\n")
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


def troubled_run(out, case, faults, rng, tally):
    settings = SMALL | RELEASING | CASES[case] | {"env_args": {"drones": 4}}
    with rehearsal("drone", out, settings, TIMING) as parties:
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
            sends = [json.loads(line) for line in log.read_text().splitlines()]
            places = [place for kind, place, _ in sends if kind != "Release"]
            assert all(a < b for a, b in itertools.pairwise(places)), f"{name} reused a label"
            ledger = json.loads((out / "sites" / name / name / "ledger.json").read_text())
            released, limit = len(sends) - len(places), ledger["allowances"]["release"]["limit"]
            assert released <= ledger["uses"]["release"] <= limit, f"{name} forgot a release"
            assert not ledger["incidents"], f"{name} took a fault for tampering"
            returns = sum(a < b for a, b in itertools.pairwise(size for *_, size in sends))
            tally["returns"] = max(tally["returns"], returns)
            tally.update(uploads=len(places), releases=released)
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=[*CASES, "memory"])
    parser.add_argument("--repeats", type=int, default=10, help="of each fault on each party")
    given, rng = parser.parse_args(), random.Random(0)
    kinds, ways = ("coordinator", "world", "agent"), ("kill", "freeze", "freeze and kill")
    with tempfile.TemporaryDirectory() as folder:
        for case in given.cases:
            if case == "memory":
                long_run(Path(folder, case))
                continue
            faults, tally = list(itertools.product(kinds, ways)) * given.repeats, Counter()
            rng.shuffle(faults)
            while faults:
                troubled_run(Path(folder, f"{case}-{tally['runs']}"), case, faults, rng, tally)
            print(case, dict(tally), flush=True)
