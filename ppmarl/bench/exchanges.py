"""What encryption costs: by library, by critic, by masks and by packing."""

import functools
from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from ppmarl.arrays import Array
from ppmarl.bench.high_level import QUADRATIC_TUNINGS, SUM_TUNINGS, HighLevel
from ppmarl.bench.timing import Figure, median_ms
from ppmarl.bench.training import warm_driver
from ppmarl.errors import SchemeError
from ppmarl.schemes import Exchange, Scheme, load_scheme
from ppmarl.schemes.conformance.rig import agree_locally
from ppmarl.schemes.guarded import GuardedEvaluator, GuardedKey, Hidden
from ppmarl.team.bounds import q_bound
from ppmarl.team.critics import CRITICS, Shape, make_critic

_ROWS, _PER, _DISCOUNT = 2048, 1024, 0.9
_TOLERANCE = 5e-3


class TimedExchange:
    """Every party's encryption, evaluation, serialisation and decryption, on made-up values."""

    def __init__(self, scheme: Scheme, critic: str, agents: int = 3, rows: int = _ROWS) -> None:
        self.critic = make_critic(critic, Shape(agents, 1, q_bound(agents), 8, _DISCOUNT))
        self.rows, self.bytes, rng = rows, 0, np.random.default_rng(0)
        self.weights = self.critic.initial_weights(rng)
        if "form" in self.weights:
            self.weights["form"] += 1 / 32
        self.values = rng.uniform(-1, 1, (3, agents, rows))
        workload = self.critic.workload(rows)
        members = tuple(range(agents))
        keys = agree_locally(scheme, workload, members)
        self._keys = [GuardedKey(scheme, workload, *keys[member]) for member in members]
        self._evaluator = GuardedEvaluator(scheme, workload, keys[0].public)
        self._exchange = Exchange(0, "0", members)

    def _upload(self, agent: int, position: int, values: Array, bound: float) -> Hidden:
        exchange = replace(self._exchange, label=str(position), sender=agent)
        data = self._keys[agent].encrypt(values, exchange)
        self.bytes += len(data)
        return self._evaluator.load(data, self.rows, bound, exchange)

    def __call__(self) -> Array:
        critic, bounds, uploads = self.critic, self.critic.upload_bounds(), []
        exchange = self._exchange = replace(self._exchange, round=self._exchange.round + 1)
        for agent, (q, ahead, paid) in enumerate(zip(*self.values, strict=True)):
            vectors = critic.uploads(q[:, None], ahead[:, None], paid)
            uploads.append([self._upload(agent, n, x, bounds[n]) for n, x in enumerate(vectors)])
        try:
            next(critic.evaluate(self.weights, uploads, _no_signs))
        except StopIteration as stop:
            result = stop.value
        shared = b"" if result.slopes else self._evaluator.reply([result.error], exchange)
        shape, bound = (1 if shared else 2, self.rows), critic.terms()[0].bound
        for agent, key in enumerate(self._keys):
            reply = shared or self._evaluator.reply([result.error, result.slopes[agent]], exchange)
            self.bytes += len(reply)
            read = key.decrypt(reply, shape, bound, exchange)
        error: Array = read[0]
        return error


def _no_signs(units: list[Hidden]) -> Generator[None, None, list[Hidden]]:
    raise SchemeError("an interactive critic needs the real parties")


def against_high_level_api() -> Iterator[Figure]:
    for critic, tunings in (("sum", SUM_TUNINGS), ("quadratic", QUADRATIC_TUNINGS)):
        ours = TimedExchange(load_scheme("ckks"), critic)
        sides: dict[str, TimedExchange | HighLevel] = {"ppmarl": ours}
        runs, errors = {"ppmarl": ours.__call__}, {}
        if critic == "sum":
            sides["secagg"] = secagg = TimedExchange(load_scheme("secagg"), critic)
            runs["secagg"] = secagg.__call__
        for name, tuning in tunings.items():
            sides[name] = rival = HighLevel(tuning)
            q, ahead, paid = TimedExchange(load_scheme("none"), critic, rows=rival.rows).values
            runs[name] = (
                functools.partial(rival.add, q - _DISCOUNT * ahead - paid / 3)
                if critic == "sum"
                else functools.partial(rival.quadratic, ours.weights, _DISCOUNT, q, ahead, paid)
            )
        for name, side in sides.items():
            errors[name] = np.abs(
                runs[name]() - TimedExchange(load_scheme("none"), critic, rows=side.rows)()
            ).max()
            if not errors[name] < _TOLERANCE:
                raise SchemeError(
                    f"{critic} on {name} errs by {errors[name]:g}, so its time is void"
                )
        sizes = {name: side.bytes * _PER / side.rows / 1e3 for name, side in sides.items()}
        times = {name: ms * _PER / sides[name].rows for name, ms in median_ms(runs, 21).items()}
        for name in sides:
            label = f"{critic}, {f'high-level API, {name}' if name in tunings else name}"
            yield Figure(label, times[name], "ms per 1,024 rows")
            yield Figure(label, sizes[name], "KB per 1,024 rows")
            yield Figure(label, float(errors[name]), "largest error")
            for own in sorted(sides.keys() - tunings.keys()) if name in tunings else ():
                yield Figure(label, times[name] / times[own], f"times {own}'s time")


def cost_of_masks() -> Iterator[Figure]:
    """Against the same CKKS exchange without masks or a MAC."""
    schemes = {
        "ckks, no masks": load_scheme("ckks", {"masks": False}),
        "ckks": load_scheme("ckks"),
        "secagg": load_scheme("secagg"),
    }
    for agents, turns in ((3, 101), (30, 11)):
        sides = {name: TimedExchange(scheme, "sum", agents) for name, scheme in schemes.items()}
        times = median_ms(sides, turns)
        for name, side in sides.items():
            label, share = f"{name}, {agents} agents", _PER / _ROWS
            yield Figure(label, times[name] * share, "ms per 1,024 rows")
            yield Figure(label, side.bytes / turns * share / 1e3, "KB per 1,024 rows")
            if name != "ckks, no masks":
                yield Figure(label, times[name] / times["ckks, no masks"], "times that of no masks")


def critics_in_training() -> Iterator[Figure]:
    """Through the real parties, so framing, sign rounds and a release in ten are all counted."""
    drivers = {critic: warm_driver("drone", critic=critic) for critic in CRITICS}
    for driver in drivers.values():
        driver.exchange(10)  # Loads the noise library.
        driver.meter.reset()
    for round_id in range(11, 31):
        for driver in drivers.values():
            driver.exchange(round_id)
    share = _PER / _ROWS / 20
    times = {name: x.meter.exchange_seconds * 1e3 * share for name, x in drivers.items()}
    for name, driver in drivers.items():
        yield Figure(name, times[name], "ms per 1,024 rows")
        yield Figure(
            name, driver.meter.traffic["training"].total() * share / 1e3, "KB per 1,024 rows"
        )
    yield Figure("relu", times["relu"] / times["quadratic"], "times quadratic's time")


def paillier_packing() -> Iterator[Figure]:
    try:
        schemes = {x: load_scheme("paillier", {"packed": x}) for x in (True, False)}
    except SchemeError as error:
        yield Figure("not run", None, str(error))
        return
    times = median_ms(
        {x: TimedExchange(scheme, "sum", rows=128) for x, scheme in schemes.items()}, 1
    )
    yield Figure("sum, packed", times[True], "ms per 128 rows")
    yield Figure("sum, one row a ciphertext", times[False], "ms per 128 rows")
    yield Figure("sum, one row a ciphertext", times[False] / times[True], "times the packed time")
