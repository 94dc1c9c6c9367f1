"""The receiver: verify, route, commit, answer."""

import re
from typing import Any

import msgspec

from config.errors import Unavailable
from webhooks import log
from webhooks.gateway import Gateway
from webhooks.intake import Intake
from webhooks.message import Message
from webhooks.providers.answers import Answer
from webhooks.providers.scheme import Drill, Refusal
from webhooks.providers.tokens import Basic
from webhooks.quarantine import Quarantine
from webhooks.sources import Source
from webhooks.web.errors import BadRequest, failure
from webhooks.web.uploads import Uploads

METHODS = ("POST", "PUT", "PATCH", "DELETE", "GET")
_encode = msgspec.json.Encoder().encode


class Receiver:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._quarantine = Quarantine(gateway)
        self.uploads = Uploads()
        self.intake = Intake(gateway)

    def find(self, path: str) -> Source | None:
        """Doubled and trailing slashes do not matter, since providers do not follow redirects."""
        by_path = self._gateway.router.by_path
        return by_path.get(path) or by_path.get(re.sub("/+", "/", path).rstrip("/") or "/")

    def receive(self, source: Source, environ: dict[str, Any]) -> Answer:
        gateway, method, path = self._gateway, environ["REQUEST_METHOD"], environ["PATH_INFO"]
        if method not in METHODS:
            return failure(405, f"{source.name}: send webhooks with POST.", ("allow", ", ".join(METHODS)))
        now = gateway.database.now()  # before the upload, whose length must not age the signature
        try:
            with self.uploads.body(environ, gateway.settings.max_body) as body:
                message = Message(
                    environ["hookline.headers"], body, environ["QUERY_STRING"], method, source.address(path)
                )
                try:
                    if handshake := source.verify(message, now):
                        return handshake
                except Refusal as refusal:
                    if not isinstance(refusal, Drill):
                        self._quarantine.add(source, path, message, refusal, now)
                    challenge = (
                        [("www-authenticate", 'Basic realm="hookline"')] if isinstance(source.scheme, Basic) else []
                    )
                    return failure(401, f"{source.name}: {refusal}", *challenge)
                receipt = self.intake.store(gateway.router.arrival(source.name, message, now))
        except BadRequest as error:
            log.warning("upload refused", source=source.name, status=error.status, error=str(error))
            return failure(error.status, f"{source.name}: {error}")
        except Exception as error:
            if not isinstance(error, Unavailable):
                log.error("an event could not be stored", error, source=source.name)
            return failure(503, f"{source.name}: the event could not be stored. Send it again.")
        return source.provider.answer or Answer(200, _encode(receipt))
