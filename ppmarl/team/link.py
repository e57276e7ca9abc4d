"""A learner's link to its team. Alone, in private or in the clear, a learner asks the same."""

from collections.abc import Iterable, Sequence

import numpy as np

from ppmarl.arrays import Array, State
from ppmarl.privacy.ledger import Ledger
from ppmarl.protocol.messages import Values
from ppmarl.protocol.party import Party, Script, check_shapes
from ppmarl.protocol.session import Session, agent_address

_ROWS_STREAM = 2


class Link:
    """This base links an agent to nobody: it is a team of one, and sends nothing."""

    adopts_average = True
    """Where the team averages weights. Only a greedy liar does not."""

    def __init__(self, party: Party, session: Session, index: int) -> None:
        self.party, self.session, self.index = party, session, index
        self.seats: tuple[int, ...] = (index,)
        """Everyone whose terms the sum is made for, present or not."""
        self.sampling_secret = session.seed(_ROWS_STREAM).to_bytes(8)
        """Common to the members, who choose the same rows with it."""
        self.spoiled = False
        """A reply of this round was refused, so nothing may be learned from the round."""
        self.ledger = Ledger({})
        """Where refused replies and their blame are recorded. An agent puts its own here."""
        self.summed_with: list[int] | None = None
        """Those among whom the learner's stored rows have been summed."""
        self.heard = b""
        """A digest of the latest round's replies that were meant to be the same for all."""
        self.settles = False
        """Every member is here, and has named one currency."""
        self.stale = False
        """The stored rows must be dropped: another sum of them would give a member away."""

    @property
    def members(self) -> list[int]:
        return [agent for agent in self.seats if agent not in self.party.absent]

    @property
    def teammates(self) -> list[str]:
        return [agent_address(agent) for agent in self.members if agent != self.index]

    def set_up(self) -> Script[None]:
        yield from ()
        self._follow([self.summed_with])

    def _follow(self, earlier: Iterable[list[int] | None]) -> None:
        self.stale |= any(members not in (None, self.members) for members in earlier)
        self.summed_with = self.members

    def begin_round(self) -> Script[bool]:
        """Whether this agent takes part in the round."""
        yield from ()
        return True

    def end_round(self) -> Script[None]:
        yield from ()

    def sum(self, values: Array, bound: float) -> Script[Array]:
        """The sum of the members' vectors, each within ±`bound`. Check `spoiled` before use."""
        yield from ()
        return values

    def pool(self, values: Array, widths: Sequence[int]) -> Script[Array]:
        """[rows, own width] -> [rows, all that this link lets it see], given each seat's width."""
        yield from ()
        return values

    def visible(self) -> list[int]:
        """The agents whose columns `pool` gives, in order."""
        return [self.index]

    def state_dict(self) -> State:
        return {"summed_with": self.summed_with, "heard": "" if self.spoiled else self.heard.hex()}

    def load_state_dict(self, state: State) -> None:
        self.summed_with, self.heard = state["summed_with"], bytes.fromhex(state["heard"])


class OpenLink(Link):
    """Teammates send each other their values in the clear, with no coordinator."""

    def __init__(self, party: Party, session: Session, index: int) -> None:
        super().__init__(party, session, index)
        self.seats = session.team_of(index)

    def sum(self, values: Array, bound: float) -> Script[Array]:
        everyone = yield from gather(self, values, dict.fromkeys(self.members, values.shape))
        total: Array = np.sum(everyone, axis=0)
        return total

    def pool(self, values: Array, widths: Sequence[int]) -> Script[Array]:
        shapes = {x: (*values.shape[:-1], n) for x, n in zip(self.seats, widths, strict=True)}
        return np.concatenate((yield from gather(self, values, shapes)), axis=-1)

    def visible(self) -> list[int]:
        return list(self.seats)


def gather(link: Link, values: Array, shapes: dict[int, tuple[int, ...]]) -> Script[list[Array]]:
    """Trade arrays with the agents in `shapes`, who read them. The result includes this agent's."""
    others = {agent: agent_address(agent) for agent in shapes if agent != link.index}
    for address in others.values():
        link.party.send(address, Values([values]))
    arrays = {link.index: values}
    for agent, address in others.items():
        message = yield from link.party.expect(Values, address)
        check_shapes(address, message.arrays, [shapes[agent]])
        [arrays[agent]] = message.arrays
    return [arrays[agent] for agent in shapes]
