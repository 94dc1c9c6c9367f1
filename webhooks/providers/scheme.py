"""What every signature scheme offers."""

import hmac
import re
from collections.abc import Sequence
from typing import Protocol

from webhooks.message import Message


class Refusal(Exception):
    """A request failed verification. The message says why, and what to check."""


class Unsigned(Refusal):
    """The request carries no signature at all, so no other secret could ever admit it."""


class Drill(Refusal):
    """The provider signed wrongly on purpose, to see that it is refused. Nothing is amiss."""


class Scheme(Protocol):
    @property
    def signature_headers(self) -> tuple[str, ...]:
        """Those that a destination could show to someone else as the provider's word."""

    def verify(self, message: Message, secrets: Sequence[str], now: float) -> None:
        """Raises Refusal unless one of the secrets vouches for the message."""

    def sign(self, message: Message, secret: str, now: float) -> None:
        """Signs the message in place, as the provider would."""

    def check(self, secret: str) -> None:
        """Raises ValueError if the secret cannot be one of this scheme's."""

    def renewable(self, secret: str) -> bool:
        """Whether deliveries can be signed afresh."""


class SharedSecret:
    """Any text can be the secret, and whoever holds it can sign."""

    @property
    def signature_headers(self) -> tuple[str, ...]:
        return ()

    def check(self, secret: str) -> None:
        return

    def renewable(self, secret: str) -> bool:
        return True


def required(message: Message, *names: str) -> str:
    """The first of these headers that is present."""
    for name in names:
        if value := message.headers.get(name):
            return value
    raise Unsigned(f"the {names[0]} header is missing. Check that the provider is set to sign its webhooks.")


def same(presented: str, expected: str) -> bool:
    # As bytes, since compare_digest raises on text that is not ASCII.
    return hmac.compare_digest(presented.encode(), expected.encode())


def mismatch() -> Refusal:
    return Refusal("signature does not match. Check that the secret equals the one set at the provider.")


def check_age(timestamp: object, now: float, tolerance: float | None, per_second: int = 1) -> None:
    if tolerance is None:
        return
    if not re.fullmatch(r"[0-9]{1,16}", str(timestamp)):
        raise Refusal("the timestamp is missing or is not a whole number.")
    if (age := abs(now - int(str(timestamp)) / per_second)) > tolerance:
        raise Refusal(f"the timestamp is {age:.0f} s from now, and {tolerance:g} s are allowed. Check the clock.")
