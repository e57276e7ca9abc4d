"""What both CKKS roles share: SEAL's context, the layout of rows in slots, and serialisation."""

import io
import os
import tempfile
import weakref
from typing import Any

import numpy as np
from msgspec import Struct
from tenseal import sealapi as seal

from ppmarl.arrays import Array
from ppmarl.errors import SchemeError
from ppmarl.schemes.base import Capability, Workload
from ppmarl.schemes.ckks.parameters import Parameters


class Packet(Struct, array_like=True):
    """Serialised ciphertexts. Each group spans `rows` rows of one vector, or of a pair."""

    rows: int
    groups: list[list[bytes]]
    vectors: int = 1
    summed: bool = False


class Context:
    def __init__(self, workload: Workload, parameters: Parameters) -> None:
        self.workload, self.parameters = workload, parameters
        settings = seal.EncryptionParameters(seal.SCHEME_TYPE.CKKS)
        settings.set_poly_modulus_degree(parameters.ring)
        try:
            primes = seal.CoeffModulus.Create(parameters.ring, list(parameters.primes))
        except RuntimeError as error:
            raise SchemeError(f"no CKKS primes of sizes {parameters.primes}: {error}") from error
        settings.set_coeff_modulus(primes)
        self.seal = seal.SEALContext(settings, True, seal.SEC_LEVEL_TYPE.TC128)
        self.encoder = seal.CKKSEncoder(self.seal)
        self.data_primes: list[int] = [prime.value() for prime in primes[:-1] or primes]
        self.first_level, self.last_level = self.seal.first_parms_id(), self.seal.last_parms_id()
        self.slots = parameters.ring // 2
        # Sums and scalar weights keep a slot's two parts apart, so each part can hold a row.
        self.two_rows_a_slot = workload.needs <= {Capability.ADD, Capability.SCALE}
        self.capacity = self.slots * (2 if self.two_rows_a_slot else 1)
        # X^(ring/2) is +i and -i in alternate slots: an exact product, which costs no scale.
        self.turn_signs: Array = np.resize([1.0, -1.0], self.slots)
        self._path, self._file = self._open_scratch()

    def _open_scratch(self) -> tuple[str, io.FileIO]:
        """The bindings save and load by path only. On Linux the bytes never touch a disk."""
        if hasattr(os, "memfd_create"):
            file = io.FileIO(os.memfd_create("ppmarl"), "r+")
            path = f"/proc/self/fd/{file.fileno()}"
        else:
            self._private_folder = tempfile.TemporaryDirectory()
            path = f"{self._private_folder.name}/scratch"
            file = io.FileIO(path, "w+")
        weakref.finalize(self, file.close)
        return path, file

    def save(self, thing: Any) -> bytes:
        thing.save(self._path)
        self._file.seek(0)
        return self._file.readall()

    def load(self, kind: Any, data: bytes) -> Any:
        self._file.seek(0)
        self._file.truncate(self._file.write(data))
        thing = kind()
        thing.load(self.seal, self._path)
        return thing

    def load_group(self, group: list[bytes], count: int, level: list[int]) -> list[Any]:
        if len(group) != count:
            raise SchemeError(f"{len(group)} ciphertexts where {count} were due")
        parts = [self.load(seal.Ciphertext, data) for data in group]
        for part in parts:
            if part.size() != 2 or part.parms_id() != level or not part.is_ntt_form():
                raise SchemeError("a ciphertext has the wrong size or level")
            if part.is_transparent():
                raise SchemeError("a ciphertext is not encrypted")
        return parts

    def spans(self, rows: int) -> int:
        return -(-rows // self.capacity)

    def lay_out(self, values: Array) -> Array:
        """[rows] -> [ciphertexts, slots], with zeros after the last row."""
        padded = np.zeros((self.spans(len(values)), self.capacity))
        padded.ravel()[: len(values)] = values
        return padded.view(complex) if self.two_rows_a_slot else padded

    def lanes(self, plain: Any) -> Array:
        """Each slot's real part, then its imaginary part."""
        return np.fromiter(self.encoder.decode_complex(plain), complex, self.slots).view(float)

    def encode(self, values: Any, scale: float, level: list[int] | None = None) -> Any:
        plain = seal.Plaintext()
        values = values.tolist() if isinstance(values, np.ndarray) else values
        self.encoder.encode(values, level or self.first_level, scale, plain)
        return plain
