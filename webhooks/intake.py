"""Makes arrivals durable before they are answered: in SQL, or in the spool while SQL is down."""

import time

import gevent

from config.errors import Unavailable
from webhooks import log
from webhooks.batching import Batcher
from webhooks.broker import RedisUnavailable
from webhooks.gateway import Gateway
from webhooks.spool import Spool
from webhooks.store import accepting, marks
from webhooks.store.disk import DiskFull
from webhooks.store.records import Arrival, Receipt

PATIENCE = 1.3  # seconds for a commit, which leaves time to spool and still answer within two
_BYTES_A_SECOND = 10 * 2**20  # more patience for large bodies


class Intake:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._spool = Spool(gateway)
        self.store = Batcher(self._write)
        self.outage: Unavailable | None = None  # while set, requests do not wait for the database
        self._spooled = False  # while true, events that can be spooled queue behind those that are
        self._spooled_at = 0.0
        self._redis_answers = False

    def start(self) -> None:
        self._look_at_spool()
        gevent.spawn(self._watch)

    def _write(self, arrivals: list[Arrival]) -> list[Receipt | Exception]:
        if self._redis_answers and any(route.order_key for arrival in arrivals for route in arrival.routes):
            self._look_at_spool()  # none may overtake an event that another process has just spooled
        if self._spooled and not self.outage:
            self._drain()
        answers = self._to_spool(arrivals) if self._spooled and not self.outage else {}
        if not self.outage and (rest := [arrival for arrival in arrivals if arrival.id not in answers]):
            answers |= self._to_database(rest)
        if self.outage:
            answers |= self._to_spool([arrival for arrival in arrivals if arrival.id not in answers])
        refusal = Unavailable(str(self.outage))
        return [answers.get(arrival.id, refusal) for arrival in arrivals]

    def _to_database(self, arrivals: list[Arrival]) -> dict[str, Receipt]:
        try:
            with self._gateway.database.write(PATIENCE + sum(len(a.body) for a in arrivals) / _BYTES_A_SECOND) as tx:
                receipts = accepting.accept(tx, arrivals)
        except Unavailable as outage:
            log.warning("the database is down", error=str(outage))
            self.outage = outage
            return {}
        pairs = list(zip(arrivals, receipts, strict=True))
        lines = ({"event_id": r.id, "source": a.source, "duplicate": r.duplicate} for a, r in pairs)
        log.lines("info", "accepted", lines)
        return {arrival.id: receipt for arrival, receipt in pairs}

    def _to_spool(self, arrivals: list[Arrival]) -> dict[str, Receipt]:
        if isinstance(self.outage, DiskFull) and self._gateway.environment.redis_is_private:
            return {}  # it is on the same disk, and would use up the reserve
        sources = self._gateway.router.sources
        if not (chosen := [a for a in arrivals if a.source in sources and sources[a.source].spools]):
            return {}
        try:
            kept = chosen[: self._spool.add(chosen)]
        except Unavailable as error:
            log.warning("the spool cannot be used", error=str(error))
            return {}
        self._spooled, self._spooled_at = True, time.monotonic()
        if len(kept) < len(chosen):
            log.warning("the spool is full; raise spool_max", refused=len(chosen) - len(kept))
        log.lines("warning", "spooled", ({"event_id": arrival.id, "source": arrival.source} for arrival in kept))
        return {arrival.id: Receipt(arrival.id, False) for arrival in kept}

    def _drain(self) -> None:
        began = time.monotonic()
        try:
            more = self._spool.drain_some(PATIENCE)
        except RedisUnavailable:
            more = False
        except Unavailable as outage:
            more, self.outage = True, outage
        self._spooled = more or self._spooled_at > began

    def _look_at_spool(self) -> None:
        """Another web process may have added to it."""
        try:
            holding = bool(len(self._spool))
        except Unavailable:
            self._redis_answers = False
        else:
            self._redis_answers, self._spooled = True, self._spooled or holding

    def _watch(self) -> None:
        while True:
            time.sleep(0.01 if self._spooled and not self.outage else 0.25)
            try:
                if disk := self._gateway.database.disk:
                    disk.tend()
                if self.outage:
                    with self._gateway.database.write(PATIENCE) as tx:
                        tx.require_room(0)
                        marks.probe(tx)
                    self._look_at_spool()
                    self.outage = None
                    log.info("the database is back")
                self._look_at_spool()
                if self._spooled:
                    self._drain()
            except Unavailable as outage:
                self.outage = self.outage and outage
            except Exception as error:
                log.error("draining the spool failed", error)
                time.sleep(1)
