"""Stores arrivals: an event, its payload, and a delivery for each route."""

from collections import Counter
from collections.abc import Sequence

import sqlalchemy as sa

from config.settings import ALERTS
from webhooks.model import states
from webhooks.model.event import Arrival, Receipt, Route
from webhooks.store import codec, expectations
from webhooks.store.queue import destination_states, ordering, signatures
from webhooks.store.sql.database import Transaction
from webhooks.store.sql.dialects import Bulk, among
from webhooks.store.sql.tables import deliveries, events, payloads

_EVENTS = Bulk(events, "id source type provider_id dedupe_key correlation received_at size routes", "DO NOTHING")
_PAYLOADS = Bulk(payloads, "event_id method query headers body")
_DELIVERIES = Bulk(
    deliveries, "event_id source destination state due_at ready_at since size undecided order_key replay_id"
)
_OWNERS = sa.select(events.c.dedupe_key, events.c.id).where(among(events.c.dedupe_key, "keys"))
_KNOWN = sa.select(events.c.id).where(among(events.c.id, "ids"))
_DUPLICATE = (
    events.update()
    .where(events.c.id == sa.bindparam("event"))
    .values(duplicates=events.c.duplicates + sa.bindparam("more"))
)


def accept(tx: Transaction, arrivals: Sequence[Arrival]) -> list[Receipt]:
    """The unique index decides which are duplicates."""
    if any(arrival.source != ALERTS for arrival in arrivals):
        tx.require_room(sum(len(arrival.body) for arrival in arrivals))
    destination_states.lock_all(
        tx, (route.destination for arrival in arrivals for route in arrival.routes if route.order_key)
    )
    for source in sorted({arrival.source for arrival in arrivals if arrival.correlation}):
        expectations.lock(tx, source)
    originals = signatures.seen_before(tx, arrivals)
    originals |= _insert_events(tx, [arrival for arrival in arrivals if arrival.id not in originals])
    receipts = []
    fresh = []
    repeats = Counter[str]()
    for arrival in arrivals:
        owner = originals.get(arrival.id, arrival.id)
        owner = originals.get(owner, owner)  # its twin in this batch may be a duplicate itself
        receipts.append(Receipt(owner, duplicate := owner != arrival.id))
        tx.counts["duplicate" if duplicate else "accepted", arrival.source] += 1
        if duplicate:
            repeats[owner] += 1
        else:
            fresh.append(arrival)
    tx.run_each(_DUPLICATE, [{"event": owner, "more": more} for owner, more in sorted(repeats.items())])
    signatures.remember(tx, arrivals, receipts)
    _PAYLOADS(tx.connection, [(a.id, a.method, *codec.encode_request(a.query, a.headers, a.body)) for a in fresh])
    add_deliveries(tx, [(a.id, a.source, len(a.body), a.received_at, route) for a in fresh for route in a.routes])
    expectations.match(tx, [arrival for arrival in fresh if arrival.correlation])
    return receipts


def _insert_events(tx: Transaction, arrivals: Sequence[Arrival]) -> dict[str, str]:
    """Where any is a duplicate, returns the id of the event that holds each arrival's dedupe key."""
    in_order = sorted(arrivals, key=lambda arrival: arrival.dedupe_key or "")  # so that batches cannot deadlock
    if _EVENTS(tx.connection, [_event_row(arrival) for arrival in in_order]) == len(arrivals):
        return {}
    keyed = [arrival for arrival in in_order if arrival.dedupe_key]
    owners = dict(tx.all(_OWNERS, keys=[arrival.dedupe_key for arrival in keyed]))
    if gone := [arrival for arrival in keyed if arrival.dedupe_key not in owners]:  # retention took the first just now
        _EVENTS(tx.connection, [_event_row(arrival) for arrival in gone])
        owners |= dict(tx.all(_OWNERS, keys=[arrival.dedupe_key for arrival in gone]))
    return {arrival.id: owners.get(arrival.dedupe_key, arrival.id) for arrival in keyed}


def _event_row(a: Arrival) -> tuple[object, ...]:
    return a.id, a.source, a.type, a.provider_id, a.dedupe_key, a.correlation, a.received_at, len(a.body), len(a.routes)


def accept_once(tx: Transaction, arrivals: Sequence[Arrival]) -> list[Receipt]:
    """For arrivals that were kept elsewhere first, and that an earlier try may have stored."""
    tx.lock("late arrivals")
    known = set(tx.values(_KNOWN, ids=[arrival.id for arrival in arrivals]))
    return accept(tx, list({arrival.id: arrival for arrival in arrivals if arrival.id not in known}.values()))


def add_deliveries(
    tx: Transaction, wanted: Sequence[tuple[str, str, int, float, Route]], replay_id: int | None = None
) -> None:
    """Each is an event's id, source and size, the time that its delay counts from, and the route."""
    line = ordering.Line(tx, {route.order_key for *_, route in wanted if route.order_key})
    lane = states.lane(0, replay_id)
    rows = []
    now = tx.now()
    for event_id, source, size, arrived_at, route in wanted:
        at = min(arrived_at, now)  # the clock may have stepped back since
        name = route.destination
        key = route.order_key
        due = at + route.delay
        rows.append((event_id, source, name, line.join(key, lane), due, due, at, size, route.undecided, key, replay_id))
        if route.delay < 2:  # the sweeper wakes the rest in time
            tx.woken.add(name)
    _DELIVERIES(tx.connection, rows)
