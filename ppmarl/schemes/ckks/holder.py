"""CKKS for those who hold the secret key."""

from typing import Any

import numpy as np
from msgspec import msgpack
from tenseal import sealapi as seal

from ppmarl.arrays import Array
from ppmarl.schemes.base import KeyHolder
from ppmarl.schemes.ckks.context import Context, Packet


class CkksHolder(KeyHolder):
    def __init__(self, context: Context, secret: bytes) -> None:
        self._context = context
        secret_key = context.load(seal.SecretKey, secret)
        self._encryptor = seal.Encryptor(context.seal, secret_key)
        self._decryptor = seal.Decryptor(context.seal, secret_key)

    def encrypt(self, values: Array) -> bytes:
        context = self._context
        scale = context.parameters.input_scale
        # A symmetric encryption is saved with a seed in place of half the ciphertext.
        group = [
            context.save(self._encryptor.encrypt_symmetric(context.encode(slots, scale)))
            for slots in context.lay_out(values)
        ]
        return msgpack.encode(Packet(len(values), [group]))

    def decrypt(self, reply: bytes) -> Array:
        context = self._context
        packet = msgpack.decode(reply, type=Packet)
        spans = 1 if packet.summed else context.spans(packet.rows)
        slots = np.array(
            [
                [self.slots(part) for part in context.load_group(group, spans, context.last_level)]
                for group in packet.groups
            ],
            dtype=complex,
        ).reshape(len(packet.groups), -1)
        if packet.summed:
            sums: Array = slots.real.sum(axis=1, keepdims=True)
            return sums
        if context.two_rows_a_slot:
            return slots.view(float)[:, : packet.rows]
        second = slots.imag * np.tile(context.turn_signs, spans)
        vectors = np.stack([slots.real, second], axis=1).reshape(-1, slots.shape[1])
        return vectors[: packet.vectors, : packet.rows]

    def slots(self, ciphertext: Any) -> Any:
        plain = seal.Plaintext()
        self._decryptor.decrypt(ciphertext, plain)
        return self._context.lanes(plain).view(complex)
