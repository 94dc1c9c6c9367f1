"""Reads deliveries and events back for work on them."""

from collections.abc import Collection
from typing import Any

import msgspec
import sqlalchemy as sa

from webhooks.message import Event, Message
from webhooks.store import states
from webhooks.store.database import Transaction
from webhooks.store.dialects import among
from webhooks.store.prepared import Prepared
from webhooks.store.records import Delivery
from webhooks.store.tables import dead_letters, deliveries, events, payloads

DELIVERY = sa.select(*(deliveries.c[name] for name in Delivery.__struct_fields__))
_EVENTS = Prepared(
    sa.select(events.c.id, events.c.source, events.c.type, *payloads.c["method", "query", "headers", "body"])
    .join_from(events, payloads, events.c.id == payloads.c.event_id)
    .where(among(events.c.id, "ids"))
)
_headers = msgspec.json.Decoder().decode


def find(tx: Transaction, *conditions: Any, most: int | None = None) -> list[Delivery]:
    return [Delivery(*row) for row in tx.all(DELIVERY.where(*conditions).limit(most))]


def open_letters(tx: Transaction, ids: Collection[int]) -> dict[int, Any]:
    letter = dead_letters.c
    query = sa.select(letter.id, letter.event_id, letter.destination, letter.task)
    return {row.id: row for row in tx.all(query.where(among(letter.id, ids), letter.state + "" == states.OPEN))}


def event_ids(tx: Transaction, delivery_ids: Collection[int]) -> dict[int, str]:
    return dict(tx.all(sa.select(deliveries.c.id, deliveries.c.event_id).where(among(deliveries.c.id, delivery_ids))))


def load_events(tx: Transaction, ids: Collection[str]) -> dict[str, Event]:
    """An erased event is left out."""
    return {
        event_id: Event(event_id, source, kind, Message(_headers(headers), body, query, method))
        for event_id, source, kind, method, query, headers, body in (tx.all(_EVENTS, ids=ids) if ids else ())
    }
