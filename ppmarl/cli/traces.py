"""`ppmarl traces`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ppmarl.cli.output import JsonFlag, print_result

app = typer.Typer()


@app.command()
def traces(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            help="CSV, Parquet, JSON or GTFS-realtime JSON, compressed or not; or .npz counts.",
        ),
    ],
    columns: Annotated[
        str | None,
        Option(
            metavar="ROLE=COLUMN,...",
            help="The name or number of the vehicle, time, latitude, longitude or date column.",
        ),
    ] = None,
    date_order: Annotated[
        str | None, Option(metavar="dmy|mdy|ymd|unix", help="For 01/05/2015, or 1503180830.")
    ] = None,
    time_zone: Annotated[
        str | None, Option(metavar="ZONE", help="The fleet's, such as America/Chicago.")
    ] = None,
    stale_days: Annotated[
        int | None, Option(help="A few fixes this far from the rest are dropped; 30 by default.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Read a fleet's GPS fixes, and report what was read and what was dropped."""
    from ppmarl.envs.iov.rules import SIDE_KM
    from ppmarl.envs.traces.fixes import read_trace
    from ppmarl.envs.traces.grids import is_grid
    from ppmarl.envs.traces.report import describe_grids, describe_trace

    if all(map(is_grid, files)):
        report, rows = describe_grids(files), _grid_rows
    else:
        trace = read_trace(
            files,
            columns=columns,
            date_order=date_order,
            time_zone=time_zone,
            stale_days=stale_days,
        )
        report, rows = describe_trace(trace, SIDE_KM), _trace_rows
    print_result(as_json, report, None, rows(report))


def _trace_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    square = report["densest_square"]
    layouts = {
        ", ".join(f"{role}: {name!r}" for role, name in names.items()): None
        for names in report["columns"].values()
    }
    latitude, longitude = square["centre"]
    return [
        *(("Columns", layout) for layout in layouts),
        ("Fixes", f"{report['fixes']:,}"),
        ("Vehicles", f"{report['vehicles']:,}"),
        ("Start", report["start"]),
        ("End", report["end"]),
        ("Days", f"{report['days']:,}"),
        ("Hours with no fix", f"{report['empty_hours']:,}"),
        (
            f"Densest {square['side_km']:g} km square",
            f"{square['fixes']:,} fixes around latitude {latitude}, longitude {longitude}",
        ),
        ("Dropped", f"{sum(report['dropped'].values()):,}"),
        *((f"  {reason}", f"{count:,}") for reason, count in report["dropped"].items()),
    ]


def _grid_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        ("Days", f"{report['days']:,}, of {report['slots']:,} slots"),
        ("Grid", f"{report['grid_rows']} rows by {report['grid_columns']} columns"),
        ("Vehicles in a slot", "{:,g} to {:,g}".format(*report["vehicles_in_a_slot"])),
    ]
