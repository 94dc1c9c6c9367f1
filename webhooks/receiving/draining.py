"""Moves spooled events into the database. Web processes and workers both do it."""

from typing import TYPE_CHECKING

from webhooks.model.event import Arrival
from webhooks.store.queue import accepting
from webhooks.store.sql.database import Database
from webhooks.system import log

if TYPE_CHECKING:
    from webhooks.broker.spool import Spool


def drain_some(spool: "Spool", database: Database, patience: float = 10) -> bool:
    """Says whether more are left. The event id makes a second move do nothing."""

    def store(arrivals: list[Arrival]) -> bool:
        with database.write(patience) as tx:
            moved = accepting.accept_once(tx, arrivals)
        log.lines("info", "moved from the spool", ({"event_id": one.id, "duplicate": one.duplicate} for one in moved))
        return bool(moved)

    return spool.move_oldest(store)


def drain(spool: "Spool", database: Database) -> None:
    while drain_some(spool, database):
        pass
