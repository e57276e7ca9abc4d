"""What a party takes from the coordinator's settings, and what it refuses."""

from collections.abc import Mapping
from typing import Any, get_args

import msgspec

from ppmarl.algorithms.budget import USUAL_DELTA
from ppmarl.config import ENCRYPTED_ALGORITHMS, Config, CriticName, make_config
from ppmarl.errors import ConfigError
from ppmarl.federation.control import Start
from ppmarl.federation.faults import FederationError
from ppmarl.protocol.session import FEWEST_MEMBERS, Session

LOCAL_KEYS = frozenset(
    {"actor_module", "critic_module", "aggregator", "attacks", "env_args"}
    | {"device", "threads", "tensorboard"}
)
"""These name code, files or hardware, so nobody takes them from another."""
_RANKED_KEYS = {"scheme", "scheme_args", "critic", "dp", "epsilon", "delta", "release_loss"}
_CRITICS = get_args(CriticName)  # Each gives away more than the one before.
_AT_LEAST_AS_STRONG = {
    "none": ("none", "release", "reward", "sgd"),
    "release": ("release", "reward", "sgd"),
    "reward": ("reward",),
    "sgd": ("sgd",),
}


def check_algorithm(config: Config) -> None:
    if config.algo not in ENCRYPTED_ALGORITHMS:
        raise ConfigError(f"a federation runs ppmarl or fedavg; {config.algo} is a baseline")


def own_terms(given: Mapping[str, Any]) -> Config:
    """A party's terms are the usual defaults, except where its owner says otherwise."""
    needs: dict[str, Any] = {"local_steps": 1, "actor_every": 1}  # As dp sgd does.
    if given.get("algo", "ppmarl") != "ppmarl":
        needs["dp"] = "none"
    terms = make_config(needs | {k: v for k, v in given.items() if k in {*_RANKED_KEYS, "algo"}})
    check_algorithm(terms)
    return terms


def local_settings(start: Start, given: Mapping[str, Any]) -> dict[str, Any]:
    """The session's settings with this party's local ones. Nothing is imported to find them."""
    offered = {key: value for key, value in start.settings.items() if key not in LOCAL_KEYS}
    config, terms = make_config(offered), own_terms(given)
    check_algorithm(config)
    harmless = [(terms.scheme, terms.scheme_args), ("ckks", {}), ("none", {})]
    if (config.scheme, config.scheme_args) not in harmless:
        raise FederationError(
            f"refused the session: it would load scheme {config.scheme!r} with arguments "
            f"{config.scheme_args}; to allow that, give the same settings here"
        )
    return offered | {key: value for key, value in given.items() if key in LOCAL_KEYS}


def enforce(session: Session, agent: int, given: Mapping[str, Any]) -> None:
    """Refuse a session that protects this agent less than its owner agreed to."""
    config, terms = session.config, own_terms(given)
    budgeted = terms.dp != "none" and bool(session.allowances)
    delta = max((allowance.delta for allowance in session.allowances.values()), default=0.0)
    weaker = {
        "algo": config.algo != terms.algo,
        "scheme": terms.scheme != "none" and config.scheme != terms.scheme,
        "critic": _CRITICS.index(config.critic) > _CRITICS.index(terms.critic),
        "dp": config.dp not in _AT_LEAST_AS_STRONG[terms.dp],
        "release_loss": config.release_loss and not terms.releases_anything,
        "epsilon": budgeted and config.epsilon > terms.epsilon,
    }
    for key in (key for key, is_weaker in weaker.items() if is_weaker):
        _refuse(key, getattr(config, key), getattr(terms, key))
    if budgeted and delta > (terms.delta or USUAL_DELTA):
        _refuse("delta", delta, terms.delta or USUAL_DELTA)
    pinned = {k: v for k, v in given.items() if k not in _RANKED_KEYS | LOCAL_KEYS}
    wanted = make_config(msgspec.to_builtins(config) | pinned)
    for key in (key for key in pinned if getattr(wanted, key) != getattr(config, key)):
        _refuse(key, getattr(config, key), pinned[key])
    team = session.team_of(agent)
    if 1 < len(team) < min(FEWEST_MEMBERS, len(session.addresses)) and "teams" not in given:
        raise FederationError(
            "refused the session: in its team of two, the other could read this agent's term; "
            "to allow that, give the same teams here"
        )


def _refuse(key: str, offered: Any, agreed: Any) -> None:
    raise FederationError(
        f"refused the session: it has {key} = {offered!r}, and this agent agreed to {agreed!r}"
    )
