"""The API's operations. Each calls the function that the CLI calls."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from flask import request

from config import units, values
from config.errors import Misuse
from webhooks import documents, planning
from webhooks.message import Message, tracing
from webhooks.operations import bulk, checkup, flow, publishing, replay, status, trial
from webhooks.planning import Action
from webhooks.store.records import Receipt
from webhooks.store.reports import details, jobs, lists, summaries, waits
from webhooks.store.reports.paging import Page
from webhooks.store.targets import Targets
from webhooks.web.access import client_address, gateway, require_publishable
from webhooks.web.api import shapes
from webhooks.web.api.endpoints import blueprint, endpoint
from webhooks.web.api.shapes import Chosen, Count, ExportFilters, Filters, Id, Name, Pace, PagedFilters, Paging

__all__ = ["blueprint"]
T = TypeVar("T")


@endpoint("GET", "/status")
def get_status() -> status.Status:
    """Destinations, sources, workers and problems."""
    return status.read(gateway())


@endpoint("GET", "/check")
def check() -> list[checkup.Finding]:
    """Try the loaded configuration's handlers and tables, the database and Redis."""
    return checkup.run(gateway())


@endpoint("POST", "/events", for_publishers=True)
def publish(body: shapes.Publish) -> Receipt:
    """Publish an event, with no signature."""
    require_publishable(body.source)
    key = documents.key(body.idempotency_key) or request.headers.get("idempotency-key")
    delay = shapes.seconds("delay", body.delay)
    event = publishing.arrival(gateway(), body.source, _message(body), type=body.type, delay=delay, key=key)
    return publishing.publish(gateway(), event)


@endpoint("POST", "/events/explain")
def explain(body: shapes.Publish) -> trial.Explanation:
    """Show where an event would go, and as what."""
    return trial.explain(gateway(), gateway().source(body.source), _message(body), body.type)


@endpoint("GET", "/events")
def list_events(query: PagedFilters) -> Page[lists.EventRow]:
    """List events, newest first."""
    return _read(lists.list_events, query.chosen(), query.limit, query.cursor)


@endpoint("GET", "/events/summary")
def summarize_events(query: Filters) -> summaries.Books:
    """Balance the books."""
    return _read(summaries.books, query.chosen())


@endpoint("GET", "/events/export")
def export_events(query: ExportFilters) -> Iterator[details.EventDetail]:
    """Export events with their history, oldest first."""
    return bulk.export(gateway(), Targets("events", query.chosen(), erased_too=True))


@endpoint("GET", "/events/{id}")
def show_event(id: str) -> details.EventDetail:
    """One event, with its deliveries and attempts."""
    return _read(details.show_event, id)


@endpoint("POST", "/events/replay")
def replay_events(body: shapes.ReplayEvents) -> shapes.Started:
    """Send stored events through today's routes."""
    return _replay(Action.REPLAY_EVENTS, body, again=body.again)


@endpoint("POST", "/events/erase")
def erase_events(body: Chosen) -> Count:
    """Remove every copy of these events' content."""
    return _change(Action.ERASE_EVENTS, body)


@endpoint("GET", "/deliveries")
def list_deliveries(query: PagedFilters) -> Page[lists.DeliveryRow]:
    """List unfinished deliveries, newest first."""
    return _read(lists.list_deliveries, query.chosen(), query.limit, query.cursor)


@endpoint("GET", "/deliveries/summary")
def summarize_deliveries(query: Filters) -> list[summaries.DeliveryGroup]:
    """Count unfinished deliveries by destination, state and last failure."""
    return _read(summaries.delivery_groups, query.chosen())


@endpoint("POST", "/deliveries/move")
def move_deliveries(body: shapes.Move) -> Count:
    """Send waiting deliveries to another destination."""
    return _change(Action.MOVE_DELIVERIES, body, body.to)


@endpoint("POST", "/deliveries/discard")
def discard_deliveries(body: Chosen) -> Count:
    """Cancel waiting deliveries."""
    return _change(Action.DISCARD_DELIVERIES, body)


@endpoint("GET", "/dead-letters")
def list_dead_letters(query: PagedFilters) -> Page[lists.LetterRow]:
    """List open dead letters, newest first."""
    return _read(lists.list_letters, query.chosen(), query.limit, query.cursor)


@endpoint("GET", "/dead-letters/summary")
def summarize_dead_letters(query: Filters) -> list[summaries.LetterGroup]:
    """Count open dead letters by destination and cause."""
    return _read(summaries.letter_groups, query.chosen())


@endpoint("GET", "/dead-letters/export")
def export_dead_letters(query: ExportFilters) -> Iterator[details.LetterDetail]:
    """Export dead letters with their history, oldest first."""
    return bulk.export(gateway(), Targets("dead_letters", query.chosen()))


@endpoint("GET", "/dead-letters/{id}")
def show_dead_letter(id: Id) -> details.LetterDetail:
    """One dead letter, with its request and attempts."""
    return _read(details.show_letter, str(id))


@endpoint("POST", "/dead-letters/replay")
def replay_dead_letters(body: shapes.ReplayLetters) -> shapes.Started:
    """Deliver dead letters again."""
    return _replay(Action.REPLAY_LETTERS, body)


