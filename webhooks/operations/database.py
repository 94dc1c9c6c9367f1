"""The database as a whole, and the names that it has seen."""

from collections.abc import Iterator
from typing import Any

from webhooks.model.errors import suggest
from webhooks.operations.inputs import Selection
from webhooks.runtime import Runtime
from webhooks.store.queue import destination_states
from webhooks.store.reports import overview
from webhooks.store.sql import schema


def migrate(runtime: Runtime, *, wait: bool = False) -> None:
    if wait:
        schema.wait_for(runtime.database)
    schema.migrate(runtime.database)


def require_migrated(runtime: Runtime) -> None:
    schema.check(runtime.database)


def require_answering(runtime: Runtime) -> None:
    with runtime.database.read(patience=1.5) as tx:
        overview.workers(tx)


def unknown_names(runtime: Runtime, chosen: Selection) -> Iterator[str]:
    """Warnings, since a misspelt name would otherwise look like an all-clear."""
    if not (chosen.destination or chosen.source):
        return
    with runtime.database.read() as tx:
        known: dict[str, dict[str, Any]] = {
            "destination": destination_states.read_all(tx),
            "source": overview.last_seen(tx, "accepted", "refused"),
        }
    for what, names in known.items():
        if (name := getattr(chosen, what)) and names and name not in names:
            yield f'Nothing has been recorded for the {what} "{name}". {suggest(name, names)}'
