"""`ckks`: approximate arithmetic on Microsoft SEAL, through TenSEAL's low-level bindings."""

from collections.abc import Sequence
from typing import Any

from msgspec import msgpack
from tenseal import sealapi as seal

from ppmarl.schemes.base import Capability, Evaluator, KeyHolder, Keys, Scheme, Workload
from ppmarl.schemes.ckks.context import Context
from ppmarl.schemes.ckks.evaluator import CkksEvaluator
from ppmarl.schemes.ckks.holder import CkksHolder
from ppmarl.schemes.ckks.inspector import CkksInspector
from ppmarl.schemes.ckks.masked import MaskedCkksEvaluator, MaskedCkksHolder
from ppmarl.schemes.ckks.parameters import choose_parameters
from ppmarl.schemes.membership import Key, KeyAgreement, MemberSecrets, Protection

_MASKED = b"masked "
"""Begins the public part of a key that comes with masks."""


class CKKS(Scheme):
    """Parameters follow from the workload, unless `ring` and `primes` (bit sizes) are given.

    `masks=False` leaves out the masks and the MAC, which is only useful as a comparison.
    """

    name = "ckks"
    capabilities = frozenset(Capability)
    precision = 1e-3
    security_bits = 128

    def __init__(
        self, ring: int | None = None, primes: Sequence[int] | None = None, masks: bool = True
    ) -> None:
        self._ring, self._primes, self._masks = ring, primes, masks

    def protection(self, workload: Workload, members: int) -> Protection:
        if self._masks and workload.only_adds:
            return Protection(colluders=max(members - 2, 0), checks_sums=True)
        return Protection()

    def _context(self, workload: Workload) -> Context:
        return Context(workload, choose_parameters(workload, self._ring, self._primes))

    def generate(self, workload: Workload, holders: int) -> Keys:
        context = self._context(workload)
        generator = seal.KeyGenerator(context.seal)
        public = [seal.PublicKey()]
        generator.create_public_key(public[0])
        if Capability.MULTIPLY in workload.needs:
            public.append(generator.create_relin_keys())
        secret = context.save(generator.secret_key())
        return Keys(msgpack.encode([context.save(key) for key in public]), [secret] * holders)

    def agree(self, workload: Workload, member: MemberSecrets) -> KeyAgreement:
        key = yield from super().agree(workload, member)
        if not (self._masks and workload.only_adds):  # Masks do not survive a product.
            return key
        return Key(_MASKED + key.public, msgpack.encode([key.secret, member]))

    def key_holder(self, workload: Workload, public: bytes, secret: bytes) -> KeyHolder:
        context = self._context(workload)
        if public.startswith(_MASKED):
            return MaskedCkksHolder(
                context, *msgpack.decode(secret, type=tuple[bytes, MemberSecrets])
            )
        return CkksHolder(context, secret)

    def evaluator(self, workload: Workload, public: bytes) -> Evaluator[Any]:
        if public.startswith(_MASKED):
            return MaskedCkksEvaluator(self._context(workload))
        return CkksEvaluator(self._context(workload), *msgpack.decode(public, type=list[bytes]))

    def inspector(self, workload: Workload, public: bytes) -> CkksInspector:
        return CkksInspector(self._context(workload))
