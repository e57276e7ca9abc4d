"""Each global critic on the default settings, under CKKS. Prints a Markdown table."""

import numpy as np
from cities import print_table, read_cities, train_and_test

SEEDS = {"sum": 3, "linear": 2, "quadratic": 2, "relu": 1}

if __name__ == "__main__":
    cities, rows = read_cities(__doc__), []
    for critic, seeds in SEEDS.items():
        results = train_and_test(cities, critic, {"critic": critic}, range(seeds))
        runs = [run for own in results.values() for run in own]
        gaps = (
            ", ".join(f"{run['score'] / run['oracle'] - 1:.1%}" for run in own)
            for own in results.values()
        )
        size = np.mean([run["bytes_per_update"] for run in runs]) / 1000
        rows.append([f"`{critic}`", *gaps, f"{size:,.0f}"])
    print_table(["Critic", *cities, "KB an update"], rows)
