"""The answers that providers require, to events and to handshakes."""

import hmac
from collections.abc import Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

from msgspec import Struct

from config.settings import SourceSettings
from webhooks.model import documents
from webhooks.model.message import Message
from webhooks.model.text import same
from webhooks.providers import standard
from webhooks.providers.scheme import Unsigned

_SMALL = 4096
_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}


class Answer(Struct, frozen=True, gc=False):
    status: int
    body: bytes = b""
    content_type: str = "application/json"
    headers: tuple[tuple[str, str], ...] = ()

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> list[bytes]:
        """An answer is a WSGI application, which a Flask view may return as it is."""
        headers = [("content-type", self.content_type), *self.headers]
        if self.status != HTTPStatus.NO_CONTENT:
            headers.append(("content-length", str(len(self.body))))
        start_response(_STATUS_LINES[self.status], headers)
        return [self.body]


EMPTY = Answer(204)
EMPTY_TWIML = Answer(200, b'<?xml version="1.0" encoding="UTF-8"?><Response/>', "text/xml")


def slack(message: Message, source: SourceSettings, secret: str) -> Answer | None:
    if message.field("type") == "url_verification":
        return Answer(200, documents.dump({"challenge": message.field("challenge")}))
    return None


def slack_ssl_check(message: Message, source: SourceSettings) -> Answer | None:
    """Slack tests a slash command's certificate now and then, with no signature."""
    fields = parse_qsl(message.query) + parse_qsl(message.body[:_SMALL].decode("latin-1"))
    checking = ("ssl_check", "1") in fields and {name for name, _ in fields} <= {"ssl_check", "token"}
    return Answer(200, b"", "text/plain") if checking else None


def zoom(message: Message, source: SourceSettings, secret: str) -> Answer | None:
    token = message.field("payload", "plainToken")
    if message.field("event") != "endpoint.url_validation" or not isinstance(token, str):
        return None
    proof = hmac.digest(secret.encode(), token.encode(), "sha256").hex()
    return Answer(200, documents.dump({"plainToken": token, "encryptedToken": proof}))


def discord(message: Message, source: SourceSettings, secret: str) -> Answer | None:
    return EMPTY if message.field("type") == 0 else None


def is_discord_ping(message: Message) -> bool:
    """Anyone can send this body, so only a small one is parsed. A wrong key still shows, at the first real event."""
    if len(message.body) > _SMALL or "content-encoding" in message.headers:
        return False
    return message.field("type") in (0, 1) and message.field("event") is None


def standard_challenge(message: Message, source: SourceSettings, secret: str) -> Answer | None:
    if not (challenge := message.headers.get("webhook-challenge")) or secret.startswith("whpk_"):
        return None
    proof = standard.signature(hmac.digest(standard.key(secret), b"wev-v1", "sha256"), challenge.encode("latin-1"))
    return Answer(200, b"{}", headers=(("webhook-challenge-response", proof),))


def meta(message: Message, source: SourceSettings) -> Answer | None:
    """It is not signed, and has a token of its own."""
    if message.method != "GET":
        return None
    query = dict(parse_qsl(message.query))
    expected = source.verify_token
    if query.get("hub.mode") != "subscribe" or not expected or not same(query.get("hub.verify_token", ""), expected):
        raise Unsigned("hub.verify_token does not match. Set the source's verify_token to the one given to Meta.")
    return Answer(200, query.get("hub.challenge", "").encode(), "text/plain", (("x-content-type-options", "nosniff"),))
