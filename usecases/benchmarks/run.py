"""Random, alone, private and pooled on the field's tasks. Repeat the command to resume."""

import argparse
import json
from pathlib import Path

import ppmarl

RESULTS = Path(__file__).with_name("results.json")
SHARED = {"shared_reward": True}


def gymnasium(name):
    return "gymnasium:make", {"id": name}


def mpe(name, **arguments):
    return f"mpe2.{name}:parallel_env", arguments


def vmas(name):
    return "vmas:make_env", {"scenario": name}


CHEETAH = (
    "gymnasium_robotics:mamujoco_v1.parallel_env",
    {"scenario": "HalfCheetah", "agent_conf": "2x3"},
)
TASKS = {
    "Foraging": (*gymnasium("lbforaging:Foraging-8x8-2p-2f-v3"), 200_000, SHARED),
    "Foraging coop": (*gymnasium("lbforaging:Foraging-8x8-2p-2f-coop-v3"), 250_000, SHARED),
    "rware-tiny-4ag": (*gymnasium("rware:rware-tiny-4ag-v2"), 4_000_000, SHARED),
    "speaker_listener": (*mpe("simple_speaker_listener_v4"), 400_000, SHARED),
    "simple_spread": (*mpe("simple_spread_v4"), 100_000, SHARED),
    "simple_reference": (*mpe("simple_reference_v3", local_ratio=1.0), 100_000, {}),
    "navigation": (*vmas("navigation"), 400_000, SHARED),
    "balance": (*vmas("balance"), 400_000, SHARED),
    "HalfCheetah 2x3": (*CHEETAH, 100_000, SHARED),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="TASK")
    parser.add_argument("--algo", help="By default, the learner that the task gets by itself.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int)
    asked = parser.parse_args()
    for name in asked.tasks:
        env, arguments, steps, settings = TASKS[name]
        result = ppmarl.compare(
            env, env_args=arguments, steps=steps, algo=asked.algo, seeds=asked.seeds,
            workers=asked.workers, **settings,
        )  # fmt: skip
        results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        results[f"{name}, {result['algo']}"] = result
        RESULTS.write_text(json.dumps(results))
        print(name, {arm: x["score"] for arm, x in result["arms"].items()}, flush=True)
