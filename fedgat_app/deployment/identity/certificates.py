"""The coordinator's TLS certificate, and the private CA that vouches for it."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

LIFETIME = timedelta(days=3650)


def issue(host: str) -> tuple[bytes, bytes, bytes]:
    """In PEM: the CA, the server's certificate and the server's key.

    The CA's key is not kept, so it can never vouch for anything else.
    """
    ca_key, key = (ec.generate_private_key(ec.SECP384R1()) for _ in range(2))
    start = datetime.now(UTC) - timedelta(days=1)  # a bank's clock may be behind

    def named(name: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])

    def signed(name: str, subject: ec.EllipticCurvePrivateKey, extra: x509.ExtensionType) -> bytes:
        builder = (
            x509.CertificateBuilder()
            .issuer_name(named("FedGAT CA"))
            .subject_name(named(name))
            .public_key(subject.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(start)
            .not_valid_after(start + LIFETIME)
            .add_extension(x509.BasicConstraints(subject is ca_key, None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(subject.public_key()), False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False
            )
            .add_extension(extra, critical=subject is ca_key)
        )
        return builder.sign(ca_key, hashes.SHA384()).public_bytes(Encoding.PEM)

    signs_certificates = x509.KeyUsage(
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
    # The SuperLink serves the same certificate on loopback, behind the proxy.
    hosts = x509.SubjectAlternativeName([_host(name) for name in sorted({host, "127.0.0.1"})])
    return (
        signed("FedGAT CA", ca_key, signs_certificates),
        signed("FedGAT coordinator", key, hosts),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


def _host(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
