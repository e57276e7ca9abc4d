"""Time and peak memory of `ppmarl traces`, on invented fixes whose times are all different."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from cities import print_table

WRITERS = {"csv": "write_csv", "parquet": "write_parquet", "json": "write_json"}


def write_fixes(path, count):
    """With the columns of the Austin export."""
    rng = np.random.default_rng(0)
    milliseconds = pl.Series(1_426_654_800_000 + 100 * rng.permutation(count))
    times = milliseconds.cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone("America/Chicago")
    fixes = pl.DataFrame(
        {
            "vehicle_id": rng.integers(1000, 3000, count),
            "timestamp": times if path.suffix == ".parquet" else times.dt.to_string("iso:strict"),
            "speed": rng.uniform(0, 40, count).round(2),
            "route_id": rng.integers(1, 999, count),
            "trip_id": rng.integers(10**6, 2 * 10**6, count),
            "latitude": rng.normal(30.27, 0.08, count).round(6),
            "longitude": rng.normal(-97.74, 0.08, count).round(6),
            "trip_headsign": "NORTHBOUND",
        }
    )
    getattr(fixes, WRITERS[path.suffix[1:]])(path)


def measure(path, count):
    # In a process of its own, as a child's peak memory starts from its parent's.
    writer = multiprocessing.get_context("spawn").Process(target=write_fixes, args=(path, count))
    writer.start()
    writer.join()
    start = time.perf_counter()
    command = [sys.executable, "-m", "ppmarl", "traces", path]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"ppmarl could not read {path}")
    seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    megabytes = path.stat().st_size / 1e6, usage.ru_maxrss * 1024 / 1e6
    return [*(f"{x:,.0f}" for x in megabytes), *(f"{x:.1f}" for x in seconds)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fixes", type=int, nargs="+", default=[500_000, 5_000_000])
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    asked, rows = parser.parse_args(), []
    for kind in asked.formats:
        for count in asked.fixes:
            with tempfile.TemporaryDirectory() as folder:
                rows.append([kind, f"{count:,}", *measure(Path(folder, f"fixes.{kind}"), count)])
    print_table(["Format", "Fixes", "File, MB", "Peak memory, MB", "Seconds", "CPU seconds"], rows)
