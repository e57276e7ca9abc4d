"""Refused replies and what came of them. A ledger keeps them, so that no restart undoes one."""

from collections.abc import Collection, Sequence
from enum import Enum
from typing import Literal

from msgspec import Struct

from ppmarl.errors import TeamError

MOST_REFUSALS = 3
"""Whether a member refuses a reply can tell the coordinator a bit about that reply's key."""
Kind = Literal["refusal", "alarm", "opening", "quarantine"]


class Offence(Enum):
    RANGE = "sent values out of range"
    TAGS = "sent an upload with false tags"
    OPENING = "gave a false opening of its masks"
    DISOWNED = "denied the upload that the coordinator showed as its own, so one of the two lied"
    ALARMS = "kept refusing replies without cause"


class Incident(Struct, frozen=True):
    """This member's own refusal, the team's alarm at any refusal, an opening or a quarantine."""

    round: int
    kind: Kind
    agents: list[int]
    """Those who refused, or the one who was put out."""
    detail: str = ""


def quarantined(incidents: Sequence[Incident]) -> dict[int, Incident]:
    return {x.agents[0]: x for x in incidents if x.kind == "quarantine"}


def proven_liars(incidents: Sequence[Incident]) -> set[int]:
    """Those put out, but for any whom the coordinator could have framed with a false upload."""
    out = quarantined(incidents)
    return {agent for agent, x in out.items() if x.detail != Offence.DISOWNED.value}


def unexplained(incidents: Sequence[Incident], kind: Kind, agent: int | None = None) -> int:
    """Refusals or alarms, less one for each member that was put out."""
    own = [x for x in incidents if x.kind == kind and (agent is None or agent in x.agents)]
    return len(own) - len(quarantined(incidents))


def check_may_go_on(
    incidents: Sequence[Incident], members: Collection[int], names: Sequence[str]
) -> None:
    """Before each new key. What stops a run here stops it for good."""
    refusals = [x for x in incidents if x.kind == "refusal"]
    cause = (
        f" The last was in round {refusals[-1].round}: {refusals[-1].detail}" if refusals else ""
    )
    blames = [x for x in incidents if x.kind in ("opening", "quarantine")]
    if blames and blames[-1].kind == "opening":
        raise TeamError(
            f"an audit of round {blames[-1].round} opened {blames[-1].detail} and named nobody, "
            f"so the run cannot go on: too many parties lie, or the scheme is faulty.{cause}"
        )
    if unexplained(incidents, "refusal") >= MOST_REFUSALS:
        raise TeamError(
            f"{MOST_REFUSALS} replies were refused and no member was found at fault, so the run "
            f"cannot go on: the coordinator tampers, or the scheme is faulty or has no inspector "
            f"to name a liar.{cause}"
        )
    for agent, incident in quarantined(incidents).items():
        if agent in members:
            raise TeamError(
                f"{names[agent]} {incident.detail} in round {incident.round}, and was put out; "
                "the run cannot go on with it"
            )


def describe(incidents: Sequence[Incident], names: Sequence[str]) -> list[str]:
    """For the privacy statement. The incidents may be several members', and repeat each other."""
    sentences = []
    for x in sorted(incidents, key=lambda incident: incident.round):
        who = ", ".join(names[agent] for agent in x.agents)
        alarmed = any(y.kind == "alarm" and y.round == x.round for y in incidents)
        if x.kind == "alarm" or (x.kind == "refusal" and not alarmed):
            sentences.append(f"In round {x.round}, {who} refused a reply, and the key was retired.")
        elif x.kind == "opening":
            sentences.append(
                f"In round {x.round}, an audit showed the members {x.detail}: each member's own "
                "values, under noise no wider than their bound."
            )
        elif x.kind == "quarantine":
            sentences.append(f"In round {x.round}, {who} {x.detail}. It was put out.")
    return list(dict.fromkeys(sentences))
