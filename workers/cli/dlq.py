"""`dlq`."""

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
def dlq() -> None:
    """List, show, replay, discard and export dead letters."""


@dlq.command("list")
@options.limit
@options.selecting(ids=False)
def list_(chosen: Selection, limit: int) -> None:
    """List open dead letters, newest first. Management tasks' are listed with --reason task_error."""
    columns = "id event_id:event source type destination reason http_status:status failed_at:failed"
    columns += " task" if chosen.reason == "task_error" else ""
    output.listing(lambda *at: options.read(lists.list_letters, chosen, *at), limit, columns, "No dead letters.")


@dlq.command()
@click.argument("letter_id", metavar="ID")
@output.json_option
def show(letter_id: str) -> None:
    """Show a dead letter with its request and every attempt."""
    found = options.read(details.show_letter, printable(letter_id))
    output.show(found, lambda: printing.letter(found))


@dlq.command()
@options.selecting(ids=False)
def summary(chosen: Selection) -> None:
    """Count open dead letters by destination and cause."""
    groups = options.read(summaries.letter_groups, chosen)
    columns = "destination reason http_status:status count first last"
    output.show(groups, lambda: output.table(groups, columns, "No dead letters."))


@dlq.command()
@replays.replay_options
def replay(**arguments: object) -> None:
    """Deliver dead letters again, oldest first, each with a fresh retry budget."""
    replays.start(Action.REPLAY_LETTERS, **arguments)  # type: ignore[arg-type]


@dlq.command()
@plans.caution
@options.selecting(ids=True)
def discard(chosen: Selection, dry_run: bool, yes: bool) -> None:
    """Close dead letters without delivering them. Their events stay until retention removes them."""
    plans.change(Action.DISCARD_LETTERS, chosen, dry_run, yes)


@dlq.command()
@options.selecting(ids=True)
def export(chosen: Selection) -> None:
    """Print dead letters with their history as JSON Lines, oldest first."""
    output.export(bulk.export(options.gateway(), Targets("dead_letters", chosen)))
