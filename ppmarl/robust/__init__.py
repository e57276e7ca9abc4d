"""Rules that withstand liars, and the attacks to try them with.

A robust aggregator compares vectors, so whoever runs it must see every one in the clear.
"""

from ppmarl.errors import RobustnessError
from ppmarl.robust.attacks import ATTACKS, Attack, attack
from ppmarl.robust.hook import Aggregator, aggregator, aggregator_names, most_tolerated
from ppmarl.robust.voting import quorum, quorum_size

__all__ = [
    "ATTACKS",
    "Aggregator",
    "Attack",
    "RobustnessError",
    "aggregator",
    "aggregator_names",
    "attack",
    "most_tolerated",
    "quorum",
    "quorum_size",
]
