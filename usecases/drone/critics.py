"""Each global critic on its default budget, under CKKS. Prints a Markdown table."""

from pathlib import Path

from ppmarl.runs.sweep import sweep

SEEDS = {"sum": 5, "linear": 3, "quadratic": 3, "relu": 1}

if __name__ == "__main__":
    runs = {
        (critic, seed): ("drone", {"critic": critic, "seed": seed})
        for critic, seeds in SEEDS.items()
        for seed in range(seeds)
    }
    done = sweep(runs, Path("runs/critics"), workers=1)
    print("| Critic | Score, by seed | Lowest share of the oracle | Most CPU seconds |")
    print("|---|---|---|---|")
    for critic, seeds in SEEDS.items():
        own = [done[critic, seed] for seed in range(seeds)]
        scores = ", ".join(f"{run['score']:.1f}" for run in own)
        share = min(run["score"] / run["oracle"] for run in own)
        print(f"| `{critic}` | {scores} | {share:.1%} | {max(x['cpu_seconds'] for x in own):.0f} |")
