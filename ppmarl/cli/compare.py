"""`ppmarl compare`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import ppmarl
from ppmarl.cli.options import Env, ResumableFolder, Scheduler, Settings, Workers, with_settings
from ppmarl.cli.output import JsonFlag, print_json, print_table
from ppmarl.cli.sweep import many_runs
from ppmarl.errors import ConfigError


@with_settings
def compare(
    env: Env,
    settings: Settings,
    seeds: Annotated[int, Option(help="For each arm, counting up from --seed.")] = 3,
    workers: Workers = None,
    scheduler: Scheduler = None,
    out: ResumableFolder = None,
    as_json: JsonFlag = False,
) -> None:
    """Show whether training together pays: random, alone, private and pooled. Repeat to resume."""
    from ppmarl.comparison.report import tables, verdicts

    if clash := sorted(settings.keys() & {"seeds", "workers"}):
        raise ConfigError(f"compare takes {clash[0]} only as --{clash[0]}")
    with many_runs() as show:
        comparison = ppmarl.compare(
            env, seeds=seeds, out=out, workers=scheduler or workers, progress=show, **settings
        )
    if as_json:
        print_json(comparison)
    else:
        for table in tables(comparison):
            print_table(table.header, table.rows)
            typer.echo()
        typer.echo("\n".join(verdicts(comparison)))
    typer.echo(f"The page is {Path(comparison['out'], 'comparison.html')}", err=True)
