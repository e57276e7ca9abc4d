"""Each party's attack on each secret, from what a wiretap recorded."""

from collections.abc import Sequence

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.audit.attacks import best_guess, r_squared, strongest_attack
from ppmarl.audit.views import Table

SECRETS = ("reward", "q")
PARTIES = {
    "coordinator": ("coordinator",),
    "alone": ("alone",),
    "teammate": ("alone", "messages"),
    "collusion": ("alone", "messages", "opened", "coordinator"),
}
"""The columns that each holds. "alone" is the teammate before any message has reached it."""
_ON_OBSERVATIONS = {
    "coordinator": (PARTIES["coordinator"], "truth"),
    "pooled": (("pooled",), "truth"),
    "keyed_coordinator": (("opened",), "others_truth"),
    "messages": (("messages",), "others_truth"),
    "alone": (PARTIES["alone"], "others_truth"),
    "agent": (PARTIES["teammate"], "others_truth"),
    "collusion": (PARTIES["collusion"], "others_truth"),
}
"""The columns that each attack reads, and those that it predicts. "pooled" is the control."""
_HELD_OUT_EVERY = 3


class Attacker:
    """It learns on two episodes in three, with their truth, and is scored on the third."""

    def __init__(self, table: Table) -> None:
        self._table = table
        held_out = table["episode"] % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 1
        if not 0.2 < held_out.mean() < 0.5:  # There are too few episodes, so the last rows serve.
            held_out = np.arange(len(held_out)) >= len(held_out) * 2 // 3
        self._known, self._held_out = ~held_out, held_out
        self._made: dict[str, dict[tuple[str, ...], tuple[str, Array]]] = {}

    def _attack(self, columns: Sequence[str], target: str, truth: Array) -> State:
        """It does at least as well as each earlier attack on a part of its view."""
        held = tuple(name for name in columns if self._table[name].size)
        made, known, held_out = self._made.setdefault(target, {}), self._known, self._held_out
        if held not in made:
            view = np.hstack([self._table[name] for name in columns])
            name, guess = strongest_attack(
                view[known], truth[known], view[held_out], truth[held_out]
            )
            lesser = [x for part, (_, x) in made.items() if set(part) <= set(held)]
            made[held] = name, best_guess([guess, *lesser], truth[held_out])
        name, guess = made[held]
        arrays = {"guess": guess, "blind": truth[known].mean(axis=0), "truth": truth[held_out]}
        return {"attack": name} | {key: x.astype(np.float32) for key, x in arrays.items()}

    def on_observations(self, *, encrypted: bool) -> State:
        return {
            name: self._attack(columns, target, self._table[target])
            for name, (columns, target) in _ON_OBSERVATIONS.items()
            if name != "keyed_coordinator" or (encrypted and self._table["opened"].size)
        }

    def on_secrets(
        self, columns: Sequence[str], victims: int, secrets: Sequence[str] = SECRETS
    ) -> State:
        """By secret, of the team's first `victims` members. Arrays are [rows, victims, width]."""
        truths = [self._table[name] for name in secrets]
        truth = np.concatenate(truths, axis=2)
        found = self._attack(columns, " ".join(secrets), truth.reshape(len(truth), -1))
        ends = np.cumsum([x.shape[2] for x in truths])[:-1]
        parts = {
            key: np.split(found[key].reshape(-1, *truth.shape[1:])[:, :victims], ends, axis=2)
            for key in ("guess", "blind", "truth")
        }
        present = self._table["present"][self._held_out, :victims]
        return {
            name: {key: x[place] for key, x in parts.items()} | {"present": present}
            for place, name in enumerate(secrets)
        }

    def by_party(self) -> State:
        """The curious member is no victim of an attack in which it takes part."""
        members = self._table["present"].shape[1]
        return {
            party: self.on_secrets(columns, members - ("alone" in columns))
            for party, columns in PARTIES.items()
        }

    def on_reward_function(self, trained: Table) -> State:
        """A teammate who watches the first member guesses its rewards, and is never told one.

        This attacker's table is of a run's first round, and `trained` of its last.
        """
        table, known, held_out = self._table, self._known, self._held_out

        def regress(view: Array, goal: Array) -> Array:
            parts = (
                x[rows].reshape(-1, x.shape[-1]) for rows in (known, held_out) for x in (view, goal)
            )
            return strongest_attack(*parts)[1]

        seen, reward = table["watched"], table["reward"][:, 0]
        # What sets its trained steps apart from its first ones is taken for what it is paid for.
        both = np.stack([seen, trained["watched"]], axis=1)
        found = {
            "truth": reward[held_out],
            "told": regress(seen, reward),
            "behaviour": regress(both, np.tile([[0.0], [1.0]], (len(seen), 1, 1)))[::2],
        }
        if table["reply"].size:  # From a sum, the teammate's own term comes off exactly.
            own = table["sent"] if table["sent"].shape[1] == 1 else 0
            found["sums"] = regress(seen, table["reply"][:, :1] - own)
        acted = table["present"][held_out, 0]
        return {name: x[acted, 0].astype(np.float32) for name, x in found.items()}


def correlation(guess: Array, truth: Array) -> float | None:
    """Whichever its sign, if the truth varies."""
    if not truth.size or not np.ptp(truth):
        return None
    return abs(float(np.corrcoef(guess, truth, dtype=float)[0, 1])) if np.ptp(guess) else 0.0


def exposure(found: State) -> float | None:
    """R² for the victim who is read best, over the rows in which it took part."""
    shares = [
        r_squared(
            found["guess"][rows, victim], found["blind"][0, victim], found["truth"][rows, victim]
        )
        for victim, rows in enumerate(found["present"].T)
    ]
    return max((share for share in shares if share is not None), default=None)
