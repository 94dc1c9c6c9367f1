"""Who may use the console, the API and the metrics, and how guessing a token is slowed."""

import hashlib
import ipaddress
import time
from collections import OrderedDict
from dataclasses import dataclass, field

from flask import current_app, g, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, NotFound, TooManyRequests, Unauthorized

from webhooks.model.text import same
from webhooks.runtime import Runtime
from webhooks.system import log

_FREE_GUESSES = 5
_LONGEST_WAIT = 60.0
_FORGET_AFTER = 900.0


@dataclass
class _Guesses:
    tokens: set[bytes] = field(default_factory=set)  # a client with one wrong token is mistaken, not guessing
    last_at: float = 0.0


_guesses: OrderedDict[str, _Guesses] = OrderedDict()


def runtime() -> Runtime:
    found: Runtime = current_app.extensions["hookline"]
    return found


def admin_token() -> str:
    if not (token := runtime().environment.admin_token):
        raise NotFound
    return token


def client_address() -> str:
    """A proxy on a private address is believed about who called it."""
    peer = request.remote_addr or ""
    try:
        forwarded = ipaddress.ip_address(request.headers.get("x-forwarded-for", "").rpartition(",")[2].strip())
        return str(forwarded) if ipaddress.ip_address(peer).is_private else peer
    except ValueError:
        return peer


def role_of(token: str) -> str | None:
    """`admin`, `publisher` or None. After a few wrong tokens, an address must wait ever longer between tries."""
    expected = admin_token()
    address = client_address()
    now = time.monotonic()
    guesses = _guesses.get(address)
    if not guesses or now - guesses.last_at > _FORGET_AFTER:
        guesses = _Guesses()
    if (excess := len(guesses.tokens) - _FREE_GUESSES) >= 0 and now < guesses.last_at + min(
        2 ** min(excess, 9), _LONGEST_WAIT
    ):
        raise TooManyRequests("Too many wrong tokens. Wait a little, then try again.")
    if same(token, expected):
        return "admin"
    if (publisher := runtime().environment.publish_token) and same(token, publisher):
        return "publisher"
    if (guess := hashlib.sha256(token.encode()).digest()) not in guesses.tokens:
        guesses.tokens.add(guess)
        guesses.last_at = now
        _guesses[address] = guesses
        log.warning("wrong token", address=address)
    while len(_guesses) > 10_000:
        _guesses.popitem(last=False)
    time.sleep(0.25)
    return None


def require_bearer(*, publisher_too: bool = False) -> None:
    admin_token()
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    role = role_of(token.strip()) if scheme.lower() == "bearer" else None
    if not role:
        raise Unauthorized(
            "The token is wrong or missing. Send `Authorization: Bearer TOKEN`.",
            www_authenticate=WWWAuthenticate("bearer"),
        )
    if role != "admin" and not publisher_too:
        raise Forbidden("This token can only publish events and register expectations.")
    g.role = role
