"""Writes the folders that tests/runs/test_stored.py opens, with whichever ppmarl is importable.

    PYTHONPATH=RELEASE:tests python tests/data/write_stored.py tests/data/stored-VERSION.tar.xz

Run it once for a release, and never change an archive afterwards. A run stores its trace's absolute
path, so `/stored` stands in for the folder that the archive is unpacked in.
"""

import json
import os
import shutil
import signal
import sys
import tarfile
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
from toy_envs import Favour, Leavers

import ppmarl
from ppmarl.audit import attacks, scaling
from ppmarl.audit.table_one import run_audit
from ppmarl.federation.rehearsal import rehearsal
from ppmarl.runs.sweep import sweep_grid

TINY = {"rows": 16, "copies": 4, "memory_rows": 48, "hidden": (4,), "eval_episodes": 4}
OPEN = {"scheme": "none", "dp": "none"}
EPISODES = {"sample_episodes": 2, "memory_episodes": 4}
CITY = {"trace": "trace.csv", "zones": 2, "stations": 3, "radius": 8}
RUNS = {
    "soap": ("drone", {}),
    "soap-open": ("drone", OPEN),
    "pairwise": ("drone", {"network": "pairwise"}),
    "dp-reward": ("drone", {"dp": "reward"}),
    "dp-sgd": ("drone", {"dp": "sgd", **EPISODES}),
    "quadratic": ("drone", {"critic": "quadratic", "release_every": 2}),
    "ddpg": ("drone", {"algo": "ddpg"}),
    "maddpg": ("drone", {"algo": "maddpg"}),
    "facmac": ("drone", {"algo": "facmac"}),
    "fedq": ("drone", {"algo": "fedq", "env_args": {"discrete": True}}),
    "fedavg": ("drone", {"algo": "fedavg"}),
    "iov": ("iov", {"env_args": CITY, "eval_episodes": 1}),
    "lookahead": ("toy_envs:Leavers", {"lookahead": 2, "teams": [Leavers.possible_agents]}),
    "discount": ("toy_envs:Favour", {"discount": 0.99, "teams": [Favour.possible_agents]}),
}
INTERRUPTED = ("dp-sgd", "quadratic")  # A finished run would have no budget left.
UNPROTECTED = ("soap-open", "ddpg", "maddpg", "facmac", "fedq")
NO_EXPLORATION = {"exploration": 0, "exploration_updates": 1}  # So that no generator matters.


def write_trace():
    rng = np.random.default_rng(0)
    lines = [
        f"bus{bus},2020-03-02T{hour:02}:{minute:02}:00,{10 + north:.4f},{20 + east:.4f}"
        for hour in (8, 9, 17)
        for minute in (0, 20, 40)
        for bus, (north, east) in enumerate(rng.uniform(0, 0.07, (4, 2)))
    ]
    Path("trace.csv").write_text("\n".join(["vehicle_id,timestamp,latitude,longitude", *lines, ""]))


def write_logs():
    env, rng, step = ppmarl.envs.drone.parallel_env(), np.random.default_rng(0), 0
    recorders = {
        x: ppmarl.Recorder(x, env.observation_space(x), env.action_space(x))
        for x in env.possible_agents
    }
    for episode in range(3):
        seen, _ = env.reset(seed=episode)
        while env.agents:
            actions = {x: rng.uniform(-1, 1, 2).astype(np.float32) for x in env.agents}
            following, rewards, terminated, truncated, _ = env.step(actions)
            for x, action in actions.items():
                outcome = rewards[x], following[x], terminated[x], truncated[x]
                recorders[x].record(step, seen[x], action, *outcome)
            seen, step = following, step + 1
    for recorder in recorders.values():
        recorder.save("logs")


def stop_at_the_fourth(progress):
    if progress.update == 4:
        os.kill(os.getpid(), signal.SIGINT)


def die_at_the_sixth(progress):
    if progress.update == 6:
        os._exit(1)


def observations_for(policy):
    """Three for each agent. All of these tasks observe a Box."""
    rng = np.random.default_rng(0)
    widths = {name: x.spec.feature_width for name, x in policy.actors.items()}
    return [{x: rng.uniform(0, 1, n).round(2).tolist() for x, n in widths.items()} for _ in "abc"]


def actions_of(policy, observations):
    chosen = (policy({x: np.float32(v) for x, v in seen.items()}) for seen in observations)
    return [{x: np.asarray(action).tolist() for x, action in each.items()} for each in chosen]


def write_run(name, env, settings):
    settings = settings | (NO_EXPLORATION if name in UNPROTECTED else {})
    out, stop = Path("runs", name), stop_at_the_fourth if name in INTERRUPTED else None
    with suppress(KeyboardInterrupt):
        ppmarl.train(env, out=out, progress=stop, updates=8 if stop else 4, **settings)
    policy = ppmarl.load_policy(out)
    seen = observations_for(policy)
    scored = ppmarl.evaluate(out, env="drone" if env == "logs" else env)
    expected = {"env": env, "observations": seen, "actions": actions_of(policy, seen)}
    expected["score"] = scored["score"]
    if name in UNPROTECTED:
        with tempfile.TemporaryDirectory() as spare:
            copy = shutil.copytree(out, Path(spare, "run"))
            resumed = ppmarl.train(env, out=copy, resume=True, updates=6)
            expected["actions_after_update_6"] = actions_of(resumed.policy, seen)
    return expected


def write_federation():
    settings = TINY | {"updates": 12, "checkpoint_every": 4}
    with rehearsal("drone", Path("federation"), settings) as parties:
        parties.jobs["world"].keywords["progress"] = die_at_the_sixth
        for name in parties.jobs:
            parties.start(name)
        parties.processes["world"].join()


def write_audit():
    scaling._AGENTS, scaling._ROWS, attacks._NETWORK_STEPS = (3, 8), (512, 2048), 50
    settings = TINY | {"updates": 2, "copies": 8, "memory_rows": 160, "critic_hidden": (2,)}
    run_audit("drone", "audit", quick=True, settings=settings, workers=1)
    shutil.rmtree("audit/runs")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(archive):
    write_trace()
    write_logs()
    runs = {name: (env, TINY | settings) for name, (env, settings) in RUNS.items()}
    runs["logs"] = "logs", {"env_args": {"folder": "logs"}, "rows": 16, "hidden": (4,)}
    expected = {name: write_run(name, *run) for name, run in runs.items()}
    settings = TINY | {"updates": 2, "hidden": [4]}
    [row] = sweep_grid("drone", Path("sweep"), {"critic": ["sum"]}, settings, seeds=2, workers=1)
    for run in row["runs"]:  # A result stands without its run.
        shutil.rmtree(run)
    write_federation()
    write_audit()
    Path("expected.json").write_text(json.dumps({"runs": expected, "sweep": row["score"]}))
    for path in Path().rglob("*.json"):
        path.write_text(path.read_text().replace(str(Path.cwd()), "/stored"))
    with tarfile.open(archive, "w:xz") as packed:
        for path in sorted(Path().iterdir()):
            packed.add(path, filter=anonymous)


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main(archive)
