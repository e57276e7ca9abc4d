"""Every feature from end to end, through Python and the CLI, at its usual size and ten times it.

The runs are a few updates long, so that set-up and start-up show beside the cost of an update.
Seconds are on the wall clock, as a federation's parties are processes of their own.
"""

import json
import pkgutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ppmarl.bench.timing import Figure
from ppmarl.errors import PpmarlError

Settings = dict[str, Any]
_BRIEF = {"updates": 2, "eval_episodes": 10}
_RELEASING = {"release_every": 2}


@dataclass(frozen=True)
class Feature:
    settings: Settings = field(default_factory=dict)
    env: str = "drone"
    size: tuple[str, int] = ("rows", 2048)
    """The setting that grows tenfold, and its usual value."""
    command: tuple[str, ...] = ("train",)
    function: str = "ppmarl:train"
    """Called as `ppmarl.train` is. It does what `command` does."""


def _audit(env: str, *, out: Path, **settings: Any) -> object:
    from ppmarl.audit.table_one import run_audit

    return run_audit(env, out, quick=True, settings=settings, workers=1)


FEATURES = {
    "critic sum": Feature(),
    "critic linear": Feature({"critic": "linear"} | _RELEASING),
    "critic quadratic": Feature({"critic": "quadratic"} | _RELEASING),
    "critic relu": Feature({"critic": "relu"} | _RELEASING),
    "scheme none": Feature({"scheme": "none", "dp": "none"}),
    "scheme paillier": Feature({"scheme": "paillier"}, size=("rows", 128)),
    "scheme secagg": Feature({"scheme": "secagg"}),
    "dp release": Feature({"release_loss": True} | _RELEASING),
    "dp reward": Feature({"dp": "reward"}, size=("rows", 4096)),
    "dp sgd": Feature({"dp": "sgd"}, size=("sample_episodes", 400)),
    "network pairwise": Feature({"network": "pairwise"}),
    "algo ppo": Feature({"algo": "ppo"}, size=("copies", 204)),
    "algo ippo": Feature({"algo": "ippo"}, size=("copies", 204)),
    "algo mappo": Feature({"algo": "mappo"}, size=("copies", 204)),
    "recurrent": Feature({"algo": "ppo", "recurrent": True}, size=("copies", 204)),
    "algo ddpg": Feature({"algo": "ddpg"}),
    "algo maddpg": Feature({"algo": "maddpg"}),
    "algo facmac": Feature({"algo": "facmac"}),
    "algo fedq": Feature({"algo": "fedq", "env_args": {"discrete": True}}),
    "algo fedavg": Feature({"algo": "fedavg"}),
    "task iov": Feature(env="iov"),
    "task gridworld": Feature(env="gridworld"),
    "task simple_spread": Feature(env="mpe2.simple_spread_v4:parallel_env", size=("rows", 512)),
    "driver gRPC": Feature(
        command=("federation",), function="ppmarl.federation.rehearsal:rehearse"
    ),
}
AUDIT = Feature(
    size=("rows", 256),
    command=("audit", "--quick", "--workers", "1"),
    function="ppmarl.bench.features:_audit",
)


def every_feature() -> Iterator[Figure]:
    return time_features(FEATURES, _BRIEF)


def the_audit() -> Iterator[Figure]:
    return time_features({"audit": AUDIT}, _BRIEF)


def time_features(features: Mapping[str, Feature], shared: Settings) -> Iterator[Figure]:
    for name, feature in features.items():
        key, usual = feature.size
        try:
            for size in (usual, 10 * usual):
                settings = shared | feature.settings | {key: size}
                for measure in (_in_python, _in_cli):
                    with tempfile.TemporaryDirectory() as folder:
                        figures = measure(feature, settings, Path(folder) / "out")
                    for unit, value in figures.items():
                        yield Figure(f"{name}, {size:,} {key}", value, unit)
        except PpmarlError as error:
            yield Figure(name, None, str(error))


def _in_python(feature: Feature, settings: Settings, out: Path) -> dict[str, float]:
    function = pkgutil.resolve_name(feature.function)
    start = time.perf_counter()
    result = function(feature.env, out=out, **settings)
    figures = {"s in Python": time.perf_counter() - start}
    if update_ms := getattr(result, "summary", result).get("update_ms"):
        figures["CPU ms an update"] = update_ms
    return figures


def _in_cli(feature: Feature, settings: Settings, out: Path) -> dict[str, float]:
    pairs = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    command = [sys.executable, "-m", "ppmarl", *feature.command, feature.env, f"--out={out}"]
    start = time.perf_counter()
    done = subprocess.run([*command, *pairs], capture_output=True, text=True, check=False)
    if done.returncode:
        raise PpmarlError(f"the command failed: {done.stderr[-300:].strip()}")
    return {"s in the CLI": time.perf_counter() - start}


def start_up() -> Iterator[Figure]:
    def seconds() -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "ppmarl", "--help"], capture_output=True, check=True)
        return time.perf_counter() - start

    yield Figure("ppmarl --help", sorted(seconds() for _ in range(5))[2], "s")
