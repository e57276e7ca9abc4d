"""From a config's ε and δ to the mechanisms that the agents' ledgers will allow."""

import bisect
import math

from ppmarl.buffers.replay import EpisodeSampling
from ppmarl.config import Config
from ppmarl.errors import ConfigError
from ppmarl.privacy.accounting import (
    LEAST_SAMPLED_MULTIPLIER,
    Mechanism,
    affordable_uses,
    calibrate,
)
from ppmarl.privacy.ledger import Allowance
from ppmarl.simulation.teams import Teams

USUAL_DELTA = 1e-6
_MOST_RELEASES = 10_000
_OVERFLOW_SHARE_OF_DELTA = 0.01
_OUTSIDERS = "the coordinator, and whoever is given a policy"


def plan_allowances(config: Config, teams: Teams, *, finite_data: bool) -> dict[str, Allowance]:
    """`finite_data`: all experience is there from the start, as it is with logs."""
    if config.end_to_end and config.reward_range is None:
        raise ConfigError(
            f"dp {config.dp} needs reward_range = [lowest, highest]: "
            "bounds measured on the rewards would leak them"
        )
    allowances = {}
    if config.dp == "sgd":
        allowances["sgd"] = _sgd(config, len(teams), finite_data)
    if config.dp == "reward":
        allowances["reward"] = _reward(config, len(teams))
    if config.dp in ("release", "reward") and config.releases_anything:
        allowances["release"] = _release(config, len(teams))
    return allowances


def _delta(config: Config, units: int, name: str) -> float:
    if config.delta is None:
        return min(USUAL_DELTA, 0.5 / units)
    if config.delta * units >= 1:
        raise ConfigError(
            f"delta {config.delta:g} is too large for {units:,} {name}: it would allow publishing "
            f"one of them outright. Use less than {1 / units:.1e}, or leave delta out"
        )
    return config.delta


def _fit(
    config: Config, rate: float, uses: int, most: int, copies: int, delta: float
) -> tuple[Mechanism, int]:
    """Find the noise for the planned uses or, if the noise is given, how many uses it buys."""
    mechanism = Mechanism(config.mechanism, config.noise_multiplier or 1.0, rate)
    if config.noise_multiplier is None:
        return calibrate(mechanism, uses * copies, config.epsilon, delta), uses
    limit = affordable_uses(mechanism, most * copies, config.epsilon, delta) // copies
    if not limit:
        raise ConfigError(
            f"with noise_multiplier {config.noise_multiplier:g}, "
            f"a single use costs more than epsilon {config.epsilon:g}"
        )
    return mechanism, limit


def _release(config: Config, teams: int) -> Allowance:
    delta = _delta(config, config.memory_rows, "rows in memory")
    planned = max(config.updates // config.release_every, 1)
    mechanism, limit = _fit(config, 1.0, planned, _MOST_RELEASES, teams, delta)
    protects = "one row's direct part in the released losses and gradients"
    return Allowance(mechanism, limit, delta, protects, "the coordinator", copies=teams)


def _reward(config: Config, teams: int) -> Allowance:
    delta = _delta(config, config.memory_rows, "rewards in memory")
    # Teams' rewards can mirror each other, so teams share the budget.
    mechanism, limit = _fit(config, 1.0, 1, 1, teams, delta)
    protects = "the stored rewards of one step, every agent's together"
    against = "the coordinator, fellow agents, and whoever is given a policy"
    return Allowance(mechanism, limit, delta, protects, against, copies=teams, rolling=True)


def _sgd(config: Config, teams: int, finite_data: bool) -> Allowance:
    if config.episode_steps is None:
        raise ConfigError("dp sgd needs episode_steps, a public bound on an episode's length")
    if config.sample_episodes > config.memory_episodes:
        raise ConfigError(
            f"sample_episodes is {config.sample_episodes}, "
            f"but there are only {config.memory_episodes} episodes to draw from"
        )
    rate = config.sample_episodes / config.memory_episodes
    if rate < 1 and (config.noise_multiplier or 1) < LEAST_SAMPLED_MULTIPLIER:
        raise ConfigError(f"dp sgd needs a noise_multiplier of {LEAST_SAMPLED_MULTIPLIER} or more")
    arriving = 0 if finite_data else config.copies * config.steps_per_update / config.episode_steps
    episodes = config.memory_episodes + math.ceil(arriving * config.updates)
    life = math.ceil(config.memory_episodes / arriving) if arriving else config.updates
    delta = _delta(config, episodes, "episodes")
    failure = _OVERFLOW_SHARE_OF_DELTA * delta if rate < 1 else 0.0
    mechanism, life = _fit(config, rate, life, life, teams, delta - failure)
    protects = "one episode: every agent's observations, actions and rewards in it"
    return Allowance(
        mechanism, life, delta, protects, _OUTSIDERS, teams, not finite_data, failure_delta=failure
    )


def episode_sampling(config: Config, allowance: Allowance) -> EpisodeSampling:
    """A sample has room for all but a tail of its sizes, whose chance is paid for out of δ."""
    from scipy.stats import binom

    slots, rate = config.memory_episodes, allowance.mechanism.sampling_rate
    capacity = slots
    if rate < 1:
        draws = allowance.limit * allowance.copies
        tail = allowance.failure_delta / (draws * (1 + math.exp(config.epsilon)))
        capacity = bisect.bisect_left(
            range(slots), True, key=lambda n: binom.sf(n, slots, rate) <= tail
        )
    return EpisodeSampling(slots, config.episode_steps or 1, rate, capacity, allowance.limit)
