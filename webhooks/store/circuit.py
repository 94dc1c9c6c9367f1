"""The circuit: what a destination's answers say about it, and how far that slows it.

From inside a run of failures, a broken app and a run of bad events look alike. Only trying other events tells them
apart, so a destination is slowed and never stopped, and one success ends it.
"""

from enum import Enum

from config.settings import ALERTS, Destination
from webhooks.store import notices, policy
from webhooks.store.database import Transaction
from webhooks.store.gates import RAMP_SECONDS, Gate
from webhooks.store.records import Result, Verdict

LATELY = 5.0  # seconds for which a success shows that the app is up, and for which an event is new
GAP = 0.125  # seconds between probes, which leaves room for jitter under ten a second
MOST_PROBES = 10  # in flight
_PATIENCE = 10  # times `breaker_after`: the failures in a row that outweigh a recent success


class Slowed(Enum):
    NOTHING = "nothing"
    BACKLOG = "backlog"  # new events still go at once
    EVERYTHING = "everything"


def slowed(destination: Destination, gate: Gate, now: float) -> Slowed:
    if not destination.breaker_after or not (gate.failing or gate.opened_at):
        return Slowed.NOTHING
    many = destination.breaker_after * _PATIENCE
    if gate.opened_at or gate.new_streak >= many:
        return Slowed.EVERYTHING
    if gate.streak >= many or now - gate.succeeded_at > LATELY:
        return Slowed.BACKLOG
    return Slowed.NOTHING


def probe_gap(destination: Destination, gate: Gate) -> float:
    """Failures that take long are spread over that time, or the probes would all hang together and none be left."""
    usual = destination.breaker_cooldown if gate.opened_at else GAP
    return max(usual, gate.failure_took / MOST_PROBES)


def observe(tx: Transaction, destination: Destination, gate: Gate, result: Result, now: float) -> None:
    outcome = result.outcome
    if outcome.verdict is Verdict.RELEASED:
        gate.stalled_since = gate.stalled_since or now
        return
    gate.stalled_since = None
    if not policy.reached(outcome):
        return
    if outcome.verdict not in (Verdict.FAILED, Verdict.REJECTED):
        _note_success(tx, gate, result, now)
        return
    _tell_if_failing_long(tx, destination, gate, result, now)
    if policy.counts_against(outcome):
        _note_failure(tx, destination, gate, result, now)


def close(gate: Gate, now: float) -> None:
    """The ramp is never longer than the outage was, so a blip costs about its own length."""
    outage = now - (gate.opened_at or now)
    gate.ramp_from = max(gate.ramp_from, now - max(RAMP_SECONDS - outage, 0))
    gate.opened_at = None
    gate.hastening = True


def _note_success(tx: Transaction, gate: Gate, result: Result, now: float) -> None:
    if gate.failing or now - gate.succeeded_at > 1:  # or every commit would write the gate
        gate.succeeded_at = max(now, gate.failed_at)
    gate.streak = gate.new_streak = 0
    gate.probe_at = 0
    gate.failing_since = None
    gate.failing_told = False
    if gate.opened_at:
        if result.delivery.source != ALERTS:
            notices.add(tx, "circuit.closed", gate.name, {"open_for": now - gate.opened_at})
        close(gate, now)
        tx.woken.add(gate.name)


def _note_failure(tx: Transaction, destination: Destination, gate: Gate, result: Result, now: float) -> None:
    delivery, outcome = result.delivery, result.outcome
    gate.failed_at = max(now, gate.succeeded_at + 1e-6)  # one commit can hold a success and then a failure
    gate.failure_took = result.duration
    gate.last_reason = outcome.reason
    gate.last_status = outcome.http_status
    if outcome.http_status in (429, 503) and outcome.wait:
        gate.ramp_from = max(gate.ramp_from, now + min(outcome.wait, destination.backoff_max))

    # Retries and replays do not count, or the same few bad events would open the circuit again and again.
    if delivery.tries == 1 and not delivery.replay_id:
        gate.streak += 1
        gate.new_streak += (delivery.started_at or now) - delivery.ready_at <= LATELY
    if not 0 < destination.breaker_after <= gate.streak:
        return
    gate.catching_up = True
    if not gate.opened_at and now - gate.succeeded_at > LATELY:
        gate.opened_at = now
        if delivery.source != ALERTS:
            notices.add(tx, "circuit.opened", gate.name, _failure(result))


def _tell_if_failing_long(tx: Transaction, destination: Destination, gate: Gate, result: Result, now: float) -> None:
    if result.delivery.source == ALERTS:
        return
    gate.failing_since = gate.failing_since or now
    if now - gate.failing_since >= destination.failing_after and not gate.failing_told:
        gate.failing_told = True
        notices.add(tx, "destination.failing", gate.name, _failure(result) | {"failing_for": now - gate.failing_since})


def _failure(result: Result) -> dict[str, object]:
    return {"reason": result.outcome.reason, "http_status": result.outcome.http_status}
