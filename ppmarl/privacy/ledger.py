"""An agent's record of the privacy that it has spent, and of each failed check."""

from collections.abc import Callable, Mapping

import msgspec
from msgspec import Struct

from ppmarl.errors import BudgetError, RunFolderError
from ppmarl.privacy.accounting import Mechanism, spent
from ppmarl.privacy.history import Cost, EarlierRun, Steps, compose, on_same_rows
from ppmarl.privacy.incidents import Incident

FORMAT = 2


class Allowance(Struct, frozen=True):
    """A mechanism, what it protects from whom, and how often one unit of data may meet it."""

    mechanism: Mechanism
    limit: int
    delta: float
    protects: str
    against: str
    copies: int = 1
    """How many parties apply it to the same unit, each on their own."""
    rolling: bool = False
    """Units retire after `limit` uses while new ones arrive, so the count may pass the limit."""
    failure_delta: float = 0.0
    """The part of δ set aside for events that the accountant does not model."""
    per_member: bool = False
    """Each member noises its own rewards. Otherwise one member a step does, for the whole team."""

    def cost(self, uses: int) -> tuple[float, float]:
        worst = min(uses, self.limit) * self.copies
        epsilon, delta = spent(self.mechanism, worst, self.delta - self.failure_delta)
        return epsilon, self.delta if delta else 0.0


class _Record(Struct):
    format: int
    allowances: dict[str, Allowance]
    uses: dict[str, int]
    incidents: list[Incident] = []
    steps: Steps | None = None
    earlier: list[EarlierRun] = []
    fewest: int | None = 0  # Format 1 kept no note of it.


class Ledger:
    """`persist` must have the record on disk when it returns. A count never goes down."""

    def __init__(
        self,
        allowances: Mapping[str, Allowance],
        persist: Callable[[bytes], None] = lambda record: None,
    ) -> None:
        self.allowances = dict(allowances)
        self.uses = dict.fromkeys(allowances, 0)
        self.incidents: list[Incident] = []
        self.steps: Steps | None = None
        """Of the logs that it pays for."""
        self.earlier: list[EarlierRun] = []
        self.fewest: int | None = None
        """The smallest team that it has shared a key with, or 0 if that is not known."""
        self._persist = persist

    def carried(self, name: str) -> Cost:
        """What earlier runs have spent on the same rows."""
        runs = on_same_rows(self.earlier, self.steps)
        return compose([run.costs[name] for run in runs if name in run.costs])

    def cost(self, name: str, uses: int) -> Cost:
        """Of so many uses, together with what is carried."""
        return compose([self.allowances[name].cost(uses), self.carried(name)])

    @property
    def samples(self) -> int:
        """Of DP-SGD, paid for so far."""
        return self.uses.get("sgd", 0)

    @property
    def exhausted(self) -> bool:
        """It can pay for no further update."""
        return "sgd" in self.allowances and not self.can_afford("sgd")

    def can_afford(self, name: str) -> bool:
        allowance = self.allowances[name]
        return allowance.rolling or self.uses[name] < allowance.limit

    def charge(self, name: str) -> Mechanism:
        """Pay for one use, before anything that depends on it leaves the agent."""
        if not self.can_afford(name):
            raise BudgetError(f"the {name} budget is spent, after {self.uses[name]} uses")
        self.uses[name] += 1
        self.save()
        return self.allowances[name].mechanism

    def join(self, members: int, samples: int) -> None:
        """Note a new key's team, of which one has paid for so many DP-SGD samples.

        All must count alike, or one's episodes would outlive the others' and be summed alone.
        """
        before = self.fewest, dict(self.uses)
        self.fewest = members if self.fewest is None else min(self.fewest, members)
        if "sgd" in self.uses:
            self.uses["sgd"] = max(self.samples, samples)
        if before[0] is not None and before != (self.fewest, self.uses):  # A new run saves it next.
            self.save()

    def record(self, incident: Incident) -> None:
        self.incidents.append(incident)
        self.save()

    def save(self) -> None:
        record = _Record(
            FORMAT, self.allowances, self.uses, self.incidents, self.steps, self.earlier,
            self.fewest,
        )  # fmt: skip
        self._persist(msgspec.json.format(msgspec.json.encode(record)))

    def restore(self, data: bytes) -> None:
        try:
            record = msgspec.json.decode(data, type=_Record)
        except msgspec.DecodeError as error:
            raise RunFolderError(f"a ledger is damaged: {error}") from error
        if record.format not in (1, FORMAT) or record.allowances != self.allowances:
            raise RunFolderError("a ledger belongs to another run, or to a later ppmarl")
        self.uses, self.incidents = record.uses, record.incidents
        self.steps, self.earlier, self.fewest = record.steps, record.earlier, record.fewest

    def check_covers(self, uses: Mapping[str, int], owner: str) -> None:
        """Refuse a ledger that has paid for less than a checkpoint had already used."""
        for name, due in uses.items():
            if (paid := self.uses.get(name, due)) < due:
                raise RunFolderError(
                    f"{owner}'s ledger is older than its checkpoint: it records {paid} uses of "
                    f"the {name} budget, where {due} were spent; put the latest ledger.json back"
                )
