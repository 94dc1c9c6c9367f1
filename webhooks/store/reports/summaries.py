"""Counts over a selection: dead letters by cause and over time, unfinished work, and the books."""

from collections import defaultdict
from datetime import datetime

import sqlalchemy as sa
from msgspec import Struct, structs

from webhooks.model import states
from webhooks.store import selection as select
from webhooks.store.reports import overview
from webhooks.store.reports.paging import when
from webhooks.store.selection import Selection
from webhooks.store.sql.database import Transaction
from webhooks.store.sql.dialects import Floor
from webhooks.store.sql.tables import dead_letters, deliveries, events

_d = deliveries.c
_count = sa.func.count()


class LetterGroup(Struct):
    destination: str | None
    reason: str
    http_status: int | None
    count: int
    first: datetime
    last: datetime


class DeliveryGroup(Struct):
    destination: str
    state: str
    reason: str | None
    http_status: int | None
    count: int
    oldest: datetime
    next_at: datetime


class DestinationBooks(Struct):
    destination: str
    delivered: int = 0
    waiting: int = 0
    dead: int = 0
    discarded: int = 0
    erased: int = 0  # cancelled by an erasure


class Books(Struct):
    accepted: int
    duplicate: int
    refused: int
    unrouted: int
    erased: int  # of the accepted events
    routed: int  # deliveries that the accepted events were given
    missing: int  # of those, how many are in no destination's row
    balanced: bool
    destinations: list[DestinationBooks]


def letter_groups(tx: Transaction, selection: Selection) -> list[LetterGroup]:
    cause = dead_letters.c["destination", "reason", "http_status"]
    at = dead_letters.c.failed_at
    query = sa.select(*cause, _count, sa.func.min(at), sa.func.max(at)).where(*select.for_letters(tx, selection))
    groups = [
        LetterGroup(name, reason, status, count, when(first), when(last))
        for name, reason, status, count, first, last in tx.all(query.group_by(*cause))
    ]
    return sorted(groups, key=lambda group: -group.count)


def letter_histogram(tx: Transaction, selection: Selection, start: float, step: float) -> dict[int, int]:
    """How many failed in each step from `start`."""
    bar = Floor((dead_letters.c.failed_at - start) / step).label("bar")
    return dict(tx.all(sa.select(bar, _count).where(*select.for_letters(tx, selection)).group_by("bar")))


def delivery_groups(tx: Transaction, selection: Selection) -> list[DeliveryGroup]:
    cause = _d["destination", "state", "reason", "http_status"]
    query = sa.select(*cause, _count, sa.func.min(_d.ready_at), sa.func.min(_d.due_at)).group_by(*cause)
    rows = tx.all(query.where(*select.for_deliveries(tx, selection, listing=False)))
    groups = [
        DeliveryGroup(name, state, reason, status, count, when(oldest), when(due))
        for name, state, reason, status, count, oldest, due in rows
    ]
    return sorted(groups, key=lambda group: -group.count)


def books(tx: Transaction, selection: Selection) -> Books:
    """Counted from the rows themselves, at one moment: what events were owed against what became of it."""
    chosen = select.for_events(tx, selection)
    owed = (sa.func.sum(events.c.duplicates), sa.func.sum(events.c.routes), _count.filter(events.c.routes == 0))
    totals = tx.one(sa.select(_count, *owed, sa.func.count(events.c.erased_at)).where(*chosen))
    accepted, duplicate, routed, unrouted, erased = (int(total or 0) for total in totals)
    outcomes = sa.select(_d.state, _d.destination, _count).group_by(_d.state, _d.destination)
    if structs.replace(selection, since=None, until=None, source=None, all=False) == Selection():
        outcomes = outcomes.where(*select.of_arrival(selection))
    else:
        outcomes = outcomes.where(_d.event_id.in_(sa.select(events.c.id).where(*chosen)))
    rows: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for state, destination, count in tx.all(outcomes):
        rows[destination]["waiting" if state in states.UNFINISHED else state] += count
    missing = routed - sum(count for row in rows.values() for count in row.values())
    shown = [
        DestinationBooks(name, **row) for name, row in sorted(rows.items()) if selection.destination in (None, name)
    ]
    refused = overview.refused(tx, selection.source, selection.since, selection.until)
    return Books(accepted, duplicate, refused, unrouted, erased, routed, missing, missing == 0, shown)
