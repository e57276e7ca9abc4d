"""A run's privacy statement: what is protected, from whom, on what assumptions, and what is not."""

import math
import textwrap
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from ppmarl.algorithms import Disclosures
from ppmarl.privacy.history import compose
from ppmarl.privacy.incidents import Incident, describe
from ppmarl.privacy.ledger import Ledger
from ppmarl.protocol.session import FEWEST_MEMBERS, Session
from ppmarl.runs.planning import Plan
from ppmarl.team.claims import Claims, on_liars, scheme_claims
from ppmarl.team.critics import CriticSettings
from ppmarl.team.floor import GainSettings
from ppmarl.team.reward_scale import RewardScale
from ppmarl.team.signal import on_rewards

Kind = Literal["computational", "conditional", "end-to-end"]
_MEANINGS: dict[Kind, str] = {
    "computational": "by encryption",
    "conditional": "by noise on the releases; this is not differential privacy for the run",
    "end-to-end": "by differential privacy, for the whole run",
}


class Guarantee(Struct, frozen=True):
    protects: str
    against: str
    kind: Kind
    epsilon: float | None = None
    delta: float | None = None


class Statement(Struct, frozen=True):
    privacy: list[Guarantee]
    assumes: list[str]
    not_covered: list[str]

    def text(self) -> str:
        protected = [
            f"{x.protects[0].upper()}{x.protects[1:]}. Protected from {x.against}, "
            f"{_MEANINGS[x.kind]} ({x.kind}{_budget(x)})."
            for x in self.privacy
        ]
        sections = {
            "Protected": protected or ["Nothing, by encryption or by noise."],
            "Assumed": self.assumes,
            "Not covered": self.not_covered,
        }
        lines = ["Privacy statement"]
        for heading, items in sections.items():
            if items:
                bullets = (
                    textwrap.fill(x, 80, initial_indent="- ", subsequent_indent="  ") for x in items
                )
                lines += ["", heading, *bullets]
        return "\n".join(lines) + "\n"


def _budget(guarantee: Guarantee) -> str:
    if guarantee.epsilon is None:
        return ""
    rounded_up = math.ceil(guarantee.epsilon * 1000 - 1e-6) / 1000
    return f"; epsilon at most {rounded_up:g}, delta {guarantee.delta:g}"


def make_statement(
    plan: Plan,
    ledgers: Sequence[Ledger] | None,
    incidents: Sequence[Incident] = (),
    *,
    federated: bool = False,
    finished: bool = True,
) -> Statement:
    """Until `finished`, or without ledgers, it states the most that the run may spend."""
    session, guarantees = plan.session, []
    disclosures, bits = plan.algorithm.disclosures(session), session.scheme.security_bits
    claims = Claims("", [], [])
    if bits and disclosures.encrypted:
        fewest = _fewest_members(session, ledgers if finished else None)
        claims = scheme_claims(session, plan.algorithm.workloads(session), fewest)
        protects = (
            f"each agent's {disclosures.encrypted}, which it sends only under {bits}-bit encryption"
        )
        guarantees.append(Guarantee(protects, claims.against, "computational"))
    for name, allowance in session.allowances.items():
        if name == "release" and not bits:
            continue  # The coordinator reads the rows anyway.
        uses = max(x.uses[name] for x in ledgers) if ledgers and finished else allowance.limit
        carried = max((ledger.carried(name) for ledger in ledgers or ()), default=(0, 0))
        cost = compose([allowance.cost(uses), carried])
        kind: Kind = "conditional" if name == "release" else "end-to-end"
        guarantees.append(Guarantee(allowance.protects, allowance.against, kind, *cost))
    gaps = [
        *describe(incidents, session.task.names),
        *claims.gaps,
        *_in_training(plan, disclosures),
        *_of_privacy(session),
        *_of_earlier_runs(plan, bool(ledgers)),
        *_in_files(plan, federated),
    ]
    assumes = [*claims.assumes, *_assumptions(session, federated)]
    return Statement(guarantees, assumes if guarantees else [], gaps)


def _fewest_members(session: Session, ledgers: Sequence[Ledger] | None) -> int:
    """As the ledgers have it or, without them, the least that any member could have accepted."""
    least = min(session.least_members(team, liars=team) for team in session.teams)
    least = least if session.task.logged_steps else min(least, FEWEST_MEMBERS)
    return min((x.fewest or least for x in ledgers or () if x.fewest is not None), default=least)


def _assumptions(session: Session, federated: bool) -> list[str]:
    assumes = list(session.mode.assumes)
    if session.allowances:
        assumes.insert(0, "For differential privacy, every party follows the protocol.")
    if federated:
        assumes.append("The roster is genuine, and each party's private key is its own alone.")
    else:
        assumes.append("All parties ran in one process, and whoever controls it can read all.")
    return assumes


def _in_training(plan: Plan, disclosures: Disclosures) -> list[str]:
    session, gaps = plan.session, list(disclosures.revealed)
    if disclosures.encrypted is None:
        return gaps
    if plan.algorithm.sums_rewards:
        gaps += on_rewards(session)
    if not session.scheme.security_bits:
        gaps.insert(0, "Nothing is encrypted: the coordinator reads all that each agent sends.")
    if (
        RewardScale(session.config, 0).measured
        and session.config[GainSettings].objective == "total"
    ):
        gaps.append(
            "Teammates learn the size of each other's rewards and values, as powers of two."
        )
    return [
        *gaps,
        on_liars(session, plan.algorithm.sums_rewards),
        "The coordinator sees how many messages there are, their sizes and their timing.",
    ]


def _of_privacy(session: Session) -> list[str]:
    gaps = []
    if not session.allowances:
        gaps.append("No differential privacy was applied.")
    if session.config[CriticSettings].releases and not session.mode.has_noise:
        gaps.append("The coordinator reads losses and gradients with no privacy guarantee.")
    return [*gaps, *session.mode.gaps]


def _of_earlier_runs(plan: Plan, has_ledgers: bool) -> list[str]:
    if not (heirs := plan.manifest.inherited):
        return []
    gap = (
        f"The networks of {', '.join(heirs)} come from an earlier run. What they learned there is "
        "covered by that run's statement alone."
    )
    if plan.session.task.logged_steps and plan.session.allowances:
        gap += (
            " Epsilon and delta include what the runs before it may spend on the same step ids."
            if has_ledgers
            else " Only an agent's own statement adds what earlier runs spent on its logs."
        )
    return [gap]


def _in_files(plan: Plan, federated: bool) -> list[str]:
    gaps = [
        "Raw experience stays in each agent's checkpoint and losses, and the task's arguments "
        "and training scores in world/: share neither."
    ]
    if plan.session.task.logged_steps:
        return [
            *gaps,
            "The numbers of logged steps and episodes are public, to the coordinator too.",
        ]
    if not plan.session.repeatable and (bits := plan.task.guessable_bits):
        gaps.append(
            f"The simulator takes seeds of only {bits} bits. An agent with a copy of it can search "
            "for an episode's seed, and so work out what the others see."
        )
    if federated:
        gaps.append("If the agents share a world, it sees every observation, action and reward.")
    return [*gaps, plan.task.score_disclosure]
