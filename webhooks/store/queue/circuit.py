"""The circuit: what a destination's answers say about it, and how far that slows it.

From inside a run of failures, a broken app and a run of bad events look alike. Only trying other events tells them
apart, so a destination is slowed and never stopped, and one success ends it.
"""

from enum import Enum

from config.settings import ALERTS, Destination
from webhooks.model import retry_policy
from webhooks.model.delivery import Result, Verdict
from webhooks.store import alert_outbox
from webhooks.store.queue.destination_states import RAMP_SECONDS, DestinationState
from webhooks.store.sql.database import Transaction

LATELY = 5.0  # seconds for which a success shows that the app is up, and for which an event is new
GAP = 0.125  # seconds between probes, which leaves room for jitter under ten a second
MOST_PROBES = 10  # in flight
_PATIENCE = 10  # times `breaker_after`: the failures in a row that outweigh a recent success


class Slowed(Enum):
    NOTHING = "nothing"
    BACKLOG = "backlog"  # new events still go at once
    EVERYTHING = "everything"


def slowed(destination: Destination, state: DestinationState, now: float) -> Slowed:
    if not destination.breaker_after or not (state.failing or state.opened_at):
        return Slowed.NOTHING
    many = destination.breaker_after * _PATIENCE
    if state.opened_at or state.new_streak >= many:
        return Slowed.EVERYTHING
    if state.streak >= many or now - state.succeeded_at > LATELY:
        return Slowed.BACKLOG
    return Slowed.NOTHING


def probe_gap(destination: Destination, state: DestinationState) -> float:
    """Failures that take long are spread over that time, or the probes would all hang together and none be left."""
    usual = destination.breaker_cooldown if state.opened_at else GAP
    return max(usual, state.failure_took / MOST_PROBES)


def observe(tx: Transaction, destination: Destination, state: DestinationState, result: Result, now: float) -> None:
    outcome = result.outcome
    if outcome.verdict is Verdict.RELEASED:
        state.stalled_since = state.stalled_since or now
        return
    state.stalled_since = None
    if not retry_policy.reached(outcome):
        return
    if outcome.verdict not in (Verdict.FAILED, Verdict.REJECTED):
        _note_success(tx, state, result, now)
        return
    _tell_if_failing_long(tx, destination, state, result, now)
    if retry_policy.counts_against(outcome):
        _note_failure(tx, destination, state, result, now)


def close(state: DestinationState, now: float) -> None:
    """The ramp is never longer than the outage was, so a blip costs about its own length."""
    outage = now - (state.opened_at or now)
    state.ramp_from = max(state.ramp_from, now - max(RAMP_SECONDS - outage, 0))
    state.opened_at = None
    state.hastening = True


def _note_success(tx: Transaction, state: DestinationState, result: Result, now: float) -> None:
    if state.failing or now - state.succeeded_at > 1:  # or every commit would write this row
        state.succeeded_at = max(now, state.failed_at)
    state.streak = state.new_streak = 0
    state.probe_at = 0
    state.failing_since = None
    state.failing_told = False
    if state.opened_at:
        if result.delivery.source != ALERTS:
            alert_outbox.add(tx, "circuit.closed", state.name, {"open_for": now - state.opened_at})
        close(state, now)
        tx.woken.add(state.name)


def _note_failure(
    tx: Transaction, destination: Destination, state: DestinationState, result: Result, now: float
) -> None:
    delivery = result.delivery
    outcome = result.outcome
    state.failed_at = max(now, state.succeeded_at + 1e-6)  # one commit can hold a success and then a failure
    state.failure_took = result.duration
    state.last_reason = outcome.reason
    state.last_status = outcome.http_status
    if outcome.http_status in (429, 503) and outcome.wait:
        state.ramp_from = max(state.ramp_from, now + min(outcome.wait, destination.backoff_max))

    # Retries and replays do not count, or the same few bad events would open the circuit again and again.
    if delivery.tries == 1 and not delivery.replay_id:
        state.streak += 1
        state.new_streak += (delivery.started_at or now) - delivery.ready_at <= LATELY
    if not 0 < destination.breaker_after <= state.streak:
        return
    state.catching_up = True
    if not state.opened_at and now - state.succeeded_at > LATELY:
        state.opened_at = now
        if delivery.source != ALERTS:
            alert_outbox.add(tx, "circuit.opened", state.name, _failure(result))


def _tell_if_failing_long(
    tx: Transaction, destination: Destination, state: DestinationState, result: Result, now: float
) -> None:
    if result.delivery.source == ALERTS:
        return
    state.failing_since = state.failing_since or now
    if now - state.failing_since >= destination.failing_after and not state.failing_told:
        state.failing_told = True
        alert_outbox.add(
            tx, "destination.failing", state.name, _failure(result) | {"failing_for": now - state.failing_since}
        )


def _failure(result: Result) -> dict[str, object]:
    return {"reason": result.outcome.reason, "http_status": result.outcome.http_status}
