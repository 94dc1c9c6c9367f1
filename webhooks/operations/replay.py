"""Starts, cancels and resumes replays. Workers carry them out: see `webhooks.replaying`."""

from typing import Any

import msgspec

from config.errors import Misuse, Problem
from webhooks import replaying
from webhooks.gateway import Gateway
from webhooks.planning import Plan
from webhooks.store import gates, journal, plans, replays, states
from webhooks.store.reports import jobs, overview
from webhooks.store.reports.jobs import Replay


def check(gateway: Gateway, plan: Plan, to: str | None = None) -> None:
    """Raises whatever `start` would."""
    if plan.action.verb != "replay":
        raise Problem("That plan is not for a replay.")
    if to := to or plan.to:
        gateway.destination(to)
    elif gone := next((name for name in plan.destinations if name not in gateway.settings.destinations), None):
        raise Misuse(
            f'Some of these are for "{gone}", which is no longer configured. '
            f"Replay those with --destination {gone} --to OTHER, and the rest by their --destination."
        )


def start(
    gateway: Gateway, plan: Plan, actor: str, *, to: str | None = None, rate: float | None = None, again: bool = False
) -> Replay:
    """The replay is a row before anything else, so it outlives whoever asked for it."""
    check(gateway, plan, to)
    options: dict[str, Any] = {"to": to or plan.to, "rate": rate, "again": again, "actor": actor}
    selection = msgspec.json.encode(plan.selection).decode()
    with gateway.database.write() as tx:
        plans.spend(tx, plan.id)
        replay_id = replays.create(
            tx, kind=plan.action.kind, plan_id=plan.id, selection=selection, count=plan.count, **options
        )
        journal.record(tx, actor, plan.action, plan.selection.describe(), plan.count)
    if not plan.parts.get("tasks"):  # only a worker can run those
        replaying.step(gateway, replay_id)
    return show(gateway, replay_id)


def show(gateway: Gateway, replay_id: int) -> Replay:
    return gateway.database.query(jobs.show_replay, replay_id)


def cancel(gateway: Gateway, replay_id: int, actor: str) -> Replay:
    """What has not been tried goes back to being a dead letter. What is in flight or retrying carries on."""
    replaying.plan_the_unplanned(gateway)  # which forgets the text that it searched for
    if not replaying.stop(gateway, replay_id, replays.CANCELLED, f"Cancelled by {actor}."):
        raise Problem(f"Replay {replay_id} has already ended.")
    with gateway.database.write() as tx:
        journal.record(tx, actor, "cancel replay", str(replay_id))
    return show(gateway, replay_id)


def resume(gateway: Gateway, replay_id: int, actor: str, rate: float | None = None) -> Replay:
    """Starts again with a new trial."""
    with gateway.database.write() as tx:
        job = replays.get(tx, replay_id, lock=True)
        forgotten = job.state == replays.CANCELLED and not job.plan_id and replays.selection(job).search
        if job.state == replays.FINISHED or forgotten:
            raise Problem(f"Replay {replay_id} has ended. Start a new one.")
        fresh: dict[str, Any] = {"trials": {}, "note": None, "finished_at": None, "next_at": 0, "lease_until": 0}
        replays.change(tx, replay_id, state=replays.RUNNING, rate=rate or job.rate, worked_at=tx.now(), **fresh)
        journal.record(tx, actor, "resume replay", str(replay_id))
    return show(gateway, replay_id)


def obstacle(gateway: Gateway, job: Replay) -> str | None:
    """Why a running replay stands still, where that will not pass in a moment."""
    with gateway.database.read() as tx:
        involved, outstanding = replays.trials(replays.get(tx, job.id)), replays.outstanding(tx, job.id)
        paused = [name for name, gate in gates.read_all(tx).items() if gate.paused and name in involved]
        if not overview.workers(tx):
            return "No worker is running."
    if paused:
        return f"{paused[0]} is paused. Run: hookline destinations resume {paused[0]}"
    if outstanding and outstanding.keys() <= {states.RETRYING, states.BLOCKED, states.AWAITING_ACK, states.WAITING}:
        return "What is pending waits for a retry, its turn or an acknowledgement: see `hookline deliveries list`."
    return None
