"""Acknowledgement URLs, and what is posted to them."""

import hmac
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from msgspec import Struct

from config.errors import NotFound
from webhooks import documents, log
from webhooks.gateway import Gateway
from webhooks.providers.scheme import same
from webhooks.store import acks, marks
from webhooks.store.records import Delivery, Outcome, Verdict


class Ack(Struct):
    status: Literal["done", "failed", "working"]
    error: Any = None

    def outcome(self) -> Outcome:
        if self.status != "failed":
            return Outcome(Verdict.DELIVERED if self.status == "done" else Verdict.STARTED)
        error = documents.key(self.error) or "The destination reported that the job failed."
        return Outcome(Verdict.FAILED, "handler_error", log.printable(error[:16_000], keep="\n\t"))


@dataclass(frozen=True)
class Tickets:
    """A ticket names one attempt, and carries a MAC that makes it unguessable. Nothing is stored."""

    key: bytes = field(repr=False)
    base_url: str | None

    def url(self, destination: str, delivery: Delivery) -> str:
        name = f"{destination}~{delivery.id}~{delivery.attempts}"
        return f"{self.base_url}/ack/{name}~{self._mac(name)}"

    def read(self, ticket: str) -> tuple[str, int, int]:
        name, _, mac = ticket.rpartition("~")
        if not same(mac, self._mac(name)):
            raise NotFound("This is not an acknowledgement URL. Use the Hookline-Ack-Url header as it came.")
        destination, delivery_id, attempt = name.split("~")
        return destination, int(delivery_id), int(attempt)

    def _mac(self, name: str) -> str:
        return hmac.digest(self.key, f"ack {name}".encode(), "sha256").hex()[:40]


@cache
def stored_key(gateway: Gateway, name: str) -> bytes:
    return gateway.database.query(marks.key, name)


def tickets(gateway: Gateway) -> Tickets:
    return Tickets(stored_key(gateway, marks.ACK_KEY), gateway.environment.public_url)


def acknowledge(gateway: Gateway, ticket: str, ack: Ack) -> bool:
    """False if it changed nothing: a repeat, or news of an attempt that is over."""
    name, delivery_id, attempt = tickets(gateway).read(ticket)
    with gateway.database.write(patience=2) as tx:
        applied = acks.acknowledge(tx, gateway.destination(name), delivery_id, attempt, ack.outcome())
    log.info(
        "acknowledged", delivery_id=delivery_id, destination=name, attempt=attempt, status=ack.status, applied=applied
    )
    return applied
