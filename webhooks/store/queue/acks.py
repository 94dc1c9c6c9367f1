"""Completion acknowledgements: the destination's own word on a job that it accepted."""

import msgspec
import sqlalchemy as sa

from config.settings import Destination
from webhooks.model import states
from webhooks.model.delivery import Delivery, Outcome, Recorded, Result, Verdict
from webhooks.store.loading import find
from webhooks.store.queue import destination_states, finishing, recording
from webhooks.store.queue.destination_states import DestinationState
from webhooks.store.sql.database import Transaction
from webhooks.store.sql.tables import attempts, dead_letters, deliveries

_d = deliveries.c


def acknowledge(tx: Transaction, destination: Destination, delivery_id: int, number: int, ack: Outcome) -> bool:
    with destination_states.held(tx, destination.name) as destination_state:
        return apply(tx, destination, destination_state, delivery_id, number, ack)


def apply(
    tx: Transaction,
    destination: Destination,
    destination_state: DestinationState,
    delivery_id: int,
    number: int,
    ack: Outcome,
) -> bool:
    """Applies `done` (delivered), `failed` or `working` (started) from attempt `number`. False if it changed nothing.

    `done` counts whenever it comes, since the job has been done. The others count only for the latest attempt.
    """
    found = find(tx, _d.id == delivery_id, _d.destination == destination.name)
    if not found or (delivery := found[0]).state in states.FINISHED:
        return False
    done = ack.verdict is Verdict.DELIVERED
    this = deliveries.update().where(_d.id == delivery_id)
    if not done and (number != delivery.attempts or delivery.state not in (states.RUNNING, states.AWAITING_ACK)):
        return False
    if ack.verdict is Verdict.STARTED:
        tx.run(this.where(_d.state == states.AWAITING_ACK).values(due_at=tx.now() + destination.ack_timeout))
        return True
    if delivery.state == states.RUNNING:  # it is applied with the response, and only `done` replaces another
        noted = msgspec.json.encode(Outcome(ack.verdict, ack.reason, ack.error)).decode()
        return bool(tx.run(this.where(sa.true() if done else _d.ack.is_(None)).values(ack=noted)))
    if delivery.state == states.DEAD:
        letter = (dead_letters.c.event_id == delivery.event_id, dead_letters.c.delivery_id == delivery.id)
        finishing.close_letters(tx, tx.values(sa.select(dead_letters.c.id).where(*letter)), states.DELIVERED)
    conclude(tx, destination, destination_state, [(delivery, number)], ack)
    tx.woken.add(destination.name)
    return True


def conclude(
    tx: Transaction,
    destination: Destination,
    destination_state: DestinationState,
    started: list[tuple[Delivery, int]],
    outcome: Outcome,
) -> list[Recorded]:
    """Gives attempts that are already in the history their final outcome."""
    this = (attempts.c.delivery_id == sa.bindparam("delivery"), attempts.c.number == sa.bindparam("attempt"))
    ending = (
        attempts.update().where(*this).values(outcome=outcome.verdict.value, reason=outcome.reason, error=outcome.error)
    )
    tx.run_each(ending, [{"delivery": delivery.id, "attempt": number} for delivery, number in started])
    return recording.advance(tx, destination, destination_state, [Result(delivery, outcome) for delivery, _ in started])
