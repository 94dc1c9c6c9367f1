"""What goes into the store and comes out of it on the way of an event."""

import hashlib
import random
from enum import StrEnum

from msgspec import Struct, field

from webhooks.message import Event

REASONS = (
    *("http_error", "timeout", "connection_refused", "connection_error", "dns", "tls", "circuit_open"),
    *("invalid_payload", "expression_error", "handler_error", "database_error", "rejected"),
    *("ack_timeout", "check_failed", "deadline", "worker_lost", "task_error"),
)


def new_event_id(now: float) -> str:
    return f"{first_event_id(now)}{random.getrandbits(48):012x}"


def first_event_id(at: float) -> str:
    """Sorts before the id of every event that arrived from this time on."""
    return f"evt_{min(max(int(at * 1e6), 0), 16**14 - 1):014x}"


def digest(scope: str, key: str) -> str:
    """Keys are stored hashed: they can be of any length, and can name a person."""
    return hashlib.blake2b(f"{scope}\0{key}".encode(errors="replace"), digest_size=16).hexdigest()


class Route(Struct, gc=False):
    destination: str
    delay: float = 0.0
    order_key: str | None = None
    undecided: bool = False


class Signature(Struct, gc=False):
    """Stands for all that a request's signature covers."""

    digest: str
    expires_at: float


class Arrival(Struct, gc=False):
    """A verified and routed event, ready to store."""

    id: str
    source: str
    type: str | None
    provider_id: str | None
    dedupe_key: str | None
    correlation: str | None
    received_at: float
    method: str
    query: str
    headers: str
    body: bytes
    routes: list[Route] = field(default_factory=list)
    signature: Signature | None = None


class Receipt(Struct, gc=False):
    id: str
    duplicate: bool


class Delivery(Struct, gc=False):
    """A row of the deliveries table, less what only reports need."""

    id: int
    event_id: str
    source: str
    state: str
    due_at: float
    ready_at: float
    since: float
    size: int
    undecided: bool
    order_key: str | None
    replay_id: int | None
    attempts: int
    tries: int
    generation: int
    lease: int | None
    started_at: float | None
    first_at: float | None

    @property
    def task_id(self) -> str:
        return f"{self.event_id}-{self.id}-{self.generation}"


class Attempt(Struct, gc=False):
    """A leased delivery with its event."""

    delivery: Delivery
    event: Event


class Verdict(StrEnum):
    DELIVERED = "delivered"
    STARTED = "started"  # accepted, with an acknowledgement to follow
    FAILED = "failed"  # retried while the budget lasts
    REJECTED = "rejected"  # a dead letter at once
    LATER = "later"  # goes again after `wait`, at no cost in retries
    RELEASED = "released"  # never sent: as if it had not been claimed
    SKIPPED = "skipped"  # today's routes no longer send it here


class Outcome(Struct, gc=False):
    verdict: Verdict
    reason: str | None = None
    error: str | None = None
    http_status: int | None = None
    response_headers: bytes | None = None
    response_body: bytes | None = None
    wait: float | None = None
    stale: bool = False  # it met a kept connection that had died


class Result(Struct, gc=False):
    delivery: Delivery
    outcome: Outcome
    duration: float = 0.0
