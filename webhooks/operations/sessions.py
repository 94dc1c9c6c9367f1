"""Console sessions that have been logged out of. They are noted, since a cookie may have been copied."""

from webhooks.runtime import Runtime
from webhooks.store.sql import shared_facts

LIFETIME = 12 * 3600
_ENDED = "logged out "


def end(runtime: Runtime, session_id: str) -> None:
    with runtime.database.write() as tx:
        shared_facts.forget_old(tx, _ENDED, tx.now() - 2 * LIFETIME)
        shared_facts.put(tx, _ENDED + session_id)


def has_ended(runtime: Runtime, session_id: str) -> bool:
    with runtime.database.read(patience=5) as tx:
        return shared_facts.has(tx, _ENDED + session_id)
