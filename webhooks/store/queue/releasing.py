"""A replay's two changes of state: letting a batch go, and stopping, which takes back what has not been tried."""

from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from webhooks.model import states
from webhooks.model.event import Route
from webhooks.store import alert_outbox, replays
from webhooks.store.queue import destination_states, finishing, requeuing
from webhooks.store.replays import Job, Trial
from webhooks.store.sql.database import Transaction
from webhooks.store.sql.dialects import among, unindexed
from webhooks.store.sql.tables import dead_letters, deliveries, events

_d = deliveries.c
_letter = dead_letters.c


@dataclass(slots=True)
class Release:
    """What to do for one selected dead letter or event."""

    event_id: str
    position: int  # of the next one in the replay's plan
    revive: dict[int, Route] = field(default_factory=dict)  # by dead letter
    add: list[Route] = field(default_factory=list)
    home: str | None = None  # the dead letter's own destination
    skipped: bool = False

    @property
    def routes(self) -> list[Route]:
        return [*self.revive.values(), *self.add]


def release(tx: Transaction, seen: Job, items: list[Release], end: int, last: bool) -> None:
    """Closes dead letters and queues deliveries in one transaction, unless another task got there first.

    The items are what is left to do of the plan, up to position `end`.
    """
    involved = {route.destination for item in items for route in item.routes}
    destination_states.lock_all(tx, involved | {item.home for item in items if item.home})
    job = replays.get(tx, seen.id, lock=True)
    if (job.state, job.position, job.next_at) != (replays.RUNNING, seen.position, seen.next_at):
        return
    if job.kind == "events":
        _allow_for_history(tx, job, items)
    trials = replays.trials(job)
    taken = []
    for trial in trials.values():
        if trial.pending:  # its deliveries ended without a verdict, so it needs more
            trial.sent = trial.streak
    for item in items:
        theirs = [trials.setdefault(route.destination, Trial()) for route in item.routes]
        if any(trial.pending for trial in theirs):
            break
        for trial in theirs:
            trial.sent += 1
        taken.append(item)
    revive = {letter: route for item in taken for letter, route in item.revive.items()}
    queued = requeuing.revive(tx, revive, job.id, redirected=job.to is not None)
    queued += requeuing.add_routes(tx, {item.event_id: item.add for item in taken if item.add}, job.id)
    paced = sum(bool(item.routes) for item in taken)
    replays.change(
        tx,
        job.id,
        position=end if len(taken) == len(items) else taken[-1].position if taken else job.position,
        exhausted=last and len(taken) == len(items),
        trials=trials,
        queued=job.queued + queued,
        skipped=job.skipped + sum(item.skipped for item in taken),
        next_at=replays.credit_from(job, job.rate, tx.now()) + paced / job.rate if job.rate else 0,
    )


def stop(tx: Transaction, replay_id: int, state: str, note: str | None) -> bool:
    """False if it had already ended."""
    destination_states.lock_all(tx, replays.trials(replays.get(tx, replay_id)))
    job = replays.get(tx, replay_id, lock=True)
    if job.state not in (replays.RUNNING, replays.PAUSED) or job.state == state:
        return False
    change: dict[str, Any] = {"state": state, "note": note}
    if state != replays.PAUSED:
        change["finished_at"] = tx.now()
    if state != replays.FINISHED:  # on resuming it starts over, and finds what is left
        _take_back(tx, replay_id)
        change |= {"position": 0, "exhausted": False, "skipped": 0}
    elif job.kind == "dead_letters":  # someone else took the rest
        change["skipped"] = max(job.count - job.queued, 0)
    replays.change(tx, replay_id, **change)
    if state == replays.PAUSED or (state == replays.FINISHED and job.count > 1):
        tally = {"state": state, "delivered": job.delivered, "failed": job.failed}
        alert_outbox.add(tx, "replay.finished", str(replay_id), tally | {"note": f" {note}." if note else ""})
    return True


def _allow_for_history(tx: Transaction, job: Job, items: list[Release]) -> None:
    """A destination that has the event is skipped, and one where it is a dead letter gets that replayed."""
    ids = [item.event_id for item in items]
    sent = sa.select(_d.event_id, _d.destination, _d.replay_id, _d.started_at).where(among(_d.event_id, ids))
    rows = tx.all(sent.where(unindexed(_d.state) != states.DISCARDED))
    had = {(row.event_id, row.destination) for row in rows}
    done = {(r.event_id, r.destination) for r in rows if r.replay_id == job.id or (r.started_at or 0) > job.created_at}
    dead = sa.select(_letter.event_id, _letter.destination, _letter.id).where(among(_letter.event_id, ids))
    letters = {
        (row.event_id, row.destination): row.id for row in tx.all(dead.where(unindexed(_letter.state) == states.OPEN))
    }
    for item in items:
        wanted = {(item.event_id, route.destination): route for route in item.add}
        left = {pair: route for pair, route in wanted.items() if pair not in done}
        item.revive = {letters[pair]: route for pair, route in left.items() if pair in letters}
        item.add = [route for pair, route in left.items() if pair not in letters and (job.again or pair not in had)]
        item.skipped = not item.routes and len(left) == len(wanted)


def _take_back(tx: Transaction, replay_id: int) -> None:
    """Those that were dead letters become so again. Those that the replay made are unmade."""
    untried = (_d.replay_id == replay_id, _d.state.in_((states.REPLAYING, states.BLOCKED)), _d.first_at.is_(None))
    for found in requeuing.lock_and_find(tx, *untried).values():
        finishing.leave(tx, found, states.DEAD)
        theirs = (
            among(_letter.event_id, {d.event_id for d in found}),
            among(_letter.delivery_id, [d.id for d in found]),
        )
        reopen = dead_letters.update().where(*theirs, _letter.replay_id == replay_id)
        reopen = reopen.values(state=states.OPEN, closed_at=None, replay_id=None)
        homes = dict(tx.all(reopen.returning(_letter.delivery_id, _letter.destination)))
        this = deliveries.update().where(_d.id == sa.bindparam("delivery"))
        tx.run_each(this, [{"delivery": delivery_id, "destination": home} for delivery_id, home in homes.items()])
        made = [delivery for delivery in found if delivery.id not in homes]
        tx.run(deliveries.delete().where(among(_d.id, [delivery.id for delivery in made])))
        tx.run(events.update().where(among(events.c.id, [d.event_id for d in made])).values(routes=events.c.routes - 1))
        replays.tally(tx, replay_id, queued=-len(found))
