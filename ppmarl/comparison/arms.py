"""`ppmarl.compare`: random play, and one learner trained alone, privately and on pooled data."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ppmarl.algorithms import IN_THE_CLEAR
from ppmarl.comparison.report import render_page
from ppmarl.comparison.statistics import ARMS, NO_LOSS, Comparison, losers, summarise
from ppmarl.config import given_settings
from ppmarl.errors import ConfigError, PpmarlError, RunFolderError
from ppmarl.runs.algorithms import PRIVATE, allow, controls_of, keys_used, load_algorithm
from ppmarl.runs.fingerprint import random_play
from ppmarl.runs.folder import exclusively
from ppmarl.runs.planning import Plan, make_plan, refuse_ignored
from ppmarl.runs.pools import Workers
from ppmarl.runs.private import PrivateFolder
from ppmarl.runs.results import FINGERPRINTS, Summary
from ppmarl.runs.sweep import RunKey, repeatable_folder, sweep
from ppmarl.runs.tasks import EnvSource
from ppmarl.simulation.scoring import Score
from ppmarl.simulation.task import Settings
from ppmarl.storage import fresh_folder, write_atomically
from ppmarl.team.floor import GainSettings

_MOST_SEEDS = 1000


def compare(
    env: EnvSource,
    *,
    seeds: int = 3,
    out: str | Path | None = None,
    config: str | Path | None = None,
    workers: Workers = 1,
    progress: Callable[[int, int], None] | None = None,
    **settings: Any,
) -> Comparison:
    """Train each arm over `seeds`, and give what `comparison.json` in `out` then holds.

    `env` and `settings` are as for `train`, and describe the private arm. `workers` counts local
    processes, or is a Dask scheduler's address. Calling again with the same `out` resumes.
    """
    if not isinstance(seeds, int) or not 1 <= seeds <= _MOST_SEEDS:
        raise ConfigError(f"seeds must be from 1 to {_MOST_SEEDS:,}, and it is {seeds!r}")
    given = given_settings(settings, config)
    plan = make_plan(env, given)
    if not plan.task.simulated:
        raise ConfigError("compare needs a simulator to score on, and logs have none")
    algo = given.get("algo", plan.session.config.run.algo)
    if not (controls := controls_of(algo)):
        raise ConfigError(
            f"algo {algo} has no controls to compare it with; use {' or '.join(PRIVATE)}"
        )
    # Two functions can share a name, so only a named task may find an earlier folder by itself.
    if out is None:
        named = isinstance(env, str)
        out = repeatable_folder("compare", str(env), given) if named else fresh_folder("compare")
    if not Path(out).exists():  # What was accepted once stays open.
        refuse_ignored(plan.ignored(given))
    arms = _settings_by_arm(plan, given | {"algo": algo}, controls)
    first, failures = plan.session.config.run.seed, dict[RunKey, PpmarlError]()

    def train(chosen: dict[str, Settings]) -> dict[str, list[Summary]]:
        runs: dict[RunKey, tuple[EnvSource, Settings]] = {
            (arm, f"seed={seed}"): (env, own | {"seed": seed})
            for seed in range(first, first + seeds)
            for arm, own in chosen.items()
        }
        derived = [key for key in runs if key[0] != "private"]
        done = sweep(
            runs, Path(out), workers, progress, failures=failures, curves=True, derived=derived
        )
        return {arm: [x for key, x in done.items() if key[0] == arm] for arm in chosen}

    results = {arm: list[Summary]() for arm in ARMS} | train(arms)
    if not any(results.values()):
        raise next(iter(failures.values()))
    random: Summary = _random_arm(plan, Path(out)) | {"actions": "random"}
    gains, higher = plan.session.config[GainSettings], random["higher_is_better"]
    whole = len(results["alone"]) == len(results["private"]) == seeds
    # A folder of 0.3.0 has no fingerprints, and takes no new runs.
    possible = gains.objective == "total" and PrivateFolder(Path(out)).holds(FINGERPRINTS)
    if possible and whole and losers(results["private"], results["alone"], higher):
        no_loss = arms["private"] | {"objective": NO_LOSS}
        if _keeps_floors(env, no_loss):
            results |= train({NO_LOSS: no_loss})
    errors = {key[0]: str(error) for key, error in failures.items()}
    comparison = {
        "task": plan.task.spec.name,
        "algo": plan.session.config.run.algo,
        "seeds": seeds,
        "score_label": plan.task.score_label,
        "first_seed": first,
        **summarise(results | {"random": [random] * seeds}, errors),
        "out": str(out),
    }
    texts = {"json": json.dumps(comparison, indent=2), "html": render_page(comparison)}
    with exclusively(Path(out)):
        for kind, text in texts.items():  # Curves and members' scores come from the raw data.
            write_atomically(Path(out, f"comparison.{kind}"), text.encode(), private=True)
    return comparison


def _settings_by_arm(plan: Plan, given: Settings, controls: Settings) -> dict[str, Settings]:
    """The controls get what the private arm's defaults came to, since those depend on privacy."""
    config = plan.session.config
    resolved = {key: x for key, x in config.flat().items() if key != "env_args"} | given
    arms = {"private": given}
    for arm, name in controls.items():
        control = load_algorithm(allow(name))
        # A key that it fixes at another value stays, so that it is refused and not run unlike.
        used = keys_used(control) | (control.fixed.keys() - IN_THE_CLEAR.keys())
        arms[arm] = {key: x for key, x in resolved.items() if key in used} | {"algo": name}
    return arms


def _keeps_floors(env: EnvSource, settings: Settings) -> bool:
    try:
        return make_plan(env, settings).session.config[GainSettings].own_values
    except ConfigError:  # Such as with shared rewards.
        return False


def _random_arm(plan: Plan, out: Path) -> Score:
    """On the episodes that score the trained arms."""
    score = plan.task.score(random_play(plan.task), plan.session.config.run.eval_episodes, seed=0)
    path = out / "comparison.json"
    # The runs of 0.3.0 have no fingerprints, so only this arm can show a change.
    if path.exists() and not PrivateFolder(out).holds(FINGERPRINTS):
        earlier = json.loads(path.read_bytes())["arms"]["random"]["score"]
        if not math.isclose(earlier, score["score"], rel_tol=1e-4):
            raise RunFolderError(
                f"the task has changed since {path} was made, as random play scores otherwise; "
                "choose another --out"
            )
    return score
