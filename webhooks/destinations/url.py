"""`url`: forwards the event as an HTTP request, signed afresh."""

import base64
import re
import time
from functools import cached_property
from urllib.parse import unquote_to_bytes, urlsplit

from config.settings import Destination
from webhooks import acknowledging
from webhooks.destinations.responses import KEPT_BYTES, NoResponse
from webhooks.destinations.transport import Transport
from webhooks.gateway import Gateway
from webhooks.message import MASK, Event, Message
from webhooks.providers import standard
from webhooks.providers.tokens import GitLab
from webhooks.store.records import Delivery, Outcome, Verdict

_OF_THE_CONNECTION = frozenset(
    "connection keep-alive proxy-connection proxy-authenticate te trailer transfer-encoding upgrade "  # noqa: SIM905
    "http2-settings host content-length expect".split()
)

# What proxies in front of Hookline add. It describes the way to us, and would mislead the app about the way to it.
_OF_OUR_PROXIES = frozenset(
    "forwarded via cdn-loop x-real-ip true-client-ip x-client-ip x-scheme x-url-scheme front-end-https "  # noqa: SIM905
    "x-original-url x-original-uri x-original-host x-original-forwarded-for x-request-start x-queue-start "
    "connect-time total-route-time x-amzn-trace-id x-cloud-trace-context x-arr-ssl x-arr-log-id "
    "cf-connecting-ip cf-connecting-ipv6 cf-connecting-o2o cf-pseudo-ipv4 cf-ipcountry cf-ray cf-visitor cf-ew-via "
    "cf-warp-tag-id cf-worker fastly-client-ip fastly-ssl fly-client-ip fly-region fly-request-id".split()
)
_SIGNATURE = re.compile(r"sig|hmac|^svix-")
_DROPPED = _OF_THE_CONNECTION | _OF_OUR_PROXIES
_DROPPED_STARTS = (
    *("hookline-", "hookline_"),  # many frameworks read both alike
    *("x-forwarded-", "x-envoy-", "x-azure-", "cf-access-", "cloudfront-", "fly-forwarded-"),
)


class UrlSender:
    def __init__(self, gateway: Gateway, destination: Destination) -> None:
        self._gateway, self._destination, self._sources = gateway, destination, gateway.router.sources
        self._transport = Transport(destination, gateway.environment)
        self.capacity = destination.concurrency
        parts = urlsplit(destination.url or "")
        login, _, host = parts.netloc.rpartition("@")
        self._headers = (
            {"authorization": f"Basic {base64.b64encode(unquote_to_bytes(login)).decode()}"} if login else {}
        )
        self._headers |= destination.headers or {}
        self._address = f"{parts.scheme}://{host}{parts.path or '/'}"
        self._address_as_seen = self._address.replace(host, self._headers.get("host", host), 1)
        self._query = parts.query

    def send(self, delivery: Delivery, event: Event) -> Outcome:
        message = self._outgoing(delivery, event)
        url = f"{self._address}?{message.query}" if message.query else self._address
        try:
            response = self._transport.send(message.method, url, message.headers, message.body, KEPT_BYTES)
            if response.broken and response.status >= 300:
                raise response.broken
        except NoResponse as failure:
            return Outcome(Verdict.FAILED, failure.reason, str(failure), stale=failure.stale)
        if 200 <= response.status < 300:
            return response.outcome(Verdict.STARTED if self._destination.completion == "ack" else Verdict.DELIVERED)
        if response.status in self._destination.give_up_on:
            return response.outcome(Verdict.REJECTED, "http_error", f"{response.describe()} That is in give_up_on.")
        outcome = response.outcome(Verdict.FAILED, "http_error", response.describe())
        outcome.wait = response.retry_after()
        return outcome

    def close(self) -> None:
        self._transport.close()

    def _outgoing(self, delivery: Delivery, event: Event) -> Message:
        original = event.message
        headers = forwardable(original.headers)
        headers["hookline-event-id"] = event.id
        headers["hookline-source"] = event.source
        headers["hookline-attempt"] = str(delivery.attempts)
        if delivery.replay_id:
            headers["hookline-replay"] = str(delivery.replay_id)
        if self._destination.completion == "ack":
            headers["hookline-ack-url"] = self._acks.url(self._destination.name, delivery)
        query = f"{self._query}&{original.query}" if self._query and original.query else self._query or original.query
        message = Message(headers | self._headers, original.body, query, original.method, self._address_as_seen)
        self._sign(message, event)
        message.headers |= self._headers
        return message

    def _sign(self, message: Message, event: Event) -> None:
        now, source = time.time(), self._sources.get(event.source)
        renewed = False
        if not self._destination.gets_providers_signature:
            # Of a source that has since been removed, only the headers' names say which they are.
            for name in source.scheme.signature_headers if source else list(filter(_SIGNATURE.search, message.headers)):
                message.headers.pop(name, None)
        elif source and source.renews:
            source.scheme.sign(message, source.settings.secret[0], now)
            renewed = True
        if secrets := self._destination.signing_secret:
            # Where the provider uses the same headers, its signature stays valid beside ours.
            shared = source and renewed and isinstance(source.scheme, standard.Standard | GitLab)
            theirs = message.headers.get("webhook-signature") if shared else None
            message_id = message.headers["webhook-id"] if theirs else event.id
            message.headers |= standard.headers(message_id, message.body, secrets, now)
            message.headers["webhook-signature"] += f" {theirs}" if theirs else ""

    @cached_property
    def _acks(self) -> acknowledging.Tickets:
        return acknowledging.tickets(self._gateway)


def forwardable(headers: dict[str, str]) -> dict[str, str]:
    """Less hop-by-hop headers, our proxies', credentials and any that pose as Hookline's."""
    dropped = _DROPPED
    if "connection" in headers:
        dropped |= {name.strip() for name in headers["connection"].lower().split(",")}
    return {
        name: value
        for name, value in headers.items()
        if name not in dropped and value != MASK and not name.startswith(_DROPPED_STARTS)
    }
