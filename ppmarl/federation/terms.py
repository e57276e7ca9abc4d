"""What a party takes from the coordinator's settings, and what it refuses."""

from collections.abc import Mapping
from typing import Any

from ppmarl.algorithms.budget import USUAL_DELTA
from ppmarl.config import Config, PrivacySettings, TeamSettings, as_stored
from ppmarl.errors import ConfigError
from ppmarl.federation.control import Start
from ppmarl.federation.faults import FederationError
from ppmarl.privacy.history import compose
from ppmarl.privacy.ledger import Ledger
from ppmarl.privacy.modes import mode_of
from ppmarl.protocol.session import Session, most_liars, safe_size
from ppmarl.runs.algorithms import PRIVATE, allow, check_given, load_algorithm
from ppmarl.team.critics import CRITICS, CriticSettings

LOCAL_KEYS = frozenset(
    {"actor_module", "critic_module", "aggregator", "attacks", "env_args"}
    | {"device", "threads", "workers", "tensorboard", "min_members", "bound_influence", "currency"}
)
"""These name code, files, hardware or a party's own defences, so nobody takes them from another."""
_RANKED_KEYS = {
    "scheme", "scheme_args", "critic", "dp", "epsilon", "delta", "release_loss", "tolerate",
}  # fmt: skip
_ROUNDING = 1 + 1e-9
_RANKED_RECORDS = (TeamSettings, PrivacySettings, CriticSettings)


def own_terms(given: Mapping[str, Any]) -> Config:
    """A party's terms are the usual defaults, except where its owner says otherwise."""
    name = allow(given.get("algo", PRIVATE[0]))
    check_given({**given, "algo": name})
    if not (algorithm := load_algorithm(name)).federates:
        raise ConfigError(f"a federation runs a private learner or fedavg; {name} is a baseline")
    ranked = {key: value for key, value in given.items() if key in {*_RANKED_KEYS, "min_members"}}
    return Config(_RANKED_RECORDS, ranked, algorithm.fixed)


def local_settings(start: Start, given: Mapping[str, Any]) -> dict[str, Any]:
    """The session's settings with this party's local ones. Nothing is imported to find them."""
    offered = {key: value for key, value in start.settings.items() if key not in LOCAL_KEYS}
    team, terms = Config([TeamSettings], offered).team, own_terms(given).team
    agreed = [allow(given["algo"])] if "algo" in given else PRIVATE
    if offered.get("algo") not in agreed:
        _refuse("algo", offered.get("algo"), " or ".join(agreed))
    harmless = [(terms.scheme, terms.scheme_args), ("ckks", {}), ("none", {})]
    if (team.scheme, team.scheme_args) not in harmless:
        raise FederationError(
            f"refused the session: it would load scheme {team.scheme!r} with arguments "
            f"{team.scheme_args}; to allow that, give the same settings here"
        )
    return offered | {key: value for key, value in given.items() if key in LOCAL_KEYS}


def check_sharing(session: Session, given: Mapping[str, Any], known: bool) -> None:
    """For the party that pays the rewards. `shared_reward` takes away their cover."""
    if session.config.rewards.shared_reward and not given.get("shared_reward", known):
        _refuse("shared_reward", True, False)


def enforce(session: Session, agent: int, given: Mapping[str, Any]) -> None:
    """Refuse a session that protects this agent less than its owner agreed to."""
    config, terms = session.config, own_terms(given)
    offered, agreed = config.flat(), terms.flat()
    privacy, critic, own_critic = config.privacy, config[CriticSettings], terms[CriticSettings]
    budgeted = mode_of(terms).has_noise and bool(session.allowances)
    delta = max((allowance.delta for allowance in session.allowances.values()), default=0.0)
    team, tolerate = session.team_of(agent), terms.team.tolerate
    agreed["tolerate"] = most_liars(len(team)) if tolerate is None else tolerate
    weaker = {
        "tolerate": session.quorum(team) <= agreed["tolerate"],
        "scheme": terms.team.scheme not in ("none", config.team.scheme),
        "critic": CRITICS.index(critic.critic) > CRITICS.index(own_critic.critic),
        "dp": privacy.dp not in mode_of(terms).as_strong,
        "release_loss": critic.release_loss and not own_critic.releases,
        "epsilon": budgeted and privacy.epsilon > terms.privacy.epsilon,
    }
    for key in (key for key, is_weaker in weaker.items() if is_weaker):
        _refuse(key, offered[key], agreed[key])
    if budgeted and delta > (terms.privacy.delta or USUAL_DELTA):
        _refuse("delta", delta, terms.privacy.delta or USUAL_DELTA)
    pinned = as_stored(
        {k: v for k, v in given.items() if k not in _RANKED_KEYS | LOCAL_KEYS | {"algo"}}
    )
    wanted = config.changed(**pinned).flat()
    for key in (key for key in pinned if key not in offered or wanted[key] != offered[key]):
        _refuse(key, offered.get(key), pinned[key])
    for key in load_algorithm(config.run.algo).consented:
        if offered[key] and key not in given:
            _refuse(key, offered[key], None)
    least = config.team.min_members or safe_size(len(session.addresses))
    if 1 < len(team) < least and "teams" not in given:
        raise FederationError(
            f"refused the session: in its team of {len(team)}, the others could read this agent's "
            "term; to allow that, give the same teams here, or min_members"
        )


def check_total(session: Session, history: Ledger, given: Mapping[str, Any]) -> None:
    """An agent's budget is for its logs, so what earlier runs spent on them counts."""
    terms = (config := own_terms(given)).privacy
    for name, allowance in session.allowances.items() if mode_of(config).has_noise else ():
        if not any(earlier := history.carried(name)):
            continue
        total = compose([earlier, allowance.cost(allowance.limit)])
        agreed = terms.epsilon, terms.delta or USUAL_DELTA
        for key, spent, most in zip(("epsilon", "delta"), total, agreed, strict=True):
            if spent > most * _ROUNDING:
                raise FederationError(
                    f"refused the session: with earlier runs on the same logs it makes {key} "
                    f"{spent:.3g}, and this party agreed to {most:g}"
                )


def _refuse(key: str, offered: Any, agreed: Any) -> None:
    raise FederationError(
        f"refused the session: it has {key} = {offered!r}, and this party agreed to {agreed!r}"
    )
