"""`ckks`: approximate arithmetic on Microsoft SEAL, through TenSEAL's low-level bindings."""

from collections.abc import Sequence

from msgspec import msgpack
from tenseal import sealapi as seal

from ppmarl.schemes.base import Capability, Keys, Scheme, Workload
from ppmarl.schemes.ckks.context import Context
from ppmarl.schemes.ckks.evaluator import CkksEvaluator
from ppmarl.schemes.ckks.holder import CkksHolder
from ppmarl.schemes.ckks.inspector import CkksInspector
from ppmarl.schemes.ckks.parameters import choose_parameters


class CKKS(Scheme):
    """Parameters follow from the workload, unless `ring` and `primes` (bit sizes) are given."""

    name = "ckks"
    capabilities = frozenset(Capability)
    precision = 1e-3
    security_bits = 128

    def __init__(self, ring: int | None = None, primes: Sequence[int] | None = None) -> None:
        self._ring, self._primes = ring, primes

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

    def key_holder(self, workload: Workload, public: bytes, secret: bytes) -> CkksHolder:
        return CkksHolder(self._context(workload), secret)

    def evaluator(self, workload: Workload, public: bytes) -> CkksEvaluator:
        return CkksEvaluator(self._context(workload), *msgpack.decode(public, type=list[bytes]))

    def inspector(self, workload: Workload, public: bytes) -> CkksInspector:
        return CkksInspector(self._context(workload))
