"""Erasure: the places that can hold an event's content or a person's details, and emptying each."""

from collections.abc import Sequence
from json import dumps
from typing import Any

import sqlalchemy as sa

from config.settings import ALERTS
from webhooks.store import finishing, requeuing, searching, states
from webhooks.store import selection as select
from webhooks.store.database import Transaction
from webhooks.store.dialects import Contains, among
from webhooks.store.records import digest
from webhooks.store.selection import Conditions, Selection
from webhooks.store.tables import attempts, dead_letters, deliveries, events, expectations, payloads, refused
from webhooks.store.targets import Query

_d, _r, _x = deliveries.c, refused.c, expectations.c
_NO_ANSWER = {"error": None, "response_headers": None, "response_body": None}


def elsewhere(tx: Transaction, selection: Selection) -> dict[str, Query]:
    """What a selection means outside the events that it selects."""
    found: dict[str, Query] = {}
    text, requests = selection.search, _of_refused(selection)
    if requests is not None:
        holds = [searching.in_requests(tx, text, _r.id, requests)] if text else []
        found["refused"] = sa.select(_r.id).where(*requests, *holds)
    if not text:
        return found
    if requests is not None and not selection.ids:
        source = [_x.source == selection.source] if selection.source else []
        found["expectations"] = sa.select(_x.id).where(
            _x.key.contains(text, autoescape=True), *source, *_during(selection, _x.created_at)
        )
    if requests is not None and not (selection.ids or selection.source):
        task = (dead_letters.c.event_id.is_(None), dead_letters.c.task.contains(text, autoescape=True))
        found["tasks"] = sa.select(dead_letters.c.id).where(*task, *_during(selection, dead_letters.c.failed_at))
    answered = sa.select(attempts.c.delivery_id).where(
        searching.in_bytes(text, attempts.c.response_body)
        | searching.in_bytes(text, attempts.c.response_headers)
        | attempts.c.error.contains(text, autoescape=True)
    )
    in_scope = sa.select(events.c.id).where(*select.for_events(tx, selection.without_search()))
    whole = searching.in_events(tx, text, _d.event_id, sa.select(_d.event_id).where(_d.id.in_(answered)))
    theirs = in_scope.where(events.c.id == _d.event_id).exists()
    return found | {"responses": sa.select(_d.id).where(_d.id.in_(answered), theirs, ~whole)}


def unsearchable(tx: Transaction, selection: Selection) -> list[str]:
    """The ids of events and refused requests that may hold the text, in bodies that cannot be read."""
    if not selection.search:
        return []
    in_scope = sa.select(events.c.id).where(*select.for_events(tx, selection.without_search()))
    found = searching.unreadable(tx, payloads.c.event_id, [payloads.c.event_id.in_(in_scope)])
    if (requests := _of_refused(selection)) is not None:
        found += searching.unreadable(tx, _r.event_id, requests)
    return found


def undelivered(tx: Transaction, ids: Sequence[str]) -> int:
    """How many of these events some destination is still owed."""
    owed = (_d.state + "").not_in(states.FINISHED)
    return int(tx.value(sa.select(sa.func.count(_d.event_id.distinct())).where(among(_d.event_id, ids), owed)))


def erase_events(tx: Transaction, ids: Sequence[str]) -> int:
    """Leaves each event's id, source, type, time and hashed dedupe key, and cancels its deliveries."""
    requeuing.lock_and_find(tx, among(_d.event_id, ids))
    blank = {"provider_id": None, "correlation": None, "erased_at": tx.now()}
    correlations = tx.values(sa.select(events.c.correlation).where(among(events.c.id, ids)).with_for_update())
    tx.run(events.update().where(among(events.c.id, ids), events.c.erased_at.is_(None)).values(blank))
    # A replay may have added a delivery before the events were locked.
    found = requeuing.lock_and_find(tx, among(_d.event_id, ids))
    tx.run(payloads.delete().where(among(payloads.c.event_id, ids)))
    letters = tx.values(sa.select(dead_letters.c.id).where(among(dead_letters.c.event_id, ids)))
    finishing.close_letters(tx, letters, states.ERASED)
    for name, theirs in found.items():
        finishing.finish(tx, [d for d in theirs if d.state not in states.FINISHED], states.ERASED)
        erase_responses(tx, [delivery.id for delivery in theirs])
        tx.woken.add(name)
    keys = _forget_expectations(tx, among(_x.correlation, filter(None, correlations)))
    _erase_alerts_about(tx, ids, keys)
    return len(correlations)


def erase_responses(tx: Transaction, delivery_ids: Sequence[int]) -> int:
    return tx.run(attempts.update().where(among(attempts.c.delivery_id, delivery_ids)).values(_NO_ANSWER))


def erase_expectations(tx: Transaction, ids: Sequence[int]) -> int:
    _erase_alerts_about(tx, [], _forget_expectations(tx, among(_x.id, ids)))
    return len(ids)


def erase_tasks(tx: Transaction, letter_ids: Sequence[int]) -> int:
    finishing.close_letters(tx, letter_ids, states.ERASED)
    return tx.run(dead_letters.update().where(among(dead_letters.c.id, letter_ids)).values(task=None))


def erase_refused(tx: Transaction, ids: Sequence[Any]) -> int:
    return tx.run(refused.delete().where(among(_r.id, ids)))


def _of_refused(selection: Selection) -> Conditions | None:
    """None if the selection asks for something that only events have."""
    if selection.type or selection.destination or selection.reason or selection.http_status:
        return None
    conditions = [among(_r.event_id, selection.ids)] if selection.ids else []
    conditions += [] if selection.source is None else [_r.source == selection.source]
    return conditions + _during(selection, _r.received_at)


def _during(selection: Selection, time: sa.Column[float]) -> Conditions:
    conditions = [] if selection.since is None else [time >= selection.since]
    return conditions + ([] if selection.until is None else [time <= selection.until])


def _forget_expectations(tx: Transaction, condition: sa.ColumnElement[bool]) -> list[str]:
    """Returns the keys that an alert may have named."""
    gone = tx.all(expectations.delete().where(condition).returning(_x.key, _x.state))
    return [key for key, state in gone if state in ("overdue", "late")]


def _erase_alerts_about(tx: Transaction, ids: Sequence[str], keys: Sequence[str]) -> None:
    """Those that repeat these events' responses, or these expectations' keys."""
    kept = sa.select(events.c.id).where(events.c.erased_at.is_(None))
    found = tx.values(kept.where(among(events.c.correlation, [digest(ALERTS, event_id) for event_id in ids])))
    overdue = kept.where(
        events.c.correlation == digest(ALERTS, "expectation.overdue"), payloads.c.event_id == events.c.id
    )
    for key in keys:
        quoted = sa.literal(dumps(key, ensure_ascii=False).encode(), sa.LargeBinary)
        found += tx.values(overdue.where(Contains(payloads.c.body, quoted)))
    if found:
        erase_events(tx, sorted(set(found)))
