"""SQLite's write-ahead log.

Before 3.51.3, a checkpoint that starts while another connection commits can lose that commit (sqlite.org/wal.html,
"The WAL-Reset Bug"). So SQLite's own checkpoints are off, and ours run only while we hold the write lock.
"""

import contextlib
import sqlite3
from pathlib import Path

KEPT_BYTES = 64 * 2**20  # of the log's file, when the log starts over
ONE_SMALL_COMMIT = 9000  # bytes: a header and two pages


def copy_into_file(file: Path) -> bool:
    """The caller holds the write lock. False if a reader still needs a part of the log."""
    with contextlib.closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA synchronous = FULL")
        busy, frames, copied = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
    return bool(not busy and frames == copied)


def size(file: Path) -> int:
    with contextlib.suppress(OSError):
        return Path(f"{file}-wal").stat().st_size
    return 0
