"""After the clock has stepped back, waits that began in what is now the future start again from the present."""

import sqlalchemy as sa

from webhooks.store import gates, requeuing, states
from webhooks.store.database import Transaction
from webhooks.store.dialects import among
from webhooks.store.tables import deliveries, expectations, marks, notices, replays

MARGIN = 1.0  # seconds; a smaller step is left to pass
BATCH = 2000

_d = deliveries.c
_BEGAN = sa.case((_d.started_at > _d.since, _d.started_at), else_=_d.since)
_GATE_TIMES = ("opened_at", "probe_at", "ramp_from", "tokens_at", "failing_since", "succeeded_at", "failed_at")


def deliveries_ahead(tx: Transaction, step: float) -> list[int]:
    """`step` is how far back the clock went, or 0 if that is not known."""
    now = tx.now()
    ahead = sa.select(_d.id).where(_d.state.in_(states.UNFINISHED), _d.due_at > now)
    return tx.values(ahead.where(_began_ahead(now) | _was_due(now, step)).limit(BATCH))


def rewind_deliveries(tx: Transaction, ids: list[int], step: float) -> None:
    tx.woken.update(requeuing.lock_and_find(tx, among(_d.id, ids)))
    now, these = tx.now(), deliveries.update().where(among(_d.id, ids))
    tx.run(these.where(_was_due(now, step)).values(due_at=now))
    times = {name: _d[name] - (_BEGAN - now) for name in ("due_at", "ready_at", "since", "started_at", "first_at")}
    tx.run(these.where(_began_ahead(now)).values(times))


def rewind_the_rest(tx: Transaction) -> None:
    now = tx.now()
    for name in sorted(name for name, gate in gates.read_all(tx).items() if _latest(gate) > now + MARGIN):
        with gates.held(tx, name) as gate:
            step = max(_latest(gate) - now, 0)
            for field in (*_GATE_TIMES, "stalled_since", "unstarted_since"):
                if at := getattr(gate, field):
                    setattr(gate, field, at - step)
    job, x, ahead = replays.c, expectations.c, now + MARGIN
    tx.run(replays.update().where(job.worked_at > ahead).values(worked_at=now, lease_until=0, next_at=now))
    waiting = expectations.update().where(x.state == "waiting", x.deadline > ahead, x.created_at > ahead)
    tx.run(waiting.values(deadline=x.deadline - (x.created_at - now), created_at=now))
    tx.run(marks.update().where(marks.c.at > ahead).values(at=now))
    tx.run(notices.update().where(notices.c.last_at > ahead).values(last_at=now, quiet_until=now))


def _began_ahead(now: float) -> sa.ColumnElement[bool]:
    return now + MARGIN < _BEGAN


def _was_due(now: float, step: float) -> sa.ColumnElement[bool]:
    """A retry that has waited since long before the step, and whose time had come."""
    return (_d.state + "" == states.RETRYING) & _d.due_at.between(now, now + step) & (_d.since < now - 10 * MARGIN)


def _latest(gate: gates.Gate) -> float:
    return max(gate.succeeded_at, gate.failed_at, gate.tokens_at)
