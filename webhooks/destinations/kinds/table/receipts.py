"""`hookline_receipts`, beside the user's table: which event wrote what, noted in the same transaction as its rows.

It lets a repeated delivery add no rows, and gives a tie in `upsert_if_newer` to the later arrival.
"""

import time
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from webhooks.model.errors import Unavailable
from webhooks.store.sql import dialects
from webhooks.store.sql.tables import Name

LIFETIME = 90 * 86400
_PURGED = 1000  # at a time


class Receipts:
    def __init__(self, schema: str | None) -> None:
        self._table = sa.Table(
            "hookline_receipts",
            sa.MetaData(),
            sa.Column("digest", Name, primary_key=True),
            sa.Column("event_id", Name, nullable=False),
            sa.Column("written_at", sa.Double, nullable=False, index=True),
            schema=schema,
        )
        self._purge_at = 0.0

    def create(self, connection: sa.Connection) -> None:
        if sa.inspect(connection).has_table(self._table.name, self._table.schema):
            return
        try:
            dialects.lock(connection, "receipts")
            self._table.create(connection, checkfirst=True)
        except sa.exc.ProgrammingError as error:
            statement = " ".join(str(sa.schema.CreateTable(self._table).compile(connection)).split())
            raise Unavailable(
                f"{self._table.fullname} cannot be made: {dialects.first_line(error)}. "
                f"Make it, and let Hookline read and change it: {statement}"
            ) from None

    def first(self, connection: sa.Connection, events: Mapping[str, str]) -> set[str]:
        """Notes each digest with its event, and returns those that had not been noted."""
        return self._note(connection, events, self._insert(connection).on_conflict_do_nothing())

    def latest(self, connection: sa.Connection, events: Mapping[str, str]) -> set[str]:
        """Returns the digests that no later event has been noted for."""
        insert = self._insert(connection)
        later = insert.excluded.event_id >= self._table.c.event_id
        changes = {"event_id": insert.excluded.event_id, "written_at": insert.excluded.written_at}
        return self._note(
            connection, events, insert.on_conflict_do_update(index_elements=["digest"], set_=changes, where=later)
        )

    def _insert(self, connection: sa.Connection) -> Any:
        return dialects.insert(connection, self._table).returning(self._table.c.digest)

    def _note(self, connection: sa.Connection, events: Mapping[str, str], insert: sa.Insert) -> set[str]:
        now = time.time()
        if now > self._purge_at:
            self._purge(connection, now)
        rows = [{"digest": digest, "event_id": events[digest], "written_at": now} for digest in sorted(events)]
        return set(connection.execute(insert, rows).scalars()) if rows else set()

    def _purge(self, connection: sa.Connection, now: float) -> None:
        old = sa.select(self._table.c.digest).where(self._table.c.written_at < now - LIFETIME).limit(_PURGED)
        purged = connection.execute(self._table.delete().where(self._table.c.digest.in_(old))).rowcount
        self._purge_at = now + (0 if purged == _PURGED else 600)
