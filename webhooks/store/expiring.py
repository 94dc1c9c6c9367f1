"""What the passing of time does to deliveries. Every step is safe to run in any number of workers at once."""

import math
from dataclasses import dataclass

import sqlalchemy as sa

from config.settings import Destination
from config.units import spoken
from webhooks.store import acks, circuit, finishing, gates, policy, settling, states
from webhooks.store.database import Transaction
from webhooks.store.dialects import among
from webhooks.store.gates import Gate
from webhooks.store.loading import find
from webhooks.store.records import Delivery, Outcome, Result, Verdict
from webhooks.store.tables import deliveries
from webhooks.store.tables import gates as gate_table

BATCH = 500
_SHORTEST_HOLD = 3 * circuit.LATELY  # however short the schedule, a new event gets its chance to be tried

_d = deliveries.c
_TIMED = (*states.CLAIMABLE, *states.IN_FLIGHT, states.AWAITING_ACK)
_OUTLOOK = sa.select(
    gate_table,
    *(
        sa.select(sa.func.min(_d.due_at))
        .where(_d.state == state, _d.destination == gate_table.c.name)
        .scalar_subquery()
        for state in _TIMED
    ),
)
_LOST = Outcome(Verdict.FAILED, "worker_lost", "The worker died or froze during this attempt. It may have been sent.")


@dataclass(frozen=True, slots=True)
class Outlook:
    """A destination's gate, and the earliest due time in each state."""

    gate: Gate
    earliest: dict[str, float]

    @property
    def claim_at(self) -> float:
        earliest = 0 if self.gate.hastening else min(self.earliest[lane] for lane in states.CLAIMABLE)
        return math.inf if self.gate.paused else max(earliest, self.gate.ramp_from)

    def needs_expiry(self, destination: Destination, now: float) -> bool:
        overdue = any(self.earliest[state] <= now for state in (*states.IN_FLIGHT, states.AWAITING_ACK))
        waiting = any(self.earliest[state] <= now for state in states.CLAIMABLE)
        return overdue or (waiting and _held_too_long(destination, self.gate, now))


def outlooks(tx: Transaction) -> list[Outlook]:
    width = len(gate_table.c)
    return [
        Outlook(Gate(*row[:width]), {state: at or math.inf for state, at in zip(_TIMED, row[width:], strict=True)})
        for row in tx.all(_OUTLOOK)
    ]


def expire(tx: Transaction, destination: Destination, now: float) -> tuple[list[settling.Settled], bool]:
    """Takes back leases, times out acks and gives up behind an open circuit. Also says whether more is left."""
    with gates.held(tx, destination.name) as gate:
        if unstarted := _overdue(tx, gate, states.QUEUED, now):
            requeue(tx, unstarted)
            gate.unstarted_since = gate.unstarted_since or now
        lost = [Result(d, _LOST, now - (d.started_at or now)) for d in _overdue(tx, gate, states.RUNNING, now)]
        settled = settling.settle(tx, destination, gate, lost)
        silence = f"No acknowledgement came within {spoken(destination.ack_timeout)}."
        silent = [(delivery, delivery.attempts) for delivery in _overdue(tx, gate, states.AWAITING_ACK, now)]
        settled += acks.conclude(tx, destination, gate, silent, Outcome(Verdict.FAILED, "ack_timeout", silence))
        held = _give_up(tx, destination, gate, now) if _held_too_long(destination, gate, now) else 0
    tx.woken.add(destination.name)
    return settled, max(len(unstarted), len(settled), held) >= BATCH


def requeue(tx: Transaction, unstarted: list[Delivery]) -> None:
    """A task that never started costs no attempt. It gets a new id, in case the old one was revoked."""
    if unstarted:
        back = {"state": states.RETRYING, "lease": None, "generation": _d.generation + 1}
        tx.run(deliveries.update().where(among(_d.id, [delivery.id for delivery in unstarted])).values(back))


def _overdue(tx: Transaction, gate: Gate, state: str, by: float, *more: sa.ColumnElement[bool]) -> list[Delivery]:
    return find(tx, _d.state == state, _d.destination == gate.name, _d.due_at <= by, *more, most=BATCH)


def _longest_hold(destination: Destination) -> float:
    return max(policy.longest_span(destination, destination.retries), _SHORTEST_HOLD)


def _held_too_long(destination: Destination, gate: Gate, now: float) -> bool:
    """Only on the word of a recent probe: the app may have come back while no worker ran."""
    if gate.opened_at is None or gate.paused:
        return False
    probed = now - gate.failed_at < circuit.probe_gap(destination, gate) + circuit.LATELY
    return probed and gate.opened_at <= now - _longest_hold(destination)


def _give_up(tx: Transaction, destination: Destination, gate: Gate, now: float) -> int:
    """Each keeps the status of its own last attempt. One that never had any gets the destination's."""
    start = now - _longest_hold(destination)
    held = _overdue(tx, gate, states.WAITING, start) + _overdue(tx, gate, states.RETRYING, now, _d.ready_at <= start)
    status = sa.case((_d.tries > 0, _d.http_status), else_=gate.last_status)
    why = deliveries.update().where(among(_d.id, [delivery.id for delivery in held]))
    statuses = dict(tx.all(why.values(reason="circuit_open", http_status=status).returning(_d.id, _d.http_status)))
    cause = policy.label(gate.last_reason, gate.last_status)
    finishing.bury(tx, gate.name, [(delivery, "circuit_open", statuses[delivery.id]) for delivery in held], cause)
    return len(held)
