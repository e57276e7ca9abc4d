"""A run's privacy statement: what is protected, from whom, on what assumptions, and what is not."""

import math
import textwrap
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from ppmarl.privacy.ledger import Ledger
from ppmarl.protocol.session import Session

Kind = Literal["computational", "conditional", "end-to-end"]
_MEANINGS: dict[Kind, str] = {
    "computational": "by encryption",
    "conditional": "by noise on the releases; this is not differential privacy for the run",
    "end-to-end": "by differential privacy, for the whole run",
}
_BASELINES = {
    "maddpg": "The coordinator reads every sampled observation, action and reward.",
    "facmac": "The coordinator reads every sampled observation, reward and q-value.",
    "fedq": "Teammates read each other's rewards and action values, the latter even while acting.",
    "fedavg": "Each agent learns the average weights and input scaling, and so the others' sum.",
    "ddpg": "Agents send nothing to each other or to a coordinator, so no mechanism is applied.",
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
    session: Session, ledgers: Sequence[Ledger] | None, *, federated: bool = False
) -> Statement:
    """Without ledgers it states the most that the run may spend, which holds if it is killed."""
    guarantees = []
    if bits := session.scheme.security_bits:
        what = "weight changes" if session.config.algo == "fedavg" else "q-values and rewards"
        protects = f"each agent's {what}, which it sends only under {bits}-bit encryption"
        guarantees.append(Guarantee(protects, "the coordinator", "computational"))
    for name, allowance in session.allowances.items():
        if name == "release" and not bits:
            continue  # The coordinator reads the rows anyway.
        uses = max(ledger.uses[name] for ledger in ledgers) if ledgers else allowance.limit
        kind: Kind = "conditional" if name == "release" else "end-to-end"
        guarantees.append(
            Guarantee(allowance.protects, allowance.against, kind, *allowance.cost(uses))
        )
    return Statement(
        guarantees, _assumptions(session, federated) if guarantees else [], _gaps(session)
    )


def _assumptions(session: Session, federated: bool) -> list[str]:
    assumes = ["Every party follows the protocol, however curious it is."]
    if session.scheme.security_bits:
        assumes += [
            "The coordinator colludes with no agent, and cannot read the links between agents.",
            f"The {session.scheme.name} scheme is as secure as it declares.",
        ]
    if session.config.dp == "sgd":
        assumes.append(
            "Neighbouring data sets differ in one having a blank where the other has an episode."
        )
    if session.config.end_to_end:
        assumes.append("The task's spaces, teams, bounds and number of episodes are public.")
    if federated:
        assumes.append("The roster is genuine, and each party's private key is its own alone.")
    else:
        assumes.append("All parties ran in one process, and whoever controls it can read all.")
    return assumes


def _gaps(session: Session) -> list[str]:
    config, encrypted = session.config, bool(session.scheme.security_bits)
    gaps = [_BASELINES[config.algo]] if config.algo in _BASELINES else _teammates_view(session)
    if not encrypted and config.algo in ("ppmarl", "fedavg"):
        gaps.insert(0, "Nothing is encrypted: the coordinator reads all that each agent sends.")
    if config.releases_anything and config.dp == "none":
        gaps.append("The coordinator reads losses and gradients with no privacy guarantee.")
    if config.dp == "reward":
        gaps.append(
            "Observations and actions have no noise. Where the reward follows from them, as in "
            "the drone task, noising it hides nothing; nor does it from an agent that is paid the "
            "same reward. Rewards of several steps add their epsilons."
        )
    if config.dp == "sgd":
        gaps.append(
            "An episode's effect on later episodes through the world is not counted, and someone "
            "who appears in several episodes has a weaker guarantee."
        )
    else:
        gaps.append(
            "Policies and their input scaling are trained on raw observations, and may leak them."
        )
    gaps.append(
        "Raw experience stays in each agent's checkpoint, and training scores in world/: share "
        "neither. The final score comes from fresh episodes, which are not protected."
    )
    if session.task.logged_steps:
        gaps.append("The numbers of logged steps and episodes are public, to the coordinator too.")
    if config.algo == "ppmarl":
        gaps.append(
            "An agent that lies within range goes unnoticed. After a reply out of range, "
            "teammates see each other's vectors of that one exchange, under heavy noise."
        )
    if config.algo not in ("ddpg", "fedq"):
        gaps.append(
            "The coordinator sees how many messages there are, their sizes and their timing."
        )
    return gaps


def _teammates_view(session: Session) -> list[str]:
    sizes = {len(team) for team in session.teams}
    if max(sizes) == 1:
        return []
    if session.config.critic in ("sum", "linear"):
        view = "An agent learns the total of its teammates' terms in each sampled row"
        view += "; in a team of two, that is the other's own." if 2 in sizes else "."
    else:
        view = "An agent sees the TD error and its slope, which give away much of its teammates' q."
    return [view + (" DP-SGD gives no guarantee against teammates." * (session.config.dp == "sgd"))]
