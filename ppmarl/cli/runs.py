"""`ppmarl train`, `evaluate` and `export`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import ppmarl
from ppmarl.cli.options import (
    ActorModule,
    Env,
    EnvArgs,
    NewFolder,
    Settings,
    parse_pairs,
    with_settings,
)
from ppmarl.cli.output import (
    JsonFlag,
    only_results_on_stdout,
    print_json,
    print_table,
    progress_display,
)

Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
INTERRUPTED = 130


@with_settings
def train(
    env: Env,
    settings: Settings,
    out: NewFolder = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Train agents, and write a run folder."""
    try:
        with only_results_on_stdout(), progress_display() as show:
            run = ppmarl.train(env, out=out, resume=resume, progress=show, **settings)
    except KeyboardInterrupt as interrupt:
        saved = f"{interrupt}; continue with --resume and --out" if interrupt.args else "not saved"
        typer.echo(f"interrupted: {saved}", err=True)
        raise typer.Exit(INTERRUPTED) from None
    from ppmarl.runs.pictures import draw_pictures

    pictures = draw_pictures(run)
    if as_json:
        typer.echo(run.statement.text(), err=True)
        print_json(run.summary)
    else:
        typer.echo(run.statement.text())
        print_table(None, [*_training_rows(run.summary), *(("Picture", x) for x in pictures)])


def _score_rows(result: dict[str, Any]) -> list[tuple[str, str]]:
    if result["score"] is None:
        return [("Score", "none, as there is no simulator; use ppmarl evaluate --env")]
    spread = f" ± {error:.2g}" if (error := result["standard_error"]) else ""
    if "baselines" in result:
        score, best, count = result["score"], result["oracle"], result["episodes"]
        days = f"{count} {result['demand']} day{'s' * (count > 1)}"
        return [
            ("Mean delay", f"{score:.2f}{spread} ms over {days}"),
            ("Optimum", f"{best:.2f} ms; the policy is {score / best - 1:.1%} above it"),
            ("Nearest station (DB)", f"{result['baselines']['DB']:.2f} ms"),
            ("Cloud only (RC)", f"{result['baselines']['RC']:.2f} ms"),
        ]
    rows = [("Score", f"{result['score']:.4g}{spread} over {result['episodes']} episodes")]
    if oracle := result.get("oracle"):
        rows.append(("Share of the oracle", f"{result['score'] / oracle:.1%} of {oracle:.4g}"))
    if len(set(result["agent_scores"].values())) > 1:
        rows += [(f"  {name}", f"{score:.4g}") for name, score in result["agent_scores"].items()]
    return rows


def _training_rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    teams = summary["teams"]
    return [
        *_score_rows(summary),
        *([("Teams", " against ".join(map(", ".join, teams)))] if len(teams) > 1 else []),
        *(("Quarantined", f"{x}, from update {at}") for x, at in summary["quarantined"].items()),
        *([("Exchanges discarded", lost)] if (lost := summary["discarded_exchanges"]) else []),
        ("Updates", f"{summary['updates']}, of {summary['rows_per_update']} rows each"),
        ("Bytes per update", f"{summary['bytes_per_update'] / 1000:,.1f} KB"),
        ("Exchange per update", f"{summary['exchange_ms']:.1f} ms of CPU, all parties"),
        ("CPU in all", f"{summary['cpu_seconds']:.1f} s"),
        ("Run folder", summary["out"]),
    ]


def evaluate(
    folder: Folder,
    env: Annotated[str | None, Option(help="The task, if it is not a built-in one.")] = None,
    env_args: EnvArgs = None,
    episodes: Annotated[int | None, Option(help="By default, the run's eval_episodes.")] = None,
    seed: Annotated[int, Option(help="Chooses the episodes.")] = 0,
    actor_module: ActorModule = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a run's policy on fresh episodes."""
    arguments = parse_pairs("--env-arg", env_args)
    with only_results_on_stdout():
        result = ppmarl.evaluate(
            folder,
            env=env,
            env_args=arguments,
            episodes=episodes,
            seed=seed,
            actor_module=actor_module,
        )
    if as_json:
        print_json(result)
    else:
        print_table(None, _score_rows(result))


def export(
    folder: Folder,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default, DIR/onnx.")] = None,
    actor_module: ActorModule = None,
    as_json: JsonFlag = False,
) -> None:
    """Write each agent's actor as an ONNX file."""
    with only_results_on_stdout():
        files = ppmarl.export(folder, out=out, actor_module=actor_module)
    if as_json:
        print_json({name: str(path) for name, path in files.items()})
    else:
        print_table(("Agent", "File"), files.items())
