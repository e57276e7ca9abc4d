"""What a coordinator reads in an upload, once a member has given it every secret."""

from dataclasses import replace

import numpy as np

from ppmarl.arrays import Array
from ppmarl.schemes.masking import MaskedHolder
from ppmarl.schemes.membership import Exchange
from ppmarl.team.secure import SecureLink


def open_upload(colluder: SecureLink, upload: bytes, rows: int, exchange: Exchange) -> Array:
    """Decrypts with the colluder's key, and removes each mask that the colluder knows.

    Under a scheme whose quorum is above one, it raises whatever one holder's attempt does.
    """
    holder, scheme = colluder.keyring.key.holder, colluder.session.scheme
    holder.exchange = exchange
    if not isinstance(holder, MaskedHolder):
        evaluator = scheme.evaluator(colluder.workload, colluder.keyring.material.public)
        evaluator.exchange = exchange
        loaded = evaluator.load(upload, rows)
        holder.exchange = evaluator.exchange = replace(exchange, sender=None)
        read: Array = holder.decrypt(evaluator.reply([loaded], colluder.workload.input_bound))[0]
        return read
    residues, me = holder.residues(upload), colluder.index
    if exchange.sender == me:
        residues = holder.ring.subtract(residues, holder.masked(0 * residues))
    else:  # The colluder's own use of a pair's mask is the opposite of the sender's.
        residues = holder.masked(residues, only=exchange.sender)
    parts = np.split(residues, residues.shape[1] // holder.part_rows, axis=1)
    return np.concatenate([holder.decode(part) for part in parts])[:rows]
