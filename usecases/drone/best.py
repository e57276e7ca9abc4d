"""best.toml on three seeds, and the defaults with 30 drones, against a simple rule."""

from pathlib import Path

import numpy as np

from ppmarl.envs.drone import DroneRules, DroneSimulator
from ppmarl.runs.sweep import sweep

BEST = Path(__file__).with_name("best.toml")
ROWS = {3: ({"config": BEST}, 3), 30: ({}, 1)}


def nearest_target_score(size, episodes=1000):
    batch, score = DroneSimulator(DroneRules(size, size), episodes, seed=0), 0
    for _ in range(10):
        nearest = np.abs(batch.drones[:, None] - batch.targets).argmin(axis=1)
        velocity = (np.take_along_axis(batch.targets, nearest, axis=0) - batch.drones) / 150
        score += batch.step(list(velocity[..., None].view(float))).points.mean()
    return score


if __name__ == "__main__":
    runs = {
        (size, seed): ("drone", {"env_args": {"drones": size, "targets": size}, "seed": seed} | own)
        for size, (own, seeds) in ROWS.items()
        for seed in range(seeds)
    }
    done = sweep(runs, Path("runs/best"), workers=1)
    print("| Drones and targets | Nearest target | Trained, by seed | Oracle ", end="")
    print(f"| Lowest share | Most CPU seconds |\n{'|---' * 6}|")
    for size, (_, seeds) in ROWS.items():
        own = [done[size, seed] for seed in range(seeds)]
        print(
            f"| {size} | {nearest_target_score(size):.1f} "
            f"| {', '.join(format(run['score'], '.1f') for run in own)} | {own[0]['oracle']:.1f} "
            f"| {min(run['score'] / run['oracle'] for run in own):.1%} "
            f"| {max(run['cpu_seconds'] for run in own):.0f} |"
        )
