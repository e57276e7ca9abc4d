"""`ppmarl bench`."""

from typing import Annotated

from typer import Argument

from ppmarl.cli.output import JsonFlag, only_results_on_stdout, print_json, print_table

_NAMES = (
    "exchange, masks, critics, agents, members, paillier, drone, collection, workers, vmas, "
    "dp-sgd, overhead, start-up, features or audit; by default, all."
)


def bench(
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help=_NAMES)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Time ppmarl's parts against their yardsticks, on this machine."""
    from ppmarl.bench import run_benchmarks

    with only_results_on_stdout():
        figures = list(run_benchmarks(names or ()))
    if as_json:
        print_json({"figures": [{"benchmark": name, **x._asdict()} for name, x in figures]})
    else:
        rows = [(name, x.what, _number(x.value), x.unit) for name, x in figures]
        print_table(("Benchmark", "What", "Measured", ""), rows)


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
