"""Deletes what has aged, in small batches with pauses, so that the receiver never waits long."""

import threading
import time
from collections.abc import Callable

from webhooks.operations import dlq
from webhooks.runtime import Runtime
from webhooks.store import purging
from webhooks.store.selection import Selection

_busy = threading.Lock()


def apply(runtime: Runtime, stopping: Callable[[], bool] = lambda: False) -> int:
    """Returns how many events it deleted. A round that is still going on in this process makes another needless."""
    if not _busy.acquire(blocking=False):
        return 0
    try:
        return _apply(runtime, stopping)
    finally:
        _busy.release()


def _apply(runtime: Runtime, stopping: Callable[[], bool]) -> int:
    settings = runtime.settings
    now = runtime.database.now()
    deleted = _purge(runtime, now, stopping)  # first, since it makes room for the rest
    if age := settings.dead_letter_retention:
        aged = Selection(until=now - age)
        if dlq.plan_discard(runtime, aged, keep=False).count:
            dlq.discard_dead_letters(runtime, dlq.plan_discard(runtime, aged), "dead_letter_retention")
    return deleted


def _purge(runtime: Runtime, now: float, stopping: Callable[[], bool]) -> int:
    settings = runtime.settings
    disk = runtime.database.disk
    deleted = 0
    more = True
    cursor: str | None = ""
    while (cursor is not None or more) and not stopping():
        began = time.monotonic()
        most_bytes = purging.BATCH_BYTES
        if disk and disk.low:  # deleting writes to the log, which has to stay within the reserve
            runtime.database.checkpoint()
            most_bytes = min(most_bytes, disk.reserve // 8)
        with runtime.database.write() as tx:
            if cursor is not None:
                count, cursor = purging.purge_events(tx, now - settings.retention, cursor, most_bytes)
                deleted += count
            else:
                more = purging.purge_records(tx, now - settings.retention, now - settings.refused_retention)
        time.sleep(time.monotonic() - began)
    return deleted
