"""TLS that accepts a server only under the key that the agent's roster gives it.

A removed server still holds a certificate from the authority, and gRPC does not show a client the
certificate that it accepted. So the agent's trust anchor (RFC 5280, 6.1.1) is the rostered key and
not the authority's, and a server shows a certificate that it issued to itself with that key.
"""

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from ppmarl.federation.faults import FederationError
from ppmarl.federation.roster import Identity, subject_of


def server_certificate(server: Identity) -> bytes:
    rostered = server.roster.certificate(server.name)
    builder = _issued_by_own_key(server.name, rostered).subject_name(rostered.subject)
    for extension in rostered.extensions:
        builder = builder.add_extension(extension.value, extension.critical)
    return builder.sign(server.key, hashes.SHA256()).public_bytes(Encoding.PEM)


def trust_anchor(agent: Identity, server: str) -> bytes:
    """TLS reads an anchor's name, key and dates. Its signature only completes the format."""
    if server not in agent.roster.parties:
        raise FederationError(f"the roster lacks {server}; have its request signed")
    builder = _issued_by_own_key(server, agent.roster.certificate(server))
    builder = builder.subject_name(_issuer(server))
    builder = builder.add_extension(x509.BasicConstraints(True, 0), critical=True)
    return builder.sign(agent.key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _issuer(server: str) -> x509.Name:
    return subject_of(f"the key of the {server}")


def _issued_by_own_key(server: str, rostered: x509.Certificate) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer_name=_issuer(server),
        public_key=rostered.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=rostered.not_valid_before_utc,
        not_valid_after=rostered.not_valid_after_utc,
    )
