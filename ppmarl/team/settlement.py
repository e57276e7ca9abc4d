"""Payments that leave all members equally ahead. They add up to zero."""

import numpy as np

from ppmarl.protocol.party import Script
from ppmarl.team.link import Link
from ppmarl.team.reward_scale import ballot_for, largest_vote

_COPIES = 64  # A scheme's error averages out over them.


def settle(link: Link, gain: float) -> Script[dict[str, float]]:
    """From the secure sum of the members' gains, G. Each receives G / N, less its own gain.

    A vote comes first, as a sum needs a bound. Gains are self-reported, and understating one pays.
    """
    ballot = ballot_for(abs(gain))
    bound = largest_vote(np.maximum((yield from link.sum(ballot, 1.0)), ballot)) or 1.0
    total = float((yield from link.sum(np.full(_COPIES, gain), bound)).mean())
    if link.spoiled:
        return {}
    return {"team_gain": total, "settlement": total / len(link.members) - gain}
