"""Work that is due, and has not been started for a minute, for no stated reason."""

import math

import sqlalchemy as sa

from config.settings import Destination
from webhooks.store import claiming, expectations, notices, replays, states
from webhooks.store.database import Transaction
from webhooks.store.expiring import Outlook
from webhooks.store.tables import replays as replay_table

PATIENCE = 60.0
_REAL_ATTEMPT = 5.0  # seconds; one that is handed back untried comes back sooner


def since(destination: Destination, outlook: Outlook, last_attempt_at: float, now: float) -> float | None:
    """Since when the destination has been stuck, if it is."""
    gate, earliest = outlook.gate, outlook.earliest
    ran_out_at = min(earliest[state] for state in (*states.IN_FLIGHT, states.AWAITING_ACK))
    if ran_out_at < now - PATIENCE:
        return ran_out_at
    retries_due = earliest[states.RETRYING] <= now or earliest[states.QUEUED] < math.inf
    if retries_due and not gate.paused and max(gate.unstarted_since or now, gate.ramp_from) < now - PATIENCE:
        return gate.unstarted_since

    started_at = earliest[states.RUNNING] - destination.timeout - claiming.LEASE_MARGIN
    if gate.paused or gate.opened_at or started_at < now - _REAL_ATTEMPT:
        return None
    due_at = min(earliest[lane] for lane in states.CLAIMABLE)
    if gate.stalled_since and (due_at <= now or any(earliest[state] < math.inf for state in states.IN_FLIGHT)):
        due_at = gate.stalled_since
    allowed_at = max(gate.ramp_from, gate.tokens_at + 1 / gate.rate(destination, now))
    idle_since = max(due_at, allowed_at, last_attempt_at)
    return idle_since if idle_since < now - PATIENCE else None


def others(tx: Transaction) -> list[str]:
    """What else should have moved."""
    by, job = tx.now() - PATIENCE, replay_table.c
    idle = tx.values(sa.select(job.id).where(job.state == replays.RUNNING, job.worked_at < by).order_by(job.id))
    found = [f"Replay {replay_id}" for replay_id in idle]
    found += ["Sending alerts"] if notices.any_due(tx, by) else []
    return found + (["Noticing overdue expectations"] if expectations.any_past(tx, by) else [])
