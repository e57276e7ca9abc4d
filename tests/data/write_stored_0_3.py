"""Writes the folders that tests/runs/test_stored_0_3.py opens. Run it as write_stored.py says."""

import json
import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

from write_stored import (
    actions_of,
    anonymous,
    die_at_the_sixth,
    observations_for,
    stop_at_the_fourth,
    write_logs,
)

import ppmarl
from ppmarl.audit import attacks, controls, measure, scaling
from ppmarl.audit.table_one import audit_run, run_audit, sign_audit
from ppmarl.federation.provision import provision
from ppmarl.federation.rehearsal import rehearsal
from ppmarl.runs.sweep import sweep_grid

TINY = {"copies": 4, "hidden": [4], "network": "mlp", "eval_episodes": 4}
PPO = TINY | {"algo": "ppo", "steps_per_update": 4}
REPLAY = TINY | {"algo": "ppmarl", "rows": 16, "memory_rows": 48}
OWN = {"env_args": {"rewards": "own"}}
STOPPED = {
    "ppo-own": ("toy_envs:Favour", PPO),
    "ppo-shared": ("drone", PPO),
    "ppo-recurrent": ("toy_envs:Recall", PPO | {"recurrent": True}),
    "off-policy-own": ("drone", REPLAY | OWN),
    "off-policy-shared": ("drone", REPLAY),
    "dp-reward": ("drone", REPLAY | OWN | {"dp": "reward"}),
    "linear": ("drone", REPLAY | {"critic": "linear", "release_every": 2}),
    "logs": ("logs", {"env_args": {"folder": "logs"}, "rows": 16, "hidden": [4]}),
}
FINISHED = {"sampled": ("toy_envs:Toy", PPO | {"scoring": "sampled", "eval_every": 2})}
FEDERATION = REPLAY | OWN | {"updates": 12, "checkpoint_every": 4}
SWEEP, COMPARISON = PPO | {"updates": 2, "env_args": {"steps": 2}}, PPO | {"updates": 2}


def write_run(name, env, settings):
    out, stop = Path("runs", name), stop_at_the_fourth if name in STOPPED else None
    with suppress(KeyboardInterrupt):
        ppmarl.train(env, out=out, progress=stop, updates=8 if stop else 4, **settings)
    policy = ppmarl.load_policy(out)
    seen = observations_for(policy)
    policy.reset(0)
    score = ppmarl.evaluate(out, env="drone" if env == "logs" else env)["score"]
    return {"env": env, "observations": seen, "actions": actions_of(policy, seen), "score": score}


def write_federation():
    with rehearsal("drone", Path("federation"), FEDERATION) as parties:
        parties.jobs["world"].keywords["progress"] = die_at_the_sixth
        for name in parties.jobs:
            parties.start(name)
        parties.processes["world"].join()


def write_audits():
    """Table I, and one run's report with a signature."""
    scaling._AGENTS, scaling._ROWS, attacks._NETWORK_STEPS = (3, 8), (512, 2048), 50
    measure._ATTACKED_ROWS = controls._ROWS = 16
    settings = TINY | {"rows": 16, "memory_rows": 160, "copies": 8, "critic_hidden": [2]}
    run_audit("drone", "audit", quick=True, settings=settings | {"updates": 2}, workers=1)
    shutil.rmtree("audit/runs")
    audit_run("runs/sampled", "run-audit", env="toy_envs:Toy")
    with tempfile.TemporaryDirectory() as keys:
        provision(Path(keys), 2)
        sign_audit("run-audit", Path(keys, "agent_0"))


def write_results():
    """A result stands without its run."""
    [row] = sweep_grid("toy_envs:Favour", Path("sweep"), {"epochs": [1]}, SWEEP, 2, workers=1)
    ppmarl.compare("toy_envs:Favour", seeds=2, out="comparison", **COMPARISON)
    for run in [*Path("sweep").glob("*seed=?"), *Path("comparison").glob("*seed=?")]:
        shutil.rmtree(run)
    return row["score"]


def main(archive):
    write_logs()
    runs = {name: write_run(name, *run) for name, run in (STOPPED | FINISHED).items()}
    settings = {"federation": FEDERATION, "sweep": SWEEP, "comparison": COMPARISON}
    expected = {"runs": runs, "sweep": write_results(), "settings": settings}
    write_federation()
    write_audits()
    Path("expected.json").write_text(json.dumps(expected))
    for path in Path().rglob("*.json"):
        path.write_text(path.read_text().replace(str(Path.cwd()), "/stored"))
    with tarfile.open(archive, "w:xz") as packed:
        for path in sorted(Path().iterdir()):
            packed.add(path, filter=anonymous)


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main(archive)
