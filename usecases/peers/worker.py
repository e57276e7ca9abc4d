"""Runs one library's trials, in that library's environment: a JSON job a line in, a result out."""

import gc
import importlib
import json
import sys
from contextlib import redirect_stdout, suppress

import numpy as np
import torch
from race import RACES, Finished, Referee

WARM_UP_SECONDS = 0.1


def trial(library, task, settings, seed, cap):
    referee = Referee(RACES[task], cap)
    with suppress(Finished):
        library.train(referee, settings, seed)
    return referee.result()


if __name__ == "__main__":
    torch.set_num_threads(1)
    np.empty(30 << 20, np.uint8)  # As ppmarl does for itself: glibc then keeps freed arrays.
    results = sys.stdout
    with redirect_stdout(sys.stderr):
        library = importlib.import_module(f"with_{sys.argv[1].lower()}")
        for count, job in enumerate(map(json.loads, sys.stdin)):
            if not count:  # Keeps the imports that a first update makes off the clock.
                trial(library, **job | {"cap": WARM_UP_SECONDS})
                gc.freeze()
            print(json.dumps(trial(library, **job)), file=results, flush=True)
