"""One library's trial, in a process of its own: the job is JSON, and so is the result."""

import gc
import importlib
import json
import os
import sys

import numpy as np
from race import RACES, Referee

if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    race, results = RACES[job["task"]], os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    np.empty(30 << 20, np.uint8)  # As ppmarl does for itself: glibc then keeps freed arrays.
    sys.path[:0] = job["path"]
    # Imports are off the clock, the simulator's too.
    library = importlib.import_module(f"with_{job['library'].lower()}")
    importlib.import_module(race.env_args.get("id", race.env).partition(":")[0])
    gc.freeze()
    library.train(Referee(race, job["cap"], results), job["seed"])
