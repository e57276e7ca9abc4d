"""What one party can say to another. protocols/messages.md is the specification."""

from msgspec import Struct

from ppmarl.arrays import Array


class Message(Struct, tag=True, array_like=True):
    """On the wire: the class's name, then its fields in order."""


class Greeting(Message):
    """A member's ephemeral X25519 key, with which every new team key begins."""

    public: bytes


class Private(Message):
    """From one member to another, under their ephemeral key."""

    box: bytes


class EvaluationKey(Message):
    public: bytes
    blank: bytes
    """Encrypted zeros, which stand in for members who have left."""


class Round(Message):
    """Opens the round that its frame names."""

    tags: dict[int, bytes] = {}
    """By sender: those that came for this member with the last `Checked`."""


class Confirm(Message):
    """Tags on the replies of the round so far: from a member by recipient, or to it by sender."""

    tags: dict[int, bytes]


class Upload(Message):
    """A member's inputs to a learned global critic."""

    ciphertexts: list[bytes]


class SignQuery(Message):
    ciphertexts: list[bytes]


class Signs(Message):
    ciphertexts: list[bytes]


class Reply(Message):
    ciphertext: bytes
    plain_slopes: list[float]


class Offer(Message):
    """From a member: it can pay for a release. From the coordinator: all can."""

    willing: bool


class Factors(Message):
    ciphertexts: list[bytes]


class Sums(Message):
    ciphertext: bytes


class Release(Message):
    values: Array


class Checked(Message):
    """Ends an agent's round."""

    accepted: bool
    """It refused none of the round's replies."""
    tags: dict[int, bytes] = {}
    """As in `Confirm`, which would cost a round trip here."""


class Audit(Message):
    """Follows a refused reply. Each upload of that round: its sender, label and ciphertext."""

    vectors: list[tuple[int, str, bytes]]


class Accusations(Message):
    """Those whom a quorum of the members accused, as this member counted."""

    accused: list[int]


class Quarantine(Message):
    """Ends an audit, perhaps with nobody put out. A new key follows."""

    agents: list[int]


class Addend(Message):
    ciphertext: bytes
    rows: int


class Total(Message):
    ciphertext: bytes


class Observe(Message):
    observations: Array
    present: Array
    starting: Array
    """Which copies are at the first step of an episode."""
    sampled: bool = False
    """While scoring: draw each choice from the policy, instead of taking the likeliest."""


class Act(Message):
    actions: Array


class Outcome(Message):
    rewards: Array
    observations: Array
    continuing: Array
    ended: Array


class Scored(Message):
    """The world needs no more actions for this score."""

    sampled: bool
    """How the actions behind the score were chosen."""
    best: bool
    """No earlier policy of the run scored as well."""


class Values(Message):
    """What an agent tells a teammate, which that teammate reads."""

    arrays: list[Array]


MESSAGES = tuple(Message.__subclasses__())
"""Those that any algorithm may use. An algorithm can declare more."""