@endpoint("POST", "/dead-letters/discard")
def discard_dead_letters(body: Chosen) -> Count:
    """Close dead letters without delivering them."""
    return _change(Action.DISCARD_LETTERS, body)


@endpoint("POST", "/plans")
def make_plan(body: shapes.MakePlan) -> planning.Plan:
    """Count what a bulk change would change, and keep that for a day."""
    return planning.make(gateway(), body.action, body.chosen(), body.to)


@endpoint("POST", "/plans/{id}/apply")
def apply_plan(id: Id, body: shapes.ApplyPlan) -> shapes.Started:
    """Change what the plan counted, and nothing else."""
    plan = planning.load(gateway(), id)
    if plan.action.verb != "replay":
        if body != shapes.ApplyPlan():
            raise Misuse("Only a replay takes `rate` or `again`.")
        return shapes.Started(bulk.apply(gateway(), plan, _actor()))
    return shapes.Started(plan.count, replay.start(gateway(), plan, _actor(), rate=_rate(body.rate), again=body.again))


@endpoint("GET", "/replays")
def list_replays(query: Paging) -> Page[jobs.Replay]:
    """List replays, newest first."""
    return _read(jobs.list_replays, query.limit, query.cursor)


@endpoint("GET", "/replays/{id}")
def show_replay(id: Id) -> jobs.Replay:
    """One replay's progress."""
    return replay.show(gateway(), id)


@endpoint("POST", "/replays/{id}/cancel")
def cancel_replay(id: Id) -> jobs.Replay:
    """Stop a replay."""
    return replay.cancel(gateway(), id, _actor())


@endpoint("POST", "/replays/{id}/resume")
def resume_replay(id: Id, body: Pace) -> jobs.Replay:
    """Go on with a paused or cancelled replay."""
    return replay.resume(gateway(), id, _actor(), _rate(body.rate))


@endpoint("POST", "/destinations/{name}/pause")
def pause_destination(name: Name) -> dict[str, bool]:
    """Stop delivering to a destination."""
    flow.pause(gateway(), name, _actor())
    return {"paused": True}


@endpoint("POST", "/destinations/{name}/resume")
def resume_destination(name: Name, body: Pace) -> dict[str, bool]:
    """Deliver to a destination again."""
    flow.resume(gateway(), name, _actor(), _rate(body.rate))
    return {"paused": False}


@endpoint("POST", "/destinations/{name}/retry")
def retry_destination(name: Name, body: Pace) -> Count:
    """Make a destination's waiting retries due now."""
    return Count(flow.retry(gateway(), name, _actor(), _rate(body.rate)))


@endpoint("GET", "/refused")
def list_refused(query: shapes.RefusedQuery) -> Page[jobs.RefusedRow]:
    """List refused requests, newest first."""
    return _read(jobs.list_refused, query.source, query.limit, query.cursor)


@endpoint("POST", "/refused/{source}/recheck")
def recheck_refused(source: Name) -> publishing.Recheck:
    """Admit the refused requests that verify now."""
    return publishing.recheck(gateway(), source, _actor())


@endpoint("POST", "/expectations", for_publishers=True)
def expect(body: shapes.Expect) -> waits.Expectation:
    """Say that a webhook should come."""
    return publishing.expect(gateway(), body.source, str(body.key), shapes.seconds("within", body.within), body.type)


@endpoint("GET", "/expectations")
def list_expectations(query: shapes.ExpectationQuery) -> Page[waits.Expectation]:
    """List expectations, newest first."""
    return _read(waits.list_expectations, query.source, query.state, query.limit, query.cursor)


@endpoint("GET", "/expectations/summary")
def summarize_expectations(query: shapes.BySource) -> list[waits.SourceDelays]:
    """Each source's delays, and how many webhooks never arrived."""
    return _read(waits.delays, query.source)


@endpoint("GET", "/actions")
def list_actions(query: Paging) -> Page[jobs.Action]:
    """Who replayed, discarded or erased what, newest first."""
    return _read(jobs.list_actions, query.limit, query.cursor)


def _read(report: Callable[..., T], *arguments: Any) -> T:
    return gateway().database.query(report, *arguments)


def _actor() -> str:
    return f"API from {client_address()}"


def _rate(text: str | None) -> float | None:
    return values.given("rate", units.rate, text)


def _message(event: shapes.Publish) -> Message:
    return Message(
        {"content-type": "application/json"} | tracing(request.environ["hookline.headers"]), bytes(event.body)
    )


def _change(action: Action, body: Chosen, to: str | None = None) -> Count:
    plan = planning.make(gateway(), action, body.chosen(), to, keep=not body.dry_run)
    return Count(plan.count if body.dry_run else bulk.apply(gateway(), plan, _actor()))


def _replay(action: Action, body: shapes.ReplayLetters, again: bool = False) -> shapes.Started:
    rate = _rate(body.rate)
    plan = planning.make(gateway(), action, body.chosen(), body.to, keep=not body.dry_run)
    replay.check(gateway(), plan)
    job = None if body.dry_run else replay.start(gateway(), plan, _actor(), rate=rate, again=again)
    return shapes.Started(plan.count, job)
