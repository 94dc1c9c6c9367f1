"""`events`."""

import click

from webhooks.log import printable
from webhooks.operations import bulk
from webhooks.planning import Action
from webhooks.store.reports import details, lists, summaries
from webhooks.store.selection import Selection
from webhooks.store.targets import Targets
from workers.cli import details as printing
from workers.cli import options, output, plans, replays


@click.group()
def events() -> None:
    """List, show, count, export, replay and erase events."""


@events.command("list")
@options.limit
@options.selecting(ids=False)
def list_(chosen: Selection, limit: int) -> None:
    """List events, newest first."""
    columns = "id received_at:received source type destinations"
    output.listing(lambda *at: options.read(lists.list_events, chosen, *at), limit, columns, "No events.")


@events.command()
@click.argument("event_id", metavar="ID")
@output.json_option
def show(event_id: str) -> None:
    """Show an event with its deliveries and every attempt."""
    found = options.read(details.show_event, printable(event_id))
    output.show(found, lambda: printing.event(found))


@events.command()
@options.selecting(ids=False)
def summary(chosen: Selection) -> None:
    """Balance the books: every accepted event against what became of it. Exits 1 if anything is missing."""
    books = options.read(summaries.books, chosen)

    def for_people() -> None:
        output.facts(
            (name, getattr(books, name)) for name in ("accepted", "duplicate", "refused", "unrouted", "erased")
        )
        output.say()
        output.table(books.destinations, "destination delivered waiting dead discarded erased", "No deliveries.")
        verdict = "all are accounted for" if books.balanced else f"{books.missing:,} ARE MISSING"
        output.say(f"\nDeliveries owed: {books.routed:,}, and {verdict}.", fg="green" if books.balanced else "red")

    output.show(books, for_people)
    raise SystemExit(0 if books.balanced else 1)


@events.command()
@options.selecting(ids=True)
def export(chosen: Selection) -> None:
    """Print events with their history as JSON Lines, oldest first."""
    output.export(bulk.export(options.gateway(), Targets("events", chosen, erased_too=True)))


@events.command()
@click.option("--again", is_flag=True, help="Also send to destinations that already have the event.")
@replays.replay_options
def replay(**arguments: object) -> None:
    """Send stored events through today's routes."""
    replays.start(Action.REPLAY_EVENTS, **arguments)  # type: ignore[arg-type]


@events.command()
@plans.caution
@options.selecting(ids=True)
def erase(chosen: Selection, dry_run: bool, yes: bool) -> None:
    """Remove every copy of these events' content, and cancel their deliveries. This cannot be undone."""
    plans.change(Action.ERASE_EVENTS, chosen, dry_run, yes)
