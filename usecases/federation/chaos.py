"""Kills and freezes parties at random, then checks rounds, rows and budgets. Or watches memory."""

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
from hashlib import blake2b
from multiprocessing import forkserver
from pathlib import Path

import psutil

from ppmarl.buffers.replay import ReplayMemory
from ppmarl.federation.defaults import Timing
from ppmarl.federation.processes import CONTEXT
from ppmarl.federation.record import party_status
from ppmarl.federation.rehearsal import rehearsal
from ppmarl.federation.site import ROUNDS_IN_AN_EPOCH
from ppmarl.protocol.messages import Addend, Release, Upload
from ppmarl.protocol.party import Party
from ppmarl.runs.folder import RunFolder

TIMING = Timing(deadline=2, patience=120)
SMALL = {
    "rows": 256, "copies": 64, "memory_rows": 2048, "steps_per_update": 1, "eval_episodes": 100,
    "network": "mlp", "hidden": [16], "local_steps": 2, "local_epochs": 1,
}  # fmt: skip
RELEASING = {"release_every": 5, "checkpoint_every": 10, "updates": 400}
CASES = {
    "ckks": {"release_loss": True},
    "secagg": {"scheme": "secagg", "release_loss": True},
    "linear": {"critic": "linear"},
}


def logging_sends(job, log):
    """Runs a party, and notes each upload with its rows, and each release, before it leaves."""
    send, sample, file, rows = Party.send, ReplayMemory.sample, log.open("ab", buffering=0), []

    def sampled(*arguments):
        drawn = sample(*arguments)
        rows[:] = (blake2b(x, digest_size=8).hexdigest() for x in drawn.observation[drawn.present])
        return drawn

    def noted(party, recipient, message):
        if isinstance(message, Upload | Addend | Release):
            link, kind = party.link, type(message).__name__
            place = party.round_offset + party.round_id, len(link.sent)
            file.write(b"\n" + json.dumps([kind, place, link.members, rows]).encode())
            rows.clear()
        send(party, recipient, message)

    Party.send, ReplayMemory.sample = noted, sampled
    job()


def check_agent(name, log, ledger, tally):
    # A kill can cut a line short, and then its message was never sent.
    sends = [json.loads(x) for x in log.read_text().splitlines() if x.endswith("]]")]
    places = [place for kind, place, *_ in sends if kind != "Release"]
    assert all(a < b for a, b in itertools.pairwise(places)), f"{name} reused a label"
    released, limit = len(sends) - len(places), ledger["allowances"]["release"]["limit"]
    assert released <= ledger["uses"]["release"] <= limit, f"{name} forgot a release"
    assert not ledger["incidents"], f"{name} took a fault for tampering"
    teams = {}
    for *_, members, rows in sends:
        for row in rows:
            assert teams.setdefault(row, members) == members, f"{name} summed a row in two teams"
    tally.update(uploads=len(places), releases=released, rows=len(teams))
    return {place[0] // ROUNDS_IN_AN_EPOCH: len(members) for _, place, members, _ in sends}


def wait_for_uploads(parties, logs):
    def written():
        return sum(log.stat().st_size for log in logs.values() if log.exists())

    for _ in range(3):  # The first may be from before the last fault.
        before = written()
        while written() == before and parties.processes["coordinator"].is_alive():
            time.sleep(0.05)


def wait_until_left_behind(parties, name):
    """Before the first exchange the others wait for it instead, so this wait has an end."""
    folder, give_up = RunFolder(parties.out / "sites/coordinator"), time.monotonic() + 30
    while time.monotonic() < give_up:
        if name.replace("agent", "drone") in party_status(folder).get("absent", ()):
            return
        time.sleep(0.2)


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
    if name in parties.agents and how == "kill":
        wait_until_left_behind(parties, name)
    else:
        time.sleep(rng.choice([0, 0, 2 * TIMING.deadline]))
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
            if during_training := rng.random() < 0.8:  # Or else while the parties still recover.
                wait_for_uploads(parties, logs)
            time.sleep(rng.uniform(0, 0.5))
            kind, how = faults[-1]
            name = rng.choice(parties.agents) if kind == "agent" else kind
            if parties.processes[name].is_alive():
                harm(parties, name, how, rng)
                tally[faults.pop()[1]] += 1
                tally["during training"] += during_training
        summary = parties.finish()
        assert summary["updates"] == RELEASING["updates"]
        sizes = {}
        for name, log in logs.items():
            ledger = json.loads((out / "sites" / name / name / "ledger.json").read_text())
            sizes |= check_agent(name, log, ledger, tally)
        changes = list(itertools.pairwise(sizes[epoch] for epoch in sorted(sizes)))
        tally.update(
            dropouts=sum(a > b for a, b in changes), returns=sum(a < b for a, b in changes)
        )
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
    # So that restarts are quick.
    CONTEXT.set_forkserver_preload([rehearsal.__module__, "dp_accounting", "opendp.prelude"])
    forkserver.ensure_running()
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
