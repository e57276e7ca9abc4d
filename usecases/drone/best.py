"""The encrypted defaults against the script, on the scenarios tuned on and on others."""

from pathlib import Path

from ppmarl.runs.sweep import sweep

SCENARIOS = {
    "3, full": ({}, 3),
    "3, 300 m": ({"observation_range": 300}, 3),
    "6, 400 m": ({"drones": 6, "targets": 6, "observation_range": 400}, 3),
    "30, full": ({"drones": 30, "targets": 30}, 1),
    "3 drones, 8 users who move, battery": ({"targets": 8, "user_speed": 30, "battery": 6}, 1),
    "2, 200 m": ({"drones": 2, "targets": 2, "observation_range": 200}, 1),
    "4, 600 m": ({"drones": 4, "targets": 4, "observation_range": 600}, 1),
    "8, full": ({"drones": 8, "targets": 8}, 1),
}

if __name__ == "__main__":
    runs = {
        (row, seed): ("drone", {"env_args": rules, "seed": seed})
        for row, (rules, seeds) in enumerate(SCENARIOS.values())
        for seed in range(seeds)
    }
    done = sweep(runs, Path("runs/best"), workers=1)
    print("| Drones and targets, range | Script | Trained, by seed | Oracle | Most CPU seconds |")
    print("|---" * 5 + "|")
    for row, (name, (_, seeds)) in enumerate(SCENARIOS.items()):
        own = [done[row, seed] for seed in range(seeds)]
        scores = ", ".join(f"{run['score']:.1f}" for run in own)
        oracle = f"{own[0]['oracle']:.1f}" if own[0]["oracle"] else ""
        print(f"| {name} | {own[0]['baselines']['script']:.1f} | {scores} | {oracle} ", end="")
        print(f"| {max(run['cpu_seconds'] for run in own):.0f} |")
