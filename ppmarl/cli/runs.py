"""`ppmarl train`, `evaluate` and `export`."""

import json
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
    Resume,
    Settings,
    StartFrom,
    parse_pairs,
    with_settings,
)
from ppmarl.cli.output import (
    JsonFlag,
    announce,
    describe_teams,
    only_results_on_stdout,
    print_json,
    print_table,
    progress_display,
)

Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Best = Annotated[bool, Option("--best", help="The best policy under eval_every, not the latest.")]
OwnAlgo = Annotated[str | None, Option(metavar="MODULE:CLASS", help="If it has its own actor.")]
INTERRUPTED = 130


@with_settings
def train(
    env: Env,
    settings: Settings,
    out: NewFolder = None,
    workers: Annotated[
        int | None, Option(help="Processes that step the simulator; 1, this one, by default.")
    ] = None,
    resume: Resume = False,
    start_from: StartFrom = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only show each setting, and its source.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Train agents, and write a run folder."""
    settings |= {} if workers is None else {"workers": workers}
    if dry_run:
        _show_settings(env, settings, out if resume else None, start_from, as_json)
        return
    place: Settings = {"out": out, "resume": resume, "start_from": start_from}
    try:
        with only_results_on_stdout(), progress_display() as show:
            run = ppmarl.train(env, progress=show, planned=announce, **place, **settings)
    except KeyboardInterrupt as interrupt:
        saved = f"{interrupt}; continue with --resume and --out" if interrupt.args else "not saved"
        typer.echo(f"interrupted: {saved}", err=True)
        raise typer.Exit(INTERRUPTED) from None
    from ppmarl.runs.folder import RunFolder
    from ppmarl.runs.pictures import draw_pictures
    from ppmarl.runs.status import log_gains, standings

    pictures = draw_pictures(run)
    if as_json:
        typer.echo(run.statement.text(), err=True)
        print_json(run.summary)
    else:
        typer.echo(run.statement.text())
        rows = [*_training_rows(run.summary), *gain_rows(log_gains(folder := RunFolder(run.path)))]
        rows += standing_rows(standings(folder))
        print_table(None, [*rows, *(("Picture", x) for x in pictures)])


def _show_settings(
    env: str, given: Settings, resumed: Path | None, start_from: Path | None, as_json: bool
) -> None:
    from ppmarl.runs.folder import RunFolder
    from ppmarl.runs.planning import refuse_ignored
    from ppmarl.runs.training import plan_run

    with only_results_on_stdout():
        plan = plan_run(RunFolder(resumed) if resumed else None, env, given, start_from)
    refuse_ignored(plan.ignored(given))
    values, sources = plan.session.config.flat(), plan.sources(given)
    unused = plan.algorithm.ignored(plan.session.config, plan.task.spec)
    keys = sorted(values.keys() - {*unused, *plan.algorithm.unused})
    if as_json:
        print_json({key: {"value": values[key], "source": sources[key]} for key in keys})
    else:
        rows = [(key, json.dumps(values[key]), sources[key]) for key in keys]
        print_table(("Setting", "Value", "From"), rows)


def gain_rows(gains: dict[str, dict[str, float]]) -> list[tuple[str, str]]:
    from ppmarl.runs.quality import Gain

    return [(f"Gain over {name}'s log", f"{Gain(**x)} a step") for name, x in gains.items()]


def standing_rows(standings: dict[str, dict[str, Any]]) -> list[tuple[str, str]]:
    rows = []
    for name, own in standings.items():
        text = f"{own['gain']:+.3g} an episode, on a floor of {own['floor']:.3g}"
        if (due := own["settlement"]) is not None:
            text += f"; it {'receives' if due >= 0 else 'pays'} {abs(due):.3g}"
        rows.append((f"Gain of {name}", text))
    return rows


def _score_rows(result: dict[str, Any]) -> list[tuple[str, str]]:
    if result["score"] is None:
        return [("Score", "none, as there is no simulator; use ppmarl evaluate --env")]
    from ppmarl.runs.tasks import task_kind

    rows = task_kind(result["task"]).describe(result)
    if result.get("random_agents"):
        rows.append(("Played at random", ", ".join(result["random_agents"])))
    if "random_score" in result:
        rows.append(("Score if all play at random", f"{result['random_score']:.4g}"))
    if result["actions"] == "sampled":
        rows.append(("Actions", "sampled from the policy"))
    if best := result.get("best"):
        rows.append(("Best policy", f"{best['score']:.4g}, at update {best['update']}"))
    return rows


def _training_rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        *_score_rows(summary),
        *([("Teams", describe_teams(summary["teams"]))] * (len(summary["teams"]) > 1)),
        ("Algorithm", summary["algo"]),
        *(("Quarantined", f"{x}, from update {at}") for x, at in summary["quarantined"].items()),
        *([("Exchanges discarded", lost)] if (lost := summary["discarded_exchanges"]) else []),
        ("Updates", f"{summary['updates']}, of {summary['rows_per_update']} rows each"),
        *([("Simulator steps", f"{summary['steps']:,}")] * bool(summary["steps"])),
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
    algo: OwnAlgo = None,
    best: Best = False,
    video: Annotated[Path | None, Option(metavar="FILE.gif", help="Draw one episode.")] = None,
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
            algo=algo,
            best=best,
            video=video,
        )
    if as_json:
        print_json(result)
    else:
        print_table(None, _score_rows(result))


def export(
    folder: Folder,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default, DIR/onnx.")] = None,
    actor_module: ActorModule = None,
    algo: OwnAlgo = None,
    best: Best = False,
    as_json: JsonFlag = False,
) -> None:
    """Write each agent's actor as an ONNX file."""
    with only_results_on_stdout():
        files = ppmarl.export(folder, out=out, actor_module=actor_module, algo=algo, best=best)
    if as_json:
        print_json({name: str(path) for name, path in files.items()})
    else:
        print_table(("Agent", "File"), files.items())
