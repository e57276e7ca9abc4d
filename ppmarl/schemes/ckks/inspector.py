"""CKKS in an audit: masks on both parts of every slot, used or not."""

import numpy as np
from msgspec import msgpack
from tenseal import sealapi as seal

from ppmarl.arrays import Array
from ppmarl.schemes.base import Inspector
from ppmarl.schemes.ckks.context import Context, Packet
from ppmarl.schemes.ckks.holder import CkksHolder
from ppmarl.schemes.inspection import mask_noise


class CkksInspector(Inspector):
    def __init__(self, context: Context) -> None:
        self._context = context

    def mask(self, upload: bytes, rows: int, width: float) -> bytes:
        context = self._context
        [group] = msgpack.decode(upload, type=Packet).groups
        parts = context.load_group(group, context.spans(rows), context.first_level)
        for part in parts:
            noise = context.encode(mask_noise(2 * context.slots, width).view(complex), part.scale)
            seal.Evaluator(context.seal).add_plain_inplace(part, noise)
        return msgpack.encode([context.save(part) for part in parts])

    def lanes(self, masked: bytes, secret: bytes) -> Array:
        context, holder = self._context, CkksHolder(self._context, secret)
        parts = (context.load(seal.Ciphertext, x) for x in msgpack.decode(masked, type=list[bytes]))
        return np.concatenate([holder.slots(part).view(float) for part in parts])
