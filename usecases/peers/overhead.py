"""The CPU time of an encrypted update on each raced task, over that of one in the clear."""

import numpy as np
from race import RACES
from with_ppmarl import make_parties

from ppmarl.bench.timing import times_ms

SCHEMES = {"ckks": {}, "secagg": {"scheme": "secagg"}, "none": {"scheme": "none", "dp": "none"}}
_REPEATS, _TURNS = 3, 8

if __name__ == "__main__":
    print("| Task | `ckks` | `secagg` |\n|---|---|---|")
    for task, race in RACES.items():
        rivals = {x: make_parties(race, 0, **given).advance for x, given in SCHEMES.items()}
        times_ms(rivals, 2)  # Compiles what needs it.
        totals = {
            scheme: np.reshape(times, (_REPEATS, _TURNS)).sum(axis=1)
            for scheme, times in times_ms(rivals, _REPEATS * _TURNS).items()
        }
        ratios = [totals[scheme] / totals["none"] for scheme in ("ckks", "secagg")]
        print(f"| {task} |", *(f"{x.min():.2f} to {x.max():.2f} |" for x in ratios), flush=True)
