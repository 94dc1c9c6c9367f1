"""List, show, count, export, replay and erase events."""

from collections.abc import Iterator
from typing import Annotated

from webhooks.model.text import printable
from webhooks.operations import plans, replays
from webhooks.operations.declaring import bulk, operation
from webhooks.operations.inputs import Elsewhere, Limit, Rate, Selection, Text, Typed
from webhooks.operations.plans import Plan
from webhooks.replaying import plan as replay_plan
from webhooks.runtime import Runtime
from webhooks.store.bulk.targets import Targets
from webhooks.store.reports import details, lists, summaries
from webhooks.store.reports.paging import Page

Again = Annotated[bool, Typed(bool, about="Also send to destinations that already have the event.")]


@operation("events list", "GET /events", "read")
def list_events(
    runtime: Runtime, filters: Selection, limit: Limit = 50, cursor: Text | None = None
) -> Page[lists.EventRow]:
    """List events, newest first."""
    return runtime.database.query(lists.list_events, filters, limit, cursor)


@operation("events show ID", "GET /events/{id}", "read")
def show_event(runtime: Runtime, id: str) -> details.EventDetail:
    """Show an event with its deliveries and every attempt."""
    return runtime.database.query(details.show_event, printable(id))


@operation("events summary", "GET /events/summary", "read")
def summarize_events(runtime: Runtime, filters: Selection) -> summaries.Books:
    """Balance the books: every accepted event against what became of it. The command exits 1 if any is missing."""
    return runtime.database.query(summaries.books, filters)


@operation("events export", "GET /events/export", "admin")
def export_events(runtime: Runtime, chosen: Selection) -> Iterator[details.EventDetail]:
    """Export events with their history as JSON Lines, oldest first."""
    return plans.export(runtime, Targets("events", chosen, erased_too=True), details.event_details)


def plan_replay(runtime: Runtime, chosen: Selection, to: Elsewhere = None, keep: bool = True) -> Plan:
    if named := to or chosen.destination:
        runtime.settings.destination(named)
    return replay_plan.make(runtime.database, "events", chosen, to, keep=keep)


@bulk("events replay", "POST /events/replay", "operate", action="replay events", plan=plan_replay, check=replays.check)
def replay_events(runtime: Runtime, plan: Plan, actor: str, rate: Rate = None, again: Again = False) -> replays.Started:
    """Send stored events through today's routes."""
    return replays.Started(plan.count, replays.start(runtime, plan, actor, rate=rate, again=again))
