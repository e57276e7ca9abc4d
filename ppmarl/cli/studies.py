"""`ppmarl gossip` and `committee`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ppmarl.cli.options import NewFolder, parse_pairs
from ppmarl.cli.output import JsonFlag, only_results_on_stdout, print_json, print_table
from ppmarl.tables import Table

app = typer.Typer()
Seed = Annotated[int | None, Option(help="The first seed; 0 by default.")]
Others = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any other setting.")
]


@app.command()
def gossip(
    graph: Annotated[
        str | None, Option(metavar="complete|ring|0-1,1-2,...", help="Who talks to whom.")
    ] = None,
    attack: Annotated[str | None, Option(metavar="greedy|NAME", help="What the liar does.")] = None,
    defence: Annotated[
        str | None, Option(metavar="clipped_gossip|NAME", help="Or any aggregator.")
    ] = None,
    radius: Annotated[str | None, Option(metavar="R|adaptive", help="Of ClippedGossip.")] = None,
    paper: Annotated[bool, Option("--paper", help="The paper's own setting.")] = False,
    episodes: Annotated[int | None, Option(help="Of training; 3200 by default.")] = None,
    seeds: Annotated[int | None, Option(help="5 by default.")] = None,
    seed: Seed = None,
    others: Others = None,
    out: NewFolder = None,
    as_json: JsonFlag = False,
) -> None:
    """Train gossiping agents on the gridworld: cooperative, attacked, defended and isolated."""
    from ppmarl.studies.gossip import GossipStudy, report
    from ppmarl.studies.reports import empty_folder

    settings = parse_pairs("--set", [*(others or ()), *([f"radius={radius}"] if radius else ())])
    settings |= _given(
        graph=graph, attack=attack, defence=defence, episodes=episodes, seeds=seeds, seed=seed
    )
    with only_results_on_stdout():
        study = GossipStudy(**({"paper": paper} | settings))
        folder = empty_folder("gossip", out)
        result = study.run(lambda condition: typer.echo(f"trained {condition}", err=True))
    report.write(result, folder)
    _show(result.summary, report.tables(result), folder, as_json)


@app.command()
def committee(
    rounds: Annotated[int | None, Option(help="For each configuration; 1000 by default.")] = None,
    rule: Annotated[str | None, Option(metavar="plurality|weighted|quorum")] = None,
    voters: Annotated[
        list[str] | None,
        Option(
            "--voter", metavar="NAME", help="Honest: majority, bayesian, cautious, or module:name."
        ),
    ] = None,
    strategies: Annotated[
        list[str] | None,
        Option(
            "--strategy",
            metavar="NAME",
            help="Byzantine: random, strategic, mimicking, or module:name.",
        ),
    ] = None,
    seeds: Annotated[int | None, Option(help="3 by default.")] = None,
    seed: Seed = None,
    others: Others = None,
    out: NewFolder = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure how many rogue voters a committee tolerates."""
    from ppmarl.studies.committee import CommitteeStudy, report
    from ppmarl.studies.reports import empty_folder

    settings = parse_pairs("--set", others)
    settings |= _given(
        rounds=rounds, rule=rule, voters=voters, strategies=strategies, seeds=seeds, seed=seed
    )
    with only_results_on_stdout():
        study = CommitteeStudy(**settings)
        folder = empty_folder("committee", out)
        result = study.run()
    report.write(result, folder)
    _show(result.summary, report.tables(result), folder, as_json)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _show(summary: dict[str, Any], tables: Iterable[Table], folder: Path, as_json: bool) -> None:
    from ppmarl.studies.reports import REPORT

    if as_json:
        print_json(summary)
    else:
        for table in tables:
            typer.echo(table.title)
            print_table(table.header, table.rows)
            typer.echo()
    typer.echo(f"The full report is {folder / REPORT}", err=True)
