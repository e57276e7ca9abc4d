"""One liar among five drones, against the same drone idle. Prints a Markdown table."""

from pathlib import Path

from ppmarl.runs.sweep import estimate, sweep

OUT_OF_RANGE = ("garbage", "huge", "spike")
IN_RANGE = ("sign_flip", "gaussian", "little_is_enough", "inner_product", "mimic", "dissensus")
SEEDS = dict.fromkeys(("idle", *OUT_OF_RANGE, *IN_RANGE, "none"), 1)

if __name__ == "__main__":
    runs = {
        (attack, seed): (
            "drone",
            {"seed": seed, "env_args": {"drones": 5}}
            | ({} if attack == "none" else {"attacks": {"drone_0": attack}}),
        )
        for attack, seeds in SEEDS.items()
        for seed in range(seeds)
    }
    done = sweep(runs, Path("runs/quarantine"), workers=1)
    own = {attack: [done[attack, seed] for seed in range(n)] for attack, n in SEEDS.items()}
    scores = {attack: estimate([x["score"] for x in own[attack]]) for attack in SEEDS}
    print("| Attack | Runs | Score | Share of idle | Quarantined, and when | Exchanges discarded |")
    print("|---|---|---|---|---|---|")
    for attack, summaries in own.items():
        share = scores[attack].mean / scores["idle"].mean
        out = {f"{x} at {at}" for run in summaries for x, at in run["quarantined"].items()}
        most = max(run["discarded_exchanges"] for run in summaries)
        cells = (
            len(summaries),
            scores[attack].show(),
            f"{share:.0%}",
            ", ".join(out) or "nobody",
            most,
        )
        print(f"| `{attack}` |", " | ".join(map(str, cells)), "|")
