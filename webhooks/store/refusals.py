"""Requests that failed verification: kept apart, capped for each source, and never delivered from here."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from msgspec import Struct, structs

from webhooks.store import notices
from webhooks.store.database import Transaction
from webhooks.store.dialects import Bulk, among
from webhooks.store.tables import refused

_ROW_COST = 512  # so that empty requests count against the cap too
_r = refused.c


class Refused(Struct):
    event_id: str
    source: str
    received_at: float
    reason: str
    fingerprint: str | None
    path: str
    method: str
    query: str
    headers: str
    body: bytes

    @property
    def size(self) -> int:
        return _ROW_COST + len(self.body) + len(self.headers) + len(self.query) + len(self.path)


_INSERT = Bulk(refused, " ".join((*Refused.__struct_fields__, "size", "running_size")))


def keep(tx: Transaction, requests: Sequence[Refused], counted: Counter[tuple[str, str]], cap: int) -> None:
    """Past a source's cap, its oldest go. `counted` has every refusal by source and reason, kept or not."""
    tx.require_room(sum(request.size for request in requests))
    by_source = defaultdict(list)
    for request in requests:
        by_source[request.source].append(request)
    for source, own in sorted(by_source.items()):
        tx.lock(f"refused {source}")
        total, rows = tx.value(sa.select(sa.func.max(_r.running_size)).where(_r.source == source)) or 0, []
        for request in own:
            total += request.size
            rows.append((*structs.astuple(request), request.size, total))
        _INSERT(tx.connection, rows)
        edge = sa.select(sa.func.min(_r.running_size)).where(_r.source == source, _r.running_size > total - cap)
        straddles = (_r.running_size - _r.size < total - cap) & (
            _r.running_size <= edge.correlate(None).scalar_subquery()
        )
        tx.run(refused.delete().where(_r.source == source, straddles))
    for (source, reason), count in sorted(counted.items()):
        tx.counts["refused", source] += count
        notices.add(tx, "source.refusing", source, {"reason": reason}, count)


def after(tx: Transaction, source: str, last_id: int, most_bytes: int) -> list[Any]:
    sizes = tx.all(
        sa.select(_r.id, _r.size).where(_r.source + "" == source, _r.id > last_id).order_by(_r.id).limit(200)
    )
    ids = []
    for row in sizes:
        ids.append(row.id)
        if (most_bytes := most_bytes - row.size) < 0:
            break
    return list(tx.all(sa.select(refused).where(among(_r.id, ids)).order_by(_r.id)))


def remove(tx: Transaction, ids: Sequence[int]) -> set[int]:
    """Returns those that were still there."""
    return set(tx.values(refused.delete().where(among(_r.id, ids)).returning(_r.id)))
