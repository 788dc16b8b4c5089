"""The coordinator's TLS certificate, and the private CA that vouches for it."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

LIFETIME = timedelta(days=3650)
CA_NAME = "FedGAT CA"
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


def issue(host: str) -> tuple[bytes, bytes, bytes]:
    """Make a CA's certificate, the server's certificate and the server's key, each in PEM.

    The CA's key is not kept, so it can never vouch for anything else.
    """
    ca_key = ec.generate_private_key(ec.SECP384R1())
    server_key = ec.generate_private_key(ec.SECP384R1())
    # The SuperLink serves the same certificate on loopback, behind the proxy.
    hosts = x509.SubjectAlternativeName([_host(name) for name in sorted({host, "127.0.0.1"})])
    return (
        _certificate(CA_NAME, ca_key, SIGNS_CERTIFICATES, ca_key),
        _certificate("FedGAT coordinator", server_key, hosts, ca_key),
        server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


def _certificate(
    name: str,
    key: ec.EllipticCurvePrivateKey,
    purpose: x509.ExtensionType,
    ca_key: ec.EllipticCurvePrivateKey,
) -> bytes:
    """A certificate for `key`, signed by the CA."""
    is_ca = key is ca_key
    start = datetime.now(UTC) - timedelta(days=1)  # a bank's clock may be behind
    subject_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
    builder = (
        x509.CertificateBuilder()
        .issuer_name(_common_name(CA_NAME))
        .subject_name(_common_name(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + LIFETIME)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
        .add_extension(subject_id, critical=False)
        .add_extension(issuer_id, critical=False)
        .add_extension(purpose, critical=is_ca)
    )
    return builder.sign(ca_key, hashes.SHA384()).public_bytes(Encoding.PEM)


def _common_name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _host(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
