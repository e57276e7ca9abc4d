"""Timings. Each comparison is made in one run, on one thread."""

import pkgutil
from collections.abc import Iterator, Sequence

from ppmarl.bench.timing import Figure
from ppmarl.errors import ConfigError, TaskError

BENCHMARKS = {
    "exchange": "ppmarl.bench.exchanges:against_high_level_api",
    "masks": "ppmarl.bench.exchanges:cost_of_masks",
    "critics": "ppmarl.bench.exchanges:critics_in_training",
    "members": "ppmarl.bench.members:team_sizes",
    "paillier": "ppmarl.bench.exchanges:paillier_packing",
    "drone": "ppmarl.bench.training:drone_steps",
    "collection": "ppmarl.bench.training:mpe_collection",
    "workers": "ppmarl.bench.training:two_workers",
    "vmas": "ppmarl.bench.training:vmas_collection",
    "dp-sgd": "ppmarl.bench.training:dp_sgd_step",
    "overhead": "ppmarl.bench.training:privacy_overhead",
    "start-up": "ppmarl.bench.features:start_up",
    "features": "ppmarl.bench.features:every_feature",
    "audit": "ppmarl.bench.features:the_audit",
}


def run_benchmarks(names: Sequence[str]) -> Iterator[tuple[str, Figure]]:
    """All of them, if none is named."""
    for name in set(names) - BENCHMARKS.keys():
        raise ConfigError(f"unknown benchmark {name!r}; choose from {', '.join(BENCHMARKS)}")
    from ppmarl.runs.training import own_torch_state

    with own_torch_state(threads=1):
        for name in names or BENCHMARKS:
            try:
                for figure in pkgutil.resolve_name(BENCHMARKS[name])():
                    yield name, figure
            except TaskError as error:  # Its simulator is not installed.
                yield name, Figure("not run", None, str(error))
