"""A destination's shared state: pause, circuit, ramp and rate. Its row's lock guards its deliveries."""

import contextlib
import math
from collections.abc import Iterable, Iterator

import sqlalchemy as sa
from msgspec import Struct, structs

from config.settings import Destination
from webhooks.store.database import Transaction
from webhooks.store.prepared import Prepared
from webhooks.store.tables import gates

RAMP_SECONDS = 10  # from 2 at a time and 20 a second, doubling each second
BURST_SECONDS = 0.06  # under the promised tenth, since sending adds jitter of its own

_LOCK = Prepared(sa.select(gates).where(gates.c.name == sa.bindparam("name")).with_for_update())
_SAVE = gates.update().where(gates.c.name == sa.bindparam("gate"))


class Gate(Struct):
    name: str
    paused: bool = False
    streak: int = 0  # first attempts that have failed since the last success
    opened_at: float | None = None
    probe_at: float = 0  # when the next attempt may start, while the destination is slowed
    ramp_from: float = 0  # nothing starts before this, and traffic ramps up after it
    tokens: float = 0
    tokens_at: float = 0
    catch_up_rate: float | None = None  # holds until the backlog is gone
    failing_since: float | None = None
    failing_told: bool = False
    hastening: bool = False  # the circuit has closed, and waiting retries are being made due
    new_streak: int = 0  # the part of `streak` that was new events
    succeeded_at: float = 0  # to within a second
    failed_at: float = 0
    failure_took: float = 0
    last_reason: str | None = None
    last_status: int | None = None
    catching_up: bool = False  # new events overtake the backlog that a run of failures has left
    turn: int = 0  # whose it is, where several queues share the slots
    stalled_since: float | None = None  # since when work could have been tried, and none has been
    unstarted_since: float | None = None  # since when retries have been handed to tasks, and no task has started

    @property
    def failing(self) -> bool:
        """Whether the latest attempt failed."""
        return self.failed_at > self.succeeded_at

    def slots(self, destination: Destination, now: float) -> int:
        """How many may be in flight."""
        if self.paused or now < self.ramp_from:
            return 0
        return int(min(destination.concurrency, 2 * self._ramp(now)))

    def rate(self, destination: Destination, now: float) -> float:
        return min(destination.rate or math.inf, self.catch_up_rate or math.inf, 20 * self._ramp(now))

    def allowance(self, rate: float, now: float) -> float:
        """How many may start now."""
        return refill(self.tokens, now - self.tokens_at, rate)

    def spend(self, count: int, rate: float, now: float) -> None:
        if count and rate < math.inf:
            self.tokens, self.tokens_at = self.allowance(rate, now) - count, now

    def _ramp(self, now: float) -> float:
        elapsed = max(now - self.ramp_from, 0)
        return 2.0**elapsed if elapsed < RAMP_SECONDS else math.inf


def refill(tokens: float, elapsed: float, rate: float) -> float:
    return min(tokens + max(elapsed, 0) * rate, max(1.0, rate * BURST_SECONDS)) if rate < math.inf else rate


def lock(tx: Transaction, name: str) -> Gate:
    if not (row := tx.one(_LOCK, name=name)):
        tx.run(tx.insert(gates).values(name=name).on_conflict_do_nothing())
        row = tx.one(_LOCK, name=name)
    return Gate(*row)


def lock_all(tx: Transaction, names: Iterable[str]) -> None:
    """In order, so that two transactions cannot wait for each other."""
    for name in sorted(set(names)):
        lock(tx, name)


@contextlib.contextmanager
def held(tx: Transaction, name: str) -> Iterator[Gate]:
    """Locks the gate, and saves any change to it."""
    gate = lock(tx, name)
    before = structs.astuple(gate)
    yield gate
    if structs.astuple(gate) != before:
        tx.run(_SAVE, gate=name, **{key: value for key, value in structs.asdict(gate).items() if key != "name"})


def read_all(tx: Transaction) -> dict[str, Gate]:
    return {row.name: Gate(*row) for row in tx.all(sa.select(gates))}
