"""`ppmarl schemes` and `ppmarl schemes check`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from ppmarl.cli.output import (
    JsonFlag,
    only_results_on_stdout,
    print_json,
    print_result,
    print_table,
)
from ppmarl.errors import SchemeError

app = typer.Typer(rich_markup_mode=None)


def _describe(name: str) -> dict[str, Any]:
    from ppmarl.schemes import load_scheme
    from ppmarl.team.critics import supported_critics

    try:
        with only_results_on_stdout():
            scheme = load_scheme(name)
    except SchemeError as error:
        return {"name": name, "available": False, "critics": [], "error": str(error)}
    return {
        "name": name,
        "available": True,
        "critics": supported_critics(scheme),
        "security_bits": scheme.security_bits,
        "precision": scheme.precision,
    }


def _row(x: dict[str, Any]) -> tuple[str, ...]:
    if not x["available"]:
        return x["name"], "", "", x["error"]
    return x["name"], f"{x['security_bits']} bits", f"{x['precision']:g}", ", ".join(x["critics"])


@app.callback(invoke_without_command=True)
def schemes(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the installed encryption schemes, or check one."""
    if context.invoked_subcommand:
        return
    from ppmarl.schemes import scheme_names

    found = [_describe(name) for name in scheme_names()]
    header = ("Scheme", "Security", "Precision", "Critics")
    print_result(as_json, {"schemes": found}, header, map(_row, found))


@app.command()
def check(name: Annotated[str, typer.Argument(metavar="NAME")], as_json: JsonFlag = False) -> None:
    """Run the conformance kit on a scheme, and time its operations."""
    from ppmarl.schemes import check_scheme
    from ppmarl.schemes.conformance.costs import COST_ROWS

    with only_results_on_stdout():
        report = check_scheme(name)
    if as_json:
        print_json(asdict(report))
        return
    results = dict.fromkeys(report.passed, "passed") | dict.fromkeys(report.skipped, "skipped")
    for x, note in report.notes.items():
        results[x] += f": {note}"
    print_table(("Check", "Result"), results.items())
    typer.echo(f"\nOn {COST_ROWS:,} rows:")
    print_table(
        ("Key made for", "Operation", "CPU ms", "KB"),
        (
            (x.workload, x.operation, f"{x.ms:.3f}", f"{x.size / 1000:.1f}" if x.size else "")
            for x in report.costs
        ),
    )
