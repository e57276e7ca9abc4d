"""What the rest of training costs: simulating, collecting and DP-SGD."""

import functools
import pkgutil
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ppmarl.bench.timing import Figure, median_ms
from ppmarl.envs.drone import DroneRules, DroneSimulator
from ppmarl.errors import TaskError
from ppmarl.nn.networks import mlp
from ppmarl.nn.trainable import Trainable
from ppmarl.runs.parties import Parties
from ppmarl.runs.planning import make_plan
from ppmarl.runs.training import train

_VMAS = "vmas:make_env"
_SPREAD = "mpe2.simple_spread_v4:parallel_env"


def warm_driver(env: str, **settings: Any) -> Parties:
    plan = make_plan(env, settings)
    driver = Parties.on_trial(plan)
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
    try:
        driver = warm_driver(_SPREAD)
    except TaskError as error:
        yield Figure("not run", None, str(error))
        return
    env = pkgutil.resolve_name(_SPREAD)()
    episodes, steps = driver.agents[0].session.config.run.copies, 25

    def bare() -> None:
        for episode in range(episodes):
            env.reset(seed=episode)
            while env.agents:
                env.step(dict.fromkeys(env.agents, episode % 5))

    yield from _against_bare("simple_spread", driver, bare, steps)


def vmas_collection() -> Iterator[Figure]:
    """The bare loop resets its whole batch at the time limit, and never restarts a single copy."""
    for scenario in ("navigation", "balance"):
        try:
            driver = warm_driver(_VMAS, env_args={"scenario": scenario})
        except TaskError as error:
            yield Figure("not run", None, str(error))
            return
        copies, steps = driver.agents[0].session.config.run.copies, 100
        env = pkgutil.resolve_name(_VMAS)(scenario, num_envs=copies)
        actions = [env.get_random_actions() for _ in range(steps)]

        def bare(env: Any = env, actions: list[Any] = actions) -> None:
            env.reset()
            for joint in actions:
                env.step(joint)

        yield from _against_bare(scenario, driver, bare, steps)


def _against_bare(
    task: str, driver: Parties, bare: Callable[[], None], steps: int
) -> Iterator[Figure]:
    """`bare` takes this many steps in as many copies as the driver has."""
    copies = driver.agents[0].session.config.run.copies
    driver.exchange(1)
    times = median_ms({"bare": bare, "collecting": functools.partial(driver.collect, steps)}, 5)
    for name, ms in times.items():
        yield Figure(f"{task}, {name}", copies * steps / ms * 1e3, "steps a second")
    yield Figure(f"{task}, collecting", 100 * times["bare"] / times["collecting"], "% of bare")


def privacy_overhead() -> Iterator[Figure]:
    """Whole default runs, with and without encryption and noise."""

    def run(**settings: Any) -> None:
        with tempfile.TemporaryDirectory() as folder:
            train("drone", out=folder, **settings)

    for critic in ("sum", "quadratic"):
        run(critic=critic, updates=10)  # Loads the libraries.
        private = functools.partial(run, critic=critic)
        plain = functools.partial(private, scheme="none", dp="none")
        times = median_ms({"private": private, "plain": plain}, 3)
        for name, ms in times.items():
            yield Figure(f"{critic}, {name}", ms / 1e3, "s")
        yield Figure(f"{critic}, private", times["private"] / times["plain"], "times plain")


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
