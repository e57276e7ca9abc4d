"""What the rest of training costs: simulating, collecting and DP-SGD."""

import functools
import pkgutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, cast

import numpy as np
import torch

from ppmarl.bench.timing import Figure, median_ms, times_ms
from ppmarl.envs.drone import DroneRules, DroneSimulator
from ppmarl.nn.networks import mlp
from ppmarl.nn.trainable import Trainable
from ppmarl.protocol.world import World
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import make_plan
from ppmarl.runs.training import train

_VMAS = "vmas:make_env"
_SPREAD = "mpe2.simple_spread_v4:parallel_env"


def warm_driver(env: str, **settings: Any) -> Parties:
    plan = make_plan(env, settings)
    driver = Parties.on_trial(plan, plan.session.config.run.seed)
    driver.set_up()
    driver.collect(plan.warm_up_steps)
    return driver


def drone_steps() -> Iterator[Figure]:
    for copies in (1024, 10_240):
        batch = DroneSimulator(DroneRules(), copies, seed=0)
        actions = list(np.random.default_rng(0).uniform(-1, 1, (3, copies, 2)).astype(np.float32))

        def episode(batch: DroneSimulator = batch, actions: Any = actions) -> None:
            for _ in range(10):
                batch.step(actions)

        [ms] = median_ms({"": episode}, 15).values()
        yield Figure(f"3 drones, {copies:,} copies", copies * 10 / ms * 1e3, "steps a second")


def mpe_collection() -> Iterator[Figure]:
    """Collecting includes the actors, the messages and the memories; the bare loop has none."""
    driver = warm_driver(_SPREAD)
    env, run = pkgutil.resolve_name(_SPREAD)(), driver.plan.session.config.run

    def bare() -> None:
        for step in range(run.copies * run.steps_per_update):
            if not step or not env.agents:
                env.reset(seed=step)
            env.step(dict.fromkeys(env.agents, step % 5))

    yield from _against_bare("simple_spread", driver, bare, run.steps_per_update, trains=True)


def two_workers() -> Iterator[Figure]:
    """Whole updates, on the wall clock."""
    with ExitStack() as stack:
        rivals = {}
        for workers in (1, 2):
            driver = warm_driver(_SPREAD, workers=workers)
            stack.callback(cast(World, driver.world).simulator.close)
            rivals[workers] = driver.advance
        times = median_ms(rivals, 9, time.perf_counter)
    yield Figure("simple_spread, two workers", times[1] / times[2], "times as fast as one")


def vmas_collection() -> Iterator[Figure]:
    """The bare loop resets its whole batch at the time limit, and never restarts a single copy."""
    for scenario in ("navigation", "balance"):
        driver = warm_driver(_VMAS, env_args={"scenario": scenario})
        copies, steps = driver.agents[0].session.config.run.copies, 100
        env = pkgutil.resolve_name(_VMAS)(scenario, num_envs=copies)
        actions = [env.get_random_actions() for _ in range(steps)]

        def bare(env: Any = env, actions: list[Any] = actions) -> None:
            env.reset()
            for joint in actions:
                env.step(joint)

        yield from _against_bare(scenario, driver, bare, steps)


def _against_bare(
    task: str, driver: Parties, bare: Callable[[], None], steps: int, *, trains: bool = False
) -> Iterator[Figure]:
    """`bare` takes this many steps in as many copies as the driver has."""
    copies = driver.agents[0].session.config.run.copies
    driver.exchange(1)
    rivals = {"bare": bare, "collecting": lambda: driver.collect(steps)}
    times = median_ms(rivals | {"training": driver.advance} if trains else rivals, 5)
    yield Figure(f"{task}, bare", copies * steps / times["bare"] * 1e3, "steps a second")
    for name in list(times)[1:]:
        yield Figure(f"{task}, {name}", 100 * times["bare"] / times[name], "% of bare")


def privacy_overhead() -> Iterator[Figure]:
    """Whole default runs, with and without encryption, five times over."""

    def run(**settings: Any) -> None:
        with tempfile.TemporaryDirectory() as folder:
            train("drone", out=folder, **settings)

    run(updates=10)  # Loads the libraries.
    rivals = {x: functools.partial(run, scheme=x) for x in ("ckks", "secagg")}
    turns = times_ms(rivals | {"plain": functools.partial(run, scheme="none", dp="none")}, 5)
    plain = np.array(turns.pop("plain"))
    yield Figure("plain", float(np.median(plain)) / 1e3, "s")
    for scheme, times in turns.items():
        ratios = np.quantile(times / plain, [0, 0.5, 1]).tolist()
        for name, ratio in zip(("least", "median", "most"), ratios, strict=True):
            yield Figure(f"{scheme}, {name}", ratio, "times plain")


def dp_sgd_step() -> Iterator[Figure]:
    from ppmarl.nn.dp_sgd import Clipping, PrivateTrainable

    def step(network: Trainable, rows: torch.Tensor) -> None:
        network.step(network.forward(rows).square(), 1e-4)

    for episodes in (205, 2050):
        rows = torch.randn(10 * episodes, 14)
        networks = {
            "plain": Trainable(mlp(14, (64, 64), 1), "cpu"),
            "DP-SGD": PrivateTrainable(
                mlp(14, (64, 64), 1), "cpu", Clipping(10, 0.1, 2, episodes), [14]
            ),
        }
        times = median_ms(
            {name: functools.partial(step, x, rows) for name, x in networks.items()}, 31
        )
        for name, ms in times.items():
            yield Figure(f"{name} step, {len(rows):,} rows", ms, "ms")
        yield Figure(
            f"DP-SGD step, {len(rows):,} rows", times["DP-SGD"] / times["plain"], "times plain"
        )
