"""A member's message to a teammate, on its way through the coordinator: HPKE, and ECDSA."""

import hashlib

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric import ec

from ppmarl.errors import PeerError
from ppmarl.federation.control import Sealed
from ppmarl.federation.faults import FederationError
from ppmarl.federation.roster import Identity
from ppmarl.protocol.party import COORDINATOR

_SUITE = hpke.Suite(hpke.KEM.P256, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
_SIGNATURE = ec.ECDSA(hashes.SHA256())


class Sealer:
    def __init__(self, identity: Identity, agreement: bytes) -> None:
        """A box opens only for a teammate who holds the same `agreement`."""
        self._identity, self._digest = identity, hashlib.sha256(agreement).digest()

    def seal(self, recipient: str, data: bytes) -> Sealed:
        me, label = self._identity, _label(self._identity.name, recipient)
        box = _SUITE.encrypt(self._digest + data, me.roster.public_key(recipient), info=label)
        return Sealed(me.name, recipient, box, me.key.sign(label + box, _SIGNATURE))

    def open(self, sealed: Sealed) -> bytes:
        sender, me = sealed.sender, self._identity
        if not sender.startswith("agent_") or sender not in me.roster.parties:
            raise PeerError(COORDINATOR, f"it holds a box from {sender!r}, who is no agent")
        label = _label(sender, me.name)
        try:
            me.roster.public_key(sender).verify(sealed.signature, label + sealed.box, _SIGNATURE)
            content = _SUITE.decrypt(sealed.box, me.key, info=label)
        except (InvalidSignature, InvalidTag) as error:
            raise PeerError(COORDINATOR, f"{sender} did not seal it to {me.name}") from error
        if not content.startswith(self._digest):
            raise FederationError(
                f"{sender} and {me.name} disagree: the coordinator gave them different sessions, "
                "or their logs have different step ids or episodes"
            )
        return content[len(self._digest) :]


def _label(sender: str, recipient: str) -> bytes:
    return f"ppmarl frame from {sender} to {recipient}\n".encode()
