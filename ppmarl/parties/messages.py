"""Everything that one party can say to another. protocols/messages.md is the specification."""

from msgspec import Struct

from ppmarl.arrays import Array


class Message(Struct, tag=True, array_like=True):
    """On the wire: the class's name, then its fields in order."""


class TeamSecret(Message):
    public: bytes
    secret: bytes
    sampling_secret: bytes


class EvaluationKey(Message):
    public: bytes


class Round(Message):
    """Opens the round that its frame names."""


class Upload(Message):
    ciphertexts: list[bytes]
    releasing: bool


class SignQuery(Message):
    ciphertexts: list[bytes]


class Signs(Message):
    ciphertexts: list[bytes]


class Reply(Message):
    ciphertext: bytes
    plain_slopes: list[float]
    releasing: bool


class Factors(Message):
    ciphertexts: list[bytes]


class Sums(Message):
    ciphertext: bytes


class Release(Message):
    values: Array


class Addend(Message):
    ciphertext: bytes
    rows: int


class Total(Message):
    ciphertext: bytes


class Observe(Message):
    observations: Array
    present: Array


class Act(Message):
    actions: Array


class Outcome(Message):
    rewards: Array
    observations: Array
    continuing: Array
    ended: Array


class Experience(Message):
    """Baselines only: an agent's rows, in the clear."""

    arrays: list[Array]


class Gradients(Message):
    """Baselines only."""

    arrays: list[Array]


class Values(Message):
    """FedQ only: what an agent tells its teammates, in the clear."""

    arrays: list[Array]
