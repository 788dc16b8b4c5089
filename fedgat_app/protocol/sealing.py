"""Keys that each pair of sites shares, and mail that only its recipient can open."""

import os
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedgat_app.errors import Refusal
from fedgat_app.protocol.clear import Greeting
from fedgat_app.storage.packing import to_bytes

KEY_BYTES, NONCE_BYTES, LENGTH_BYTES = 32, 12, 8
LEAST_PADDED = 4096  # bytes


def padded(data: bytes) -> bytes:
    """Filled up to one of four sizes for each power of two, since a length would count accounts."""
    size = LENGTH_BYTES + len(data)
    step = max(1 << (size.bit_length() - 3), LEAST_PADDED)
    return b"".join([len(data).to_bytes(LENGTH_BYTES), data, bytes(-size % step)])


def unpadded(data: bytes) -> memoryview:
    return memoryview(data)[LENGTH_BYTES:][: int.from_bytes(data[:LENGTH_BYTES])]


def new_private_key() -> bytes:
    return X25519PrivateKey.generate().private_bytes_raw()


def public_key(private: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


def _shared(private: bytes, public: bytes) -> bytes:
    peer = X25519PublicKey.from_public_bytes(public)
    return X25519PrivateKey.from_private_bytes(private).exchange(peer)


def derive(secret: bytes, *purpose: object) -> bytes:
    return HKDF(SHA256(), KEY_BYTES, salt=None, info=to_bytes(["fedgat", *purpose])).derive(secret)


@dataclass(frozen=True)
class Session:
    """One site's secrets for one group. Its fresh key makes them unlike any before."""

    site: str
    secrets: dict[str, bytes]  # by peer

    @classmethod
    def agree(
        cls, site: str, private: bytes, fresh: bytes, group: dict[str, Greeting]
    ) -> "Session":
        """Two sites get the same secret only if they were shown the same group.

        The lasting keys say who the peer is. The fresh ones are then thrown away, so a lasting
        key that is stolen later opens nothing that was recorded.
        """
        if len({greeting.key for greeting in group.values()}) < len(group):
            raise Refusal("two sites of the group were given the same key.")
        transcript = [[name, group[name].key, group[name].fresh] for name in sorted(group)]
        secrets = {}
        for peer in sorted(group.keys() - {site}):
            try:
                shared = _shared(private, group[peer].key) + _shared(fresh, group[peer].fresh)
            except ValueError:
                raise Refusal(f"the key given for {peer} is not a valid one.") from None
            secrets[peer] = derive(shared, "pair", transcript)
        return cls(site, secrets)

    def seal(self, peer: str, place: list[object], data: bytes) -> bytes:
        """`place` says what the mail is and when it was sent; it opens at no other."""
        nonce = os.urandom(NONCE_BYTES)
        return nonce + self._cipher(peer, self.site, peer).encrypt(nonce, data, to_bytes(place))

    def open(self, peer: str, place: list[object], sealed: bytes) -> bytes:
        try:
            nonce, body = sealed[:NONCE_BYTES], memoryview(sealed)[NONCE_BYTES:]
            return self._cipher(peer, peer, self.site).decrypt(nonce, body, to_bytes(place))
        except (InvalidTag, KeyError, ValueError):
            raise Refusal(f"mail from {peer} was altered, replayed or not meant for it.") from None

    def _cipher(self, peer: str, sender: str, recipient: str) -> ChaCha20Poly1305:
        return ChaCha20Poly1305(derive(self.secrets[peer], "mail", sender, recipient))
