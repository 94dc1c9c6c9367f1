"""Records attempts, and moves their deliveries on, in one transaction."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import msgspec
import sqlalchemy as sa
from msgspec import structs

from config.settings import ALERTS, Destination
from webhooks.store import circuit, finishing, notices, policy, replays, states
from webhooks.store.database import Transaction
from webhooks.store.dialects import Bulk, among
from webhooks.store.gates import Gate
from webhooks.store.prepared import Prepared
from webhooks.store.records import Delivery, Outcome, Result, Verdict
from webhooks.store.tables import attempts, deliveries

LATENCY_BOUNDS = (0.01, 0.05, 0.25, 1.0, 5.0, 30.0, 300.0, 3600.0)  # seconds from due to delivered
_LATENCY_METRICS = [f"latency {bound}" for bound in (*LATENCY_BOUNDS, "inf")]

_d = deliveries.c
_LEASES = Prepared(sa.select(_d.id, _d.lease, _d.ack).where(among(_d.id, "ids")))
_CHANGE = deliveries.update().where(_d.id == sa.bindparam("delivery"))
_ATTEMPTS = Bulk(
    attempts,
    "delivery_id number destination replay_id started_at duration waited "
    "outcome reason error http_status response_headers response_body",
)

Settled = tuple[Result, str, float]  # with the delivery's new state, and its wait there


def settle(tx: Transaction, destination: Destination, gate: Gate, results: Sequence[Result]) -> list[Settled]:
    """Only a lease's holder can record a result. Any other is dropped."""
    if not results:
        return []
    leases = {row[0]: row for row in tx.all(_LEASES, ids=[result.delivery.id for result in results])}
    standing, history = [], []
    for result in results:
        d = result.delivery
        _, lease, ack = leases.get(d.id, (None, None, None))
        if lease is None or lease != d.lease:
            continue
        if ack:
            result.outcome = acknowledged(result.outcome, msgspec.json.decode(ack, type=Outcome))
        standing.append(result)
        if (o := result.outcome).verdict is not Verdict.RELEASED:
            timing = (d.started_at, result.duration, max((d.started_at or 0) - d.since, 0.0))
            answer = (o.verdict.value, o.reason, o.error, o.http_status, o.response_headers, o.response_body)
            history.append((d.id, d.attempts, gate.name, d.replay_id, *timing, *answer))
    _ATTEMPTS(tx.connection, history)
    return advance(tx, destination, gate, standing)


def acknowledged(response: Outcome, ack: Outcome) -> Outcome:
    """What the destination says of the job overrules what its response suggested."""
    if response.verdict is Verdict.RELEASED and ack.verdict is not Verdict.DELIVERED:
        return response
    return structs.replace(response, verdict=ack.verdict, reason=ack.reason, error=ack.error)


def advance(tx: Transaction, destination: Destination, gate: Gate, results: Sequence[Result]) -> list[Settled]:
    now, name = tx.now(), gate.name
    settled, changes = [], []
    ended: dict[str, list[Delivery]] = defaultdict(list)
    dead: list[tuple[Delivery, str, int | None]] = []
    for result in results:
        delivery, outcome = result.delivery, result.outcome
        state, wait = policy.decide(destination, delivery, outcome, now)
        settled.append((result, state, wait))
        circuit.observe(tx, destination, gate, result, now)
        tx.counts[outcome.verdict.value, name] += 1
        if state in (states.DELIVERED, states.DISCARDED):
            ended[state].append(delivery)
        else:
            changes.append(_change(delivery, outcome, state, now, wait))
        if state == states.DEAD:
            dead.append((delivery, outcome.reason or "rejected", outcome.http_status))
        elif state == states.DELIVERED:
            latency = max(now - delivery.ready_at, 0)
            tx.counts[_LATENCY_METRICS[bisect_left(LATENCY_BOUNDS, latency)], name] += 1
            tx.counts["latency ms", name] += round(latency * 1000)
            if destination.poll and delivery.source != ALERTS:
                notices.add(tx, "check.finished", f"{delivery.event_id} {delivery.id}", {"destination": name})
    tx.run_each(_CHANGE, changes)
    replays.observe(tx, name, [result for result in results if result.delivery.replay_id])
    for state, finished in ended.items():
        finishing.finish(tx, finished, state)
    finishing.bury(tx, name, dead)
    return settled


def _change(delivery: Delivery, outcome: Outcome, state: str, now: float, wait: float) -> dict[str, object]:
    released = outcome.verdict is Verdict.RELEASED
    return {
        "delivery": delivery.id,
        "state": state,
        "due_at": min(delivery.ready_at, now) if released else now + wait,  # a released one keeps its place
        "since": delivery.since if released else now,
        "attempts": delivery.attempts - released,
        "tries": delivery.tries - (released or outcome.verdict is Verdict.LATER),
        "reason": outcome.reason,
        "http_status": outcome.http_status,
        "lease": None,
        "ack": None,
    }
