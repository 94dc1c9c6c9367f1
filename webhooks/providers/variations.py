"""Providers whose HMAC has a twist."""

import hashlib
import re
from typing import Any
from urllib.parse import unquote

from webhooks.model.message import Message
from webhooks.providers.keyed import Hmac
from webhooks.providers.scheme import cannot_renew, check_age

_SHA1 = Hmac(header="x-hub-signature", algorithm="sha1", prefix="sha1=")


class Hub(Hmac):
    """GitHub and Meta also send a SHA-1 signature, which older apps check."""

    @property
    def signature_headers(self) -> tuple[str, ...]:
        return self.header, _SHA1.header

    def sign(self, message: Message, secret: str, now: float) -> None:
        super().sign(message, secret, now)
        if _SHA1.header in message.headers:
            _SHA1.sign(message, secret, now)


class HubSpot(Hmac):
    @property
    def signature_headers(self) -> tuple[str, ...]:
        return self.header, "x-hubspot-signature"

    def sign(self, message: Message, secret: str, now: float) -> None:
        super().sign(message, secret, now)
        if "x-hubspot-signature" in message.headers:  # the legacy signature, sent beside v3
            place = message.method + message.url if message.headers.get("x-hubspot-signature-version") == "v2" else ""
            message.headers["x-hubspot-signature"] = hashlib.sha256(
                (secret + place).encode() + message.body
            ).hexdigest()

    def _url(self, message: Message) -> str:
        return re.sub(r"%(3A|2F|3F|40|21|24|27|28|29|2A|2C|3B)", lambda escape: unquote(escape[0]), message.url)


class Linear(Hmac):
    """The signed time is in the body."""

    @property
    def signs_time(self) -> bool:
        return True

    def caveat(self, secret: str, destinations: str) -> str:
        return cannot_renew("signed time", destinations)

    def stamp(self, document: dict[str, Any], now: float) -> bool:
        document["webhookTimestamp"] = int(now * 1000)
        return True

    def _check_age(self, message: Message, timestamp: str, now: float) -> None:
        check_age(message.field("webhookTimestamp"), now, self.tolerance, 1000)
