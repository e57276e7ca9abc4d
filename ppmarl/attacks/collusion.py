"""What a coordinator reads in an upload, once a member has given it every secret."""

import numpy as np

from ppmarl.arrays import Array
from ppmarl.schemes.base import KeyHolder
from ppmarl.schemes.conformance.coalition import Coalition, Way
from ppmarl.schemes.guarded import scheme_errors
from ppmarl.schemes.masking import MaskedHolder
from ppmarl.schemes.membership import Exchange
from ppmarl.team.keyring import Sent
from ppmarl.team.secure import SecureLink


def spare_holder(link: SecureLink) -> KeyHolder:
    """A member's key in a holder of its own, so that an attack does not disturb the member."""
    return link.session.scheme.key_holder(link.workload, *link.keyring.material)


def _coalition(colluder: SecureLink) -> Coalition:
    scheme = colluder.session.scheme
    evaluator = scheme.evaluator(colluder.workload, colluder.keyring.material.public)
    return Coalition(scheme, evaluator, {colluder.index: spare_holder(colluder)})


def way_in(colluder: SecureLink, victim: SecureLink, example: Sent) -> Way | None:
    """How the colluder's key opens the victim's uploads, if the scheme's methods let it."""
    bound = colluder.workload.input_bound
    return _coalition(colluder).way_in(spare_holder(victim), example.exchange, example.rows, bound)


def open_upload(
    colluder: SecureLink,
    upload: bytes,
    rows: int,
    exchange: Exchange,
    way: Way | None = Way.AS_IT_IS,
) -> Array:
    """Decrypts with the colluder's key, and removes each mask that the colluder knows.

    Without ppmarl's own masks that takes a `way`, and gives nothing if there is none.
    """
    holder = colluder.keyring.key.holder
    if not isinstance(holder, MaskedHolder):
        if way is None:
            return np.empty(0)
        with scheme_errors("a member's key cannot be tried on an upload"):
            bound = colluder.workload.input_bound
            return _coalition(colluder).open(way, upload, rows, exchange, bound)
    residues, me = holder.on(exchange).residues(upload), colluder.index
    if exchange.sender == me:
        residues = holder.ring.subtract(residues, holder.masked(0 * residues))
    else:  # The colluder's own use of a pair's mask is the opposite of the sender's.
        residues = holder.masked(residues, only=exchange.sender)
    parts = np.split(residues, residues.shape[1] // holder.part_rows, axis=1)
    return np.concatenate([holder.decode(part) for part in parts])[:rows]
