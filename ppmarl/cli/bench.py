"""`ppmarl bench`."""

from typing import Annotated

from typer import Argument

from ppmarl.bench import BENCHMARKS, run_benchmarks
from ppmarl.cli.output import JsonFlag, only_results_on_stdout, print_result

_NAMES = f"Any of {', '.join(BENCHMARKS)}; by default, all."


def bench(
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help=_NAMES)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Time ppmarl's parts against their yardsticks, on this machine."""
    with only_results_on_stdout():
        figures = list(run_benchmarks(names or ()))
    document = {"figures": [{"benchmark": name, **x._asdict()} for name, x in figures]}
    rows = [(name, x.what, _number(x.value), x.unit) for name, x in figures]
    print_result(as_json, document, ("Benchmark", "What", "Measured", ""), rows)


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
