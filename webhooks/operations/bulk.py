"""Applies plans to discard, move and erase, and exports. Both run in the caller's process, in constant memory."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from config.errors import Problem
from config.settings import Destination
from config.units import counted
from webhooks import planning, replaying, routing
from webhooks.gateway import Gateway
from webhooks.planning import Action, Plan
from webhooks.spool import Spool
from webhooks.store import erasure, journal, plans, requeuing, scrubbing
from webhooks.store.database import Transaction
from webhooks.store.loading import event_ids, load_events
from webhooks.store.reports import details, paging
from webhooks.store.targets import SEARCH_PATIENCE, Targets

Change = Callable[[Transaction, list[Any]], int]
_FILES_PATIENCE = 10.0  # seconds for erased content to leave the stores' files
_ERASERS: dict[str, Change] = {
    "events": erasure.erase_events,
    "refused": erasure.erase_refused,
    "expectations": erasure.erase_expectations,
    "tasks": erasure.erase_tasks,
    "responses": erasure.erase_responses,
}


def apply(gateway: Gateway, plan: Plan, actor: str) -> int:
    """Returns how many it changed: at most what was counted, since some may have moved on."""
    changes = _changes(gateway, plan)
    with gateway.database.write() as tx:
        plans.spend(tx, plan.id)
    name, subject = plan.action + (f" to {plan.to}" if plan.to else ""), plan.selection.describe()
    total, entry = 0, None
    for kind, change in changes.items():
        for ids in planning.batches(gateway, plan, kind):
            began = time.monotonic()
            with gateway.database.write() as tx:
                changed = change(tx, ids)
                total += changed if plan.action is not Action.ERASE_EVENTS or kind == "events" else 0
                entry = journal.record(tx, actor, name, subject, total, replacing=entry)
            time.sleep(min(time.monotonic() - began, 0.05))  # the receiver gets its turn
    if plan.action is Action.ERASE_EVENTS and (remains := plan.out_of_reach + _erase_from_files(gateway)):
        raise Problem(f"Erased {counted(total, 'event')}, but the erasure is not complete. {' '.join(remains)}")
    return total


def export(gateway: Gateway, targets: Targets) -> Iterator[Any]:
    """Oldest first."""
    targets.selection.require()
    describe = details.letter_details if targets.kind == "dead_letters" else details.event_details

    def described() -> Iterator[Any]:
        with gateway.database.read(SEARCH_PATIENCE) as tx:
            cursor, query = None, targets.rows(tx)
        while True:
            with gateway.database.read(SEARCH_PATIENCE) as tx:
                found = describe(tx, paging.walk(tx, query, targets.key, cursor, 500))
            if not found:
                return
            yield from found
            cursor = str(found[-1].id)

    return described()


def _changes(gateway: Gateway, plan: Plan) -> dict[str, Change]:
    match plan.action:
        case Action.DISCARD_LETTERS:
            return dict.fromkeys(plan.parts, requeuing.discard_letters)
        case Action.DISCARD_DELIVERIES:
            return {"deliveries": requeuing.discard_deliveries}
        case Action.MOVE_DELIVERIES:
            return {"deliveries": partial(_move, gateway.destination(plan.to or ""))}
        case Action.ERASE_EVENTS:
            replaying.plan_the_unplanned(gateway)  # those still hold the text that they search for
            return _ERASERS
    raise Problem("That plan is for a replay.")


def _move(to: Destination, tx: Transaction, ids: list[int]) -> int:
    theirs = event_ids(tx, ids)
    events = load_events(tx, set(theirs.values()) if to.order_by else ())
    routes = {delivery_id: routing.forced_route(to, events.get(event_id)) for delivery_id, event_id in theirs.items()}
    return requeuing.move_deliveries(tx, routes, to.name)


def _erase_from_files(gateway: Gateway) -> list[str]:
    """Returns where erased content may remain."""
    spool, remains = Spool(gateway), []
    if not _soon(lambda: scrubbing.empty_log(gateway.database)):
        remains.append(f"A reader keeps old content in {gateway.database.file}-wal. Close it, and erase again.")
    if gateway.environment.redis_is_private and spool.left_in_files():
        if running := gateway.environment.up_is_running():
            gateway.broker.forget_deleted()
        if not (running and _soon(lambda: not spool.left_in_files())):
            remains.append("The private Redis has spooled events in its files. Erase again while `hookline up` runs.")
    return remains


def _soon(done: Callable[[], bool]) -> bool:
    give_up_at = time.monotonic() + _FILES_PATIENCE
    while not done():
        if time.monotonic() > give_up_at:
            return False
        time.sleep(0.1)
    return True
