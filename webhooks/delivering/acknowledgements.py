"""Acknowledgement URLs, and what is posted to them."""

import hmac
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from config.settings import Settings
from webhooks.model import documents
from webhooks.model.delivery import Delivery, Outcome, Verdict
from webhooks.model.errors import NotFound
from webhooks.model.text import printable, same
from webhooks.store.queue import acks
from webhooks.store.sql.database import Database
from webhooks.system import log


class Ack(Struct):
    status: Literal["done", "failed", "working"]
    error: Any = None

    def outcome(self) -> Outcome:
        if self.status != "failed":
            return Outcome(Verdict.DELIVERED if self.status == "done" else Verdict.STARTED)
        error = documents.key(self.error) or "The destination reported that the job failed."
        return Outcome(Verdict.FAILED, "handler_error", printable(error[:16_000], keep="\n\t"))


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


def acknowledge(database: Database, settings: Settings, tickets: Tickets, ticket: str, ack: Ack) -> bool:
    """False if it changed nothing: a repeat, or news of an attempt that is over."""
    name, delivery_id, attempt = tickets.read(ticket)
    with database.write(patience=2) as tx:
        applied = acks.acknowledge(tx, settings.destination(name), delivery_id, attempt, ack.outcome())
    log.info(
        "acknowledged", delivery_id=delivery_id, destination=name, attempt=attempt, status=ack.status, applied=applied
    )
    return applied
