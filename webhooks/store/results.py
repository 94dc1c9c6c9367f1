"""Records what a worker's attempts gave, on time or not."""

from collections.abc import Sequence

import sqlalchemy as sa

from config.settings import Destination
from webhooks.store import acks, settling, states
from webhooks.store.database import Transaction
from webhooks.store.gates import Gate
from webhooks.store.records import Result, Verdict
from webhooks.store.settling import Settled
from webhooks.store.tables import attempts


def record(tx: Transaction, destination: Destination, gate: Gate, results: Sequence[Result]) -> list[Settled]:
    """A failure needs its lease. A success counts even without, since the destination has the event."""
    settled = settling.settle(tx, destination, gate, results)
    if len(settled) == len(results):
        return settled
    on_time = {id(result) for result, *_ in settled}
    for result in results:
        if id(result) not in on_time and _record_late(tx, destination, gate, result):
            settled.append((result, states.DELIVERED, 0))
    return settled


def _record_late(tx: Transaction, destination: Destination, gate: Gate, result: Result) -> bool:
    delivery, outcome = result.delivery, result.outcome
    if outcome.verdict is not Verdict.DELIVERED:
        return False
    if not acks.apply(tx, destination, gate, delivery.id, delivery.attempts, outcome):
        return False
    this = sa.and_(attempts.c.delivery_id == delivery.id, attempts.c.number == delivery.attempts)
    in_place_of_lost = attempts.update().where(this).values(outcome=outcome.verdict.value, reason=None, error=None)
    response = {"response_headers": outcome.response_headers, "response_body": outcome.response_body}
    tx.run(in_place_of_lost.values(duration=result.duration, http_status=outcome.http_status, **response))
    return True
