"""Schemes in which only the provider can sign: Discord's Ed25519 and SendGrid's ECDSA.

`cryptography` is imported on first use, since most processes never need it.
"""

import base64
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from webhooks.model.errors import Problem
from webhooks.model.message import Message
from webhooks.providers.scheme import Scheme, check_age, mismatch, required


@dataclass(frozen=True, kw_only=True)
class PublicKey(Scheme):
    """Signs the timestamp and then the body. The source's secret is the public key."""

    header: str
    timestamp_header: str
    load: Callable[[str], bytes]
    decode: Callable[[str], bytes]
    valid: Callable[[bytes, bytes, bytes], bool]
    tolerance: float | None = None

    @property
    def signature_headers(self) -> tuple[str, ...]:
        return (self.header,)

    def verify(self, message: Message, secrets: Sequence[str], now: float) -> None:
        signature = self.decode(required(message, self.header))
        timestamp = required(message, self.timestamp_header)
        signed = timestamp.encode("latin-1") + message.body
        if not any(self.valid(self.load(secret), signature, signed) for secret in secrets):
            raise mismatch()
        # Even with no window it must be a number, or the start of a body could be moved into it.
        check_age(timestamp, now, self.tolerance or math.inf)

    def sign(self, message: Message, secret: str, now: float) -> None:
        raise Problem("Only the provider holds the key that signs these webhooks.")

    def check(self, secret: str) -> None:
        try:
            self.valid(self.load(secret), b"", b"")
        except ValueError:
            raise ValueError("must be the public key, as the provider shows it.") from None

    def can_sign(self, secret: str) -> bool:
        return False


def from_hex(text: str) -> bytes:
    return bytes.fromhex(text) if re.fullmatch(r"([0-9a-fA-F]{2})+", text) else b""


def from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return b""


def from_pem(text: str) -> bytes:
    """With or without its BEGIN and END lines."""
    return from_base64(re.sub(r"-----[A-Z ]+-----|\s", "", text))


def ed25519(public_key: bytes, signature: bytes, signed: bytes) -> bool:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    return _passes(Ed25519PublicKey.from_public_bytes(public_key), signature, signed)


def ecdsa(public_key: bytes, signature: bytes, signed: bytes) -> bool:
    from cryptography.hazmat.primitives.asymmetric.ec import ECDSA
    from cryptography.hazmat.primitives.hashes import SHA256

    return _passes(_curve_key(public_key), signature, signed, ECDSA(SHA256()))


@cache
def _curve_key(der: bytes) -> Any:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    if not isinstance(key := load_der_public_key(der), EllipticCurvePublicKey):
        raise ValueError
    return key


def _passes(key: Any, *arguments: Any) -> bool:
    from cryptography.exceptions import InvalidSignature

    try:
        key.verify(*arguments)
    except InvalidSignature:
        return False
    return True
