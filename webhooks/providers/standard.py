"""Standard Webhooks, as sent by Svix and others."""

import base64
import hmac
from collections.abc import Sequence
from dataclasses import dataclass

from webhooks.model.message import Message
from webhooks.model.text import same
from webhooks.providers import public_keys
from webhooks.providers.scheme import Scheme, check_age, mismatch, required

_MOST_SIGNATURES = 8  # each public-key check is costly


@dataclass(frozen=True, kw_only=True)
class Standard(Scheme):
    tolerance: float | None = 300

    @property
    def signature_headers(self) -> tuple[str, ...]:
        return "webhook-signature", "svix-signature", "svix-id", "svix-timestamp"  # Svix's SDK prefers its own

    def verify(self, message: Message, secrets: Sequence[str], now: float) -> None:
        family = "svix" if "svix-signature" in message.headers else "webhook"
        presented = required(message, f"{family}-signature").split()
        timestamp = required(message, f"{family}-timestamp")
        signed = _signed(required(message, f"{family}-id"), timestamp, message.body)
        if not any(_vouches(secret, signed, presented) for secret in secrets):
            raise mismatch()
        check_age(timestamp, now, self.tolerance)
        other = "webhook-id" if family == "svix" else "svix-id"
        if message.headers.get(other) != message.headers[f"{family}-id"]:  # nothing vouches for it
            message.headers.pop(other, None)

    def sign(self, message: Message, secret: str, now: float) -> None:
        if "svix-id" not in message.headers:  # an event that was published, not received
            message.headers.setdefault("webhook-id", message.headers.get("hookline-event-id", ""))
        for family in ("webhook", "svix"):
            if message_id := message.headers.get(f"{family}-id"):
                message.headers |= headers(message_id, message.body, [secret], now, family)

    def check(self, secret: str) -> None:
        if not key(secret) or (secret.startswith("whpk_") and len(key(secret)) != 32):
            raise ValueError('must be "whsec_" or "whpk_" and then base64, as the provider shows it.')

    def can_sign(self, secret: str) -> bool:
        return not secret.startswith("whpk_")


def headers(
    message_id: str, body: bytes, secrets: Sequence[str], now: float, family: str = "webhook"
) -> dict[str, str]:
    timestamp = str(int(now))
    signatures = " ".join(signature(key(secret), _signed(message_id, timestamp, body)) for secret in secrets)
    return {f"{family}-id": message_id, f"{family}-timestamp": timestamp, f"{family}-signature": signatures}


def key(secret: str) -> bytes:
    """Empty if the secret is not base64."""
    text = secret.removeprefix("whsec_").removeprefix("whpk_").rstrip("=")
    return public_keys.from_base64(text + "=" * (-len(text) % 4))


def signature(secret_key: bytes, signed: bytes) -> str:
    return "v1," + base64.b64encode(hmac.new(secret_key, signed, "sha256").digest()).decode()


def _signed(message_id: str, timestamp: str, body: bytes) -> bytes:
    return f"{message_id}.{timestamp}.".encode("latin-1") + body


def _vouches(secret: str, signed: bytes, presented: list[str]) -> bool:
    if secret.startswith("whpk_"):
        asymmetric = [public_keys.from_base64(item[4:]) for item in presented if item.startswith("v1a,")]
        return any(public_keys.ed25519(key(secret), item, signed) for item in asymmetric[:_MOST_SIGNATURES])
    expected = signature(key(secret), signed)
    return any(same(item, expected) for item in presented)
