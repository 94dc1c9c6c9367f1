"""Brings waiting retries forward, a batch at a time. Callers have locked the destination's state."""

import sqlalchemy as sa

from config.settings import Destination
from webhooks.model import retry_policy, states
from webhooks.store.sql.database import Transaction
from webhooks.store.sql.dialects import among
from webhooks.store.sql.tables import deliveries

BATCH = 2000

_d = deliveries.c


def everything(tx: Transaction, name: str, now: float, *conditions: sa.ColumnElement[bool]) -> int:
    """Returns how many it made due."""
    later = sa.select(_d.id).where(_d.state == states.RETRYING, _d.destination == name, _d.due_at > now, *conditions)
    return tx.run(deliveries.update().where(among(_d.id, tx.values(later.limit(BATCH)))).values(due_at=now))


def within_schedule(tx: Transaction, destination: Destination, now: float) -> int:
    """A delivery gets at most one retry ahead of its schedule, and its last is never early.

    An app that keeps going down and coming back would otherwise use up hours of retries in minutes.
    """
    last = retry_policy.DOUBLINGS
    doubling = {tries: retry_policy.shortest_span(destination, tries - 1) for tries in range(1, last + 1)}
    level = retry_policy.shortest_span(destination, last) + (_d.tries - 1 - last) * destination.backoff_max / 2
    previous_retry = _d.first_at + sa.case(doubling, value=_d.tries, else_=level)
    return everything(tx, destination.name, now, _d.tries < destination.retries, previous_retry <= now)
