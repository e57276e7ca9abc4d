"""Each library in an environment and a process of its own."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENVIRONMENTS = Path("runs/peers").resolve()
SHARED = ["torch==2.13.0", "mpe2==1.2.0", "msgspec", "safetensors"]
PEERS = {"BenchMARL": ["benchmarl==1.5.2", "vmas"], "AgileRL": ["agilerl==2.58.0", "peft"]}
_VARIABLES = {
    "PYTHONPATH": str(HERE.parent.parent),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    "TQDM_DISABLE": "1",
    "WANDB_MODE": "disabled",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}


def install(library):
    """The Python that has `library`. A peer is installed on first use."""
    if library not in PEERS:
        return sys.executable
    folder = ENVIRONMENTS / library
    python, done = folder / "bin/python", folder / "installed"
    if not done.exists():
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *SHARED, *PEERS[library]], check=True)
        done.touch()
    return python


class Worker:
    def __init__(self, library):
        self.library, self._log = library, ENVIRONMENTS / f"{library}.log"
        ENVIRONMENTS.mkdir(parents=True, exist_ok=True)
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [install(library), HERE / "worker.py", library],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log,
                env=os.environ | _VARIABLES, text=True,
            )  # fmt: skip

    def __call__(self, **job):
        print(json.dumps(job), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            sys.exit(f"{self.library} failed; see {self._log}")
        return json.loads(line)

    def close(self):
        self.process.communicate()
