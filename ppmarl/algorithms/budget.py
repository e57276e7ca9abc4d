"""From a config's ε and δ to the mechanisms that the agents' ledgers will allow."""

import bisect
import math

from msgspec import Struct

from ppmarl.buffers.episodes import EpisodeSampling
from ppmarl.config import Config, Count, Positive, PrivacySettings
from ppmarl.errors import ConfigError
from ppmarl.privacy.accounting import (
    LEAST_SAMPLED_MULTIPLIER,
    Mechanism,
    affordable_uses,
    calibrate,
)
from ppmarl.privacy.ledger import Allowance
from ppmarl.privacy.modes import mode_of
from ppmarl.simulation.teams import Teams
from ppmarl.team.critics import CriticSettings

USUAL_DELTA = 1e-6
_MOST_RELEASES = 10_000
_OVERFLOW_SHARE_OF_DELTA = 0.01
_OUTSIDERS = "the coordinator, and whoever is given a policy"


class SgdSettings(Struct, frozen=True, kw_only=True):
    sample_episodes: Count = 400
    memory_episodes: Count = 8192
    clip_norm: Positive = 0.003


def plan_allowances(
    config: Config, teams: Teams, rows_held: int, *, finite_data: bool
) -> dict[str, Allowance]:
    """`finite_data`: all experience is there from the start, as it is with logs."""
    privacy, mode = config.privacy, mode_of(config)
    if mode.end_to_end and config.rewards.reward_range is None:
        raise ConfigError(
            f"dp {privacy.dp} needs reward_range = [lowest, highest]: "
            "bounds measured on the rewards would leak them"
        )
    allowances = {}
    if mode.samples_episodes:
        allowances["sgd"] = _sgd(config, len(teams), finite_data)
    if mode.noises_rewards:
        allowances["reward"] = _reward(config, len(teams), rows_held)
    if mode.budgets_releases and config[CriticSettings].releases:
        allowances["release"] = _release(config, len(teams), rows_held)
    return allowances


def _delta(config: PrivacySettings, units: int, name: str) -> float:
    if config.delta is None:
        return min(USUAL_DELTA, 0.5 / units)
    if config.delta * units >= 1:
        raise ConfigError(
            f"delta {config.delta:g} is too large for {units:,} {name}: it would allow publishing "
            f"one of them outright. Use less than {1 / units:.1e}, or leave delta out"
        )
    return config.delta


def _fit(
    config: PrivacySettings, rate: float, uses: int, most: int, copies: int, delta: float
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


def _release(config: Config, teams: int, rows_held: int) -> Allowance:
    delta = _delta(config.privacy, rows_held, "rows in memory")
    planned = max(config.run.updates // config[CriticSettings].release_every, 1)
    mechanism, limit = _fit(config.privacy, 1.0, planned, _MOST_RELEASES, teams, delta)
    protects = "one row's direct part in the released losses and gradients"
    return Allowance(mechanism, limit, delta, protects, "the coordinator", copies=teams)


def _reward(config: Config, teams: int, rows_held: int) -> Allowance:
    delta = _delta(config.privacy, rows_held, "rewards in memory")
    # Teams' rewards can mirror each other, so teams share the budget.
    mechanism, limit = _fit(config.privacy, 1.0, 1, 1, teams, delta)
    own = not config.rewards.shared_reward
    protects = (
        "each agent's stored reward of one step"
        if own
        else "the stored rewards of one step, every agent's together"
    )
    against = "the coordinator, fellow agents, and whoever is given a policy"
    return Allowance(
        mechanism, limit, delta, protects, against, teams, rolling=True, per_member=own
    )


def _sgd(config: Config, teams: int, finite_data: bool) -> Allowance:
    run, settings, steps = config.run, config[SgdSettings], config.rewards.episode_steps
    if steps is None:
        raise ConfigError("dp sgd needs episode_steps, a public bound on an episode's length")
    if settings.sample_episodes > settings.memory_episodes:
        raise ConfigError(
            f"sample_episodes is {settings.sample_episodes}, "
            f"but there are only {settings.memory_episodes} episodes to draw from"
        )
    rate = settings.sample_episodes / settings.memory_episodes
    if rate < 1 and (config.privacy.noise_multiplier or 1) < LEAST_SAMPLED_MULTIPLIER:
        raise ConfigError(f"dp sgd needs a noise_multiplier of {LEAST_SAMPLED_MULTIPLIER} or more")
    arriving = 0 if finite_data else run.copies * run.steps_per_update / steps
    episodes = settings.memory_episodes + math.ceil(arriving * config.run.updates)
    life = math.ceil(settings.memory_episodes / arriving) if arriving else config.run.updates
    delta = _delta(config.privacy, episodes, "episodes")
    failure = _OVERFLOW_SHARE_OF_DELTA * delta if rate < 1 else 0.0
    mechanism, life = _fit(config.privacy, rate, life, life, teams, delta - failure)
    protects = "one episode: every agent's observations, actions and rewards in it"
    return Allowance(
        mechanism, life, delta, protects, _OUTSIDERS, teams, not finite_data, failure_delta=failure
    )


def episode_sampling(config: Config, allowances: dict[str, Allowance]) -> EpisodeSampling | None:
    """A sample has room for all but a tail of its sizes, whose chance is paid for out of δ."""
    if (allowance := allowances.get("sgd")) is None:
        return None
    from scipy.stats import binom

    slots, rate = config[SgdSettings].memory_episodes, allowance.mechanism.sampling_rate
    capacity = slots
    if rate < 1:
        draws = allowance.limit * allowance.copies
        tail = allowance.failure_delta / (draws * (1 + math.exp(config.privacy.epsilon)))
        capacity = bisect.bisect_left(
            range(slots), True, key=lambda n: binom.sf(n, slots, rate) <= tail
        )
    steps = config.rewards.episode_steps or 1
    return EpisodeSampling(slots, steps, rate, capacity, allowance.limit)
