"""Deletes what has aged, in small batches with pauses, so that the receiver never waits long."""

import threading
import time
from collections.abc import Callable

from webhooks import planning
from webhooks.gateway import Gateway
from webhooks.operations import bulk
from webhooks.planning import Action
from webhooks.store import purging
from webhooks.store.selection import Selection

_busy = threading.Lock()


def apply(gateway: Gateway, stopping: Callable[[], bool] = lambda: False) -> int:
    """Returns how many events it deleted. A round that is still going on in this process makes another needless."""
    if not _busy.acquire(blocking=False):
        return 0
    try:
        return _apply(gateway, stopping)
    finally:
        _busy.release()


def _apply(gateway: Gateway, stopping: Callable[[], bool]) -> int:
    settings, now = gateway.settings, gateway.database.now()
    deleted = _purge(gateway, now, stopping)  # first, since it makes room for the rest
    if age := settings.dead_letter_retention:
        aged = Selection(until=now - age)
        if planning.make(gateway, Action.DISCARD_LETTERS, aged, keep=False).count:
            bulk.apply(gateway, planning.make(gateway, Action.DISCARD_LETTERS, aged), "dead_letter_retention")
    return deleted


def _purge(gateway: Gateway, now: float, stopping: Callable[[], bool]) -> int:
    settings, disk = gateway.settings, gateway.database.disk
    deleted, more = 0, True
    cursor: str | None = ""
    while (cursor is not None or more) and not stopping():
        began, most_bytes = time.monotonic(), purging.BATCH_BYTES
        if disk and disk.low:  # deleting writes to the log, which has to stay within the reserve
            gateway.database.checkpoint()
            most_bytes = min(most_bytes, disk.reserve // 8)
        with gateway.database.write() as tx:
            if cursor is not None:
                count, cursor = purging.purge_events(tx, now - settings.retention, cursor, most_bytes)
                deleted += count
            else:
                more = purging.purge_records(tx, now - settings.retention, now - settings.refused_retention)
        time.sleep(time.monotonic() - began)
    return deleted
