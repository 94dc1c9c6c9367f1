"""`deliveries`."""

import click

from webhooks.planning import Action
from webhooks.store.reports import lists, summaries
from webhooks.store.selection import Selection
from workers.cli import options, output, plans


@click.group()
def deliveries() -> None:
    """See, move or discard unfinished work."""


@deliveries.command("list")
@options.limit
@options.selecting(ids=False)
def list_(chosen: Selection, limit: int) -> None:
    """List unfinished deliveries, newest first, each with its last error and next attempt."""
    columns = "id event_id:event destination state attempt_count:attempts next_attempt_at:next last_error"
    output.listing(lambda *at: options.read(lists.list_deliveries, chosen, *at), limit, columns, "Nothing is waiting.")


@deliveries.command()
@options.selecting(ids=False)
def summary(chosen: Selection) -> None:
    """Count unfinished deliveries by destination, state and last failure."""
    groups = options.read(summaries.delivery_groups, chosen)
    columns = "destination state reason http_status:status count oldest next_at:next"
    output.show(groups, lambda: output.table(groups, columns, "Nothing is waiting."))


@deliveries.command()
@click.option("--to", required=True, metavar="DESTINATION")
@plans.caution
@options.selecting(ids=True)
def move(chosen: Selection, to: str, dry_run: bool, yes: bool) -> None:
    """Send waiting deliveries to another destination, such as after a rename."""
    plans.change(Action.MOVE_DELIVERIES, chosen, dry_run, yes, to)


@deliveries.command()
@plans.caution
@options.selecting(ids=True)
def discard(chosen: Selection, dry_run: bool, yes: bool) -> None:
    """Cancel waiting deliveries. Their events stay until retention removes them."""
    plans.change(Action.DISCARD_DELIVERIES, chosen, dry_run, yes)
