"""Connections and transactions."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from webhooks.model.delivery import Ending
from webhooks.model.errors import Problem, Unavailable
from webhooks.store.sql import dialects, disk, wal
from webhooks.store.sql.disk import Disk
from webhooks.store.sql.tables import counts
from webhooks.system import nonblocking

T = TypeVar("T")
_COUNT = dialects.Bulk(
    counts,
    "minute metric subject value last_at",
    "(minute, metric, subject) DO UPDATE "
    "SET value = hookline_counts.value + excluded.value, last_at = excluded.last_at",
)


class Transaction:
    def __init__(self, connection: sa.Connection, now: Callable[[], float], on_disk: Disk | None) -> None:
        self.connection = connection
        self.now = now
        self._disk = on_disk
        self.counts: Counter[tuple[str, str]] = Counter()  # (metric, subject), written with the commit
        self.woken: set[str] = set()  # destinations that have new work, told after the commit
        self.endings: list[Ending] = []  # told after the commit too
        self.last_writes: dict[dialects.Bulk, dict[Any, tuple[Any, ...]]] = {}  # rows by their key

    def run(self, statement: sa.Executable, /, **values: Any) -> int:
        """Returns how many rows changed."""
        return int(self.connection.execute(statement, values).rowcount)

    def run_each(self, statement: sa.Executable, rows: Sequence[dict[str, Any]]) -> None:
        if rows:
            self.connection.execute(statement, rows)

    def all(self, statement: sa.Executable, /, **values: Any) -> list[Any]:
        return list(self.connection.execute(statement, values).all())

    def one(self, statement: sa.Executable, /, **values: Any) -> Any:
        """The first row, or None."""
        return next(iter(self.all(statement, **values)), None)

    def value(self, statement: sa.Executable, /, **values: Any) -> Any:
        row = self.one(statement, **values)
        return row[0] if row else None

    def values(self, statement: sa.Executable, /, **values: Any) -> list[Any]:
        return [row[0] for row in self.all(statement, **values)]

    def stream(self, statement: sa.Executable, size: int) -> Iterator[Sequence[Any]]:
        """Rows, this many at a time, without holding all of them."""
        with self.connection.execute(statement, execution_options={"yield_per": size}) as result:
            yield from result.partitions(size)

    def require_room(self, size: int) -> None:
        """For what comes from outside. Raises DiskFull if SQLite could not take it and still delete things."""
        if not self._disk or self._disk.free > disk.AMPLE:
            return
        page, pages, unused = (
            self.value(sa.text(f"PRAGMA {name}")) for name in ("page_size", "page_count", "freelist_count")
        )
        growth = (pages - unused) * page + size - self._disk.file.stat().st_size  # once the log is copied in
        self._disk.require(growth + max(size - wal.size(self._disk.file), 0))

    def insert(self, table: sa.Table) -> Any:
        return dialects.insert(self.connection, table)

    def lock(self, name: str) -> None:
        dialects.lock(self.connection, name)

    def commit(self) -> None:
        # Rows that everyone shares are locked last and in order, so that they cannot be part of a deadlock.
        for write, rows in self.last_writes.items():
            write(self.connection, [rows[key] for key in sorted(rows)])
        now = self.now()
        changed = sorted((key, value) for key, value in self.counts.items() if value)
        _COUNT(self.connection, [(minute, *key, n, now) for minute in (0, int(now // 60)) for key, n in changed])
        self.connection.commit()


class Database:
    def __init__(self, url: str, after_commit: Callable[[Transaction], None] = lambda transaction: None) -> None:
        self.url = dialects.parse_url(url, "DATABASE_URL")
        self.file = Path(self.url.database or "") if self.url.get_backend_name() == "sqlite" else None
        self.disk = Disk(self.file) if self.file else None
        self.writer, self.reader = dialects.engines(self.url)
        self._after_commit = after_commit
        self._turn = threading.Lock()
        self._log_seen_at = time.monotonic()
        self._clock_read_at = float("-inf")
        self._clock_offset = time.time() - time.monotonic()

    def now(self) -> float:
        """The database's clock, so that hosts whose own clocks differ agree on leases and due times."""
        return time.time() if self.file else time.monotonic() + self._clock_offset

    @contextlib.contextmanager
    def write(self, patience: float = 10) -> Iterator[Transaction]:
        """Commits at the end of the block. Raises Unavailable if the database has not answered within `patience`."""
        with self._transaction(self.writer, patience) as transaction:
            yield transaction
            transaction.commit()
        self._after_commit(transaction)
        if self.file and time.monotonic() - self._log_seen_at > 1:
            self._log_seen_at = time.monotonic()
            if wal.size(self.file) > wal.KEPT_BYTES:  # workers checkpoint sooner, if any is running
                with contextlib.suppress(Unavailable):
                    self.checkpoint(patience=0.1)

    def checkpoint(self, patience: float = 10) -> bool:
        """Copies SQLite's log into its file, and says whether all of it went."""
        if not self.file:
            return True
        with self._transaction(self.writer, patience):
            return nonblocking.on_thread(wal.copy_into_file, self.file)

    def read(self, patience: float = 30) -> contextlib.AbstractContextManager[Transaction]:
        """Every query in the block sees the same moment."""
        return self._transaction(self.reader, patience)

    def query(self, report: Callable[..., T], *arguments: Any) -> T:
        with self.read() as transaction:
            return report(transaction, *arguments)

    def close(self) -> None:
        self.writer.dispose()
        self.reader.dispose()

    @contextlib.contextmanager
    def _transaction(self, engine: sa.Engine, patience: float) -> Iterator[Transaction]:
        write = engine is self.writer
        give_up_at = time.monotonic() + patience
        try:
            with self._bounded(write, patience), engine.connect() as connection:
                dialects.begin(connection, write=write, patience=give_up_at - time.monotonic())
                if time.monotonic() - self._clock_read_at > 1:
                    self._read_clock(connection)
                try:
                    yield Transaction(connection, self.now, self.disk)
                except nonblocking.Expired:
                    connection.invalidate()  # it is in the middle of something
                    raise
        except nonblocking.Expired:
            raise Unavailable(f"The database did not answer within {patience:.2g} s.") from None
        except Exception as error:
            if not dialects.is_outage(error):
                raise
            if not self.file:
                engine.dispose()  # the other connections most likely went the same way
            cause = dialects.first_line(error)
            if self.disk and self.file and self.file.exists() and self.disk.low:
                cause += f". {self.disk.describe()}"
            raise Unavailable(f"The database cannot be used: {cause}") from None

    @contextlib.contextmanager
    def _bounded(self, write: bool, patience: float) -> Iterator[None]:
        if not self.file:
            with nonblocking.deadline(patience):
                yield
        elif not write:
            if not self.file.exists():
                raise Problem(
                    f"There is no database at {self.file}. Run this beside `hookline up`, or set DATABASE_URL."
                )
            yield
        elif self._turn.acquire(timeout=patience):
            try:
                yield
            finally:
                self._turn.release()
        else:
            raise Unavailable("The database is locked by another process.")

    def _read_clock(self, connection: sa.Connection) -> None:
        before = time.monotonic()
        theirs = dialects.clock(connection)
        after = time.monotonic()
        # Their reading lies somewhere between our two. Move only as far as it proves us wrong.
        self._clock_offset = min(max(self._clock_offset, theirs - after), theirs - before)
        self._clock_read_at = after
