"""How things stand, and whether anything needs an operator."""

from datetime import datetime

from msgspec import Struct, field

from config.errors import Unavailable
from config.settings import Destination
from config.units import counted, spoken
from webhooks.gateway import Gateway
from webhooks.spool import Spool
from webhooks.store import expiring, gates, marks, policy, states
from webhooks.store.database import Transaction
from webhooks.store.gates import Gate
from webhooks.store.records import Verdict
from webhooks.store.reports import overview, stalls
from webhooks.store.reports.paging import when

_STUCK_REMEDY = "Run `hookline check`, and see the workers' log."


class DestinationStatus(Struct, kw_only=True):
    name: str
    kind: str | None
    known: bool  # to a running worker, or with none running to the configuration
    paused: bool
    circuit: str  # closed, open, or ramping up
    held_until: datetime | None  # by a Retry-After
    failing_since: datetime | None
    stuck_since: datetime | None  # work has been due and not started, for no stated reason
    waiting: int
    in_flight: int
    awaiting_ack: int
    dead: int
    oldest_age_s: float | None

    @property
    def health(self) -> str:
        """The one word that matters most."""
        words = {"unknown": not self.known, "paused": self.paused, "down": self.circuit == "open"}
        words |= {
            "stuck": bool(self.stuck_since),
            "slowed": bool(self.held_until),
            "failing": bool(self.failing_since and self.waiting + self.in_flight + self.dead),
        }
        return next((word for word, true in words.items() if true), "healthy")


class SourceStatus(Struct, kw_only=True):
    name: str
    provider: str
    accepted: int
    duplicate: int
    refused: int
    last_event_at: datetime | None
    last_refused_at: datetime | None


class WorkerStatus(Struct):
    name: str
    seen_at: datetime


class Status(Struct, kw_only=True):
    problems: list[str] = field(default_factory=list)  # what makes `status --check` fail
    destinations: list[DestinationStatus] = field(default_factory=list)
    sources: list[SourceStatus] = field(default_factory=list)
    workers: list[WorkerStatus] = field(default_factory=list)
    failed_tasks: int = 0
    spooled: int | None = None  # events in Redis that wait for the database
    database: bool = True


def read(gateway: Gateway) -> Status:
    """Still answers when the database or Redis does not."""
    status = Status()
    try:
        with gateway.database.read(patience=5) as tx:
            _from_database(gateway, tx, status)
    except Unavailable as outage:
        status = Status(problems=[str(outage)], database=False)
    else:
        status.problems[:0] = _trouble_writing(gateway, status)
    try:
        if spooled := len(Spool(gateway)):
            status.problems.append(f"Redis holds {counted(spooled, 'event')} that the database has yet to take.")
        gateway.broker.ping()
        status.spooled = spooled
    except Unavailable as outage:
        status.problems.append(str(outage))
    return status


def _trouble_writing(gateway: Gateway, status: Status) -> list[str]:
    """A heartbeat is a write, so a database that is full, locked or read-only would pass for a lack of workers."""
    disk = gateway.database.disk
    low = [f"{disk.describe()} Free some, or shorten retention."] if disk and disk.low else []
    try:
        if low or not status.workers:
            with gateway.database.write(patience=2) as tx:
                tx.require_room(0)
                marks.probe(tx)
    except Unavailable as outage:
        return [str(outage)]
    return low + ([] if status.workers else ["No worker is running."])


def _from_database(gateway: Gateway, tx: Transaction, status: Status) -> None:
    settings, now, workers = gateway.settings, tx.now(), overview.workers(tx)
    status.workers = [WorkerStatus(name, when(at)) for name, (at, _) in sorted(workers.items())]
    status.failed_tasks = overview.task_letters(tx)
    status.problems += [f"{what} is stuck. {_STUCK_REMEDY}" for what in stalls.others(tx) if workers]
    known = {name for _, names in workers.values() for name in names} if workers else settings.destinations.keys()
    backlog, oldest = overview.backlog(tx), overview.oldest(tx)
    outlooks = {outlook.gate.name: outlook for outlook in expiring.outlooks(tx)}
    tried_at = overview.last_seen(tx, *(verdict.value for verdict in Verdict if verdict is not Verdict.RELEASED))
    for name in sorted({*settings.destinations, *known, *backlog}):
        outlook, count, declared = outlooks.get(name), backlog[name], settings.destinations.get(name)
        gate = outlook.gate if outlook else Gate(name)
        limits = declared or Destination(name=name, sources=())
        row = DestinationStatus(
            name=name,
            kind=declared.kind if declared else None,
            known=name in known,
            paused=gate.paused,
            circuit="open"
            if gate.opened_at
            else "ramping"
            if 0 <= now - gate.ramp_from < gates.RAMP_SECONDS
            else "closed",
            held_until=when(gate.ramp_from) if gate.ramp_from > now else None,
            failing_since=when(gate.failing_since),
            stuck_since=when(stalls.since(limits, outlook, tried_at.get(name, 0), now) if outlook else None),
            waiting=sum(count[state] for state in (states.BLOCKED, *states.CLAIMABLE)),
            in_flight=sum(count[state] for state in states.IN_FLIGHT),
            awaiting_ack=count[states.AWAITING_ACK],
            dead=count[states.DEAD],
            oldest_age_s=round(now - oldest[name], 3) if name in oldest else None,
        )
        status.destinations.append(row)
        status.problems += filter(None, [_problem(row, limits, gate, now)])
    totals = {(row.metric, row.subject): row for row in overview.totals(tx)}
    for name, source in settings.sources.items():
        own = {metric: totals.get((metric, name)) for metric in ("accepted", "duplicate", "refused")}
        status.sources.append(
            SourceStatus(
                name=name,
                provider=source.provider,
                **{metric: total.value if total else 0 for metric, total in own.items()},
                last_event_at=own["accepted"] and when(own["accepted"].last_at),
                last_refused_at=own["refused"] and when(own["refused"].last_at),
            )
        )


def _problem(row: DestinationStatus, destination: Destination, gate: Gate, now: float) -> str | None:
    if not (unfinished := row.waiting + row.in_flight + row.awaiting_ack):
        return None
    waiting = counted(unfinished, "delivery")
    if not row.known:
        remedy = f"Configure it, or run: hookline deliveries move --destination {row.name} --to OTHER"
        return f"{row.name}: no worker knows this destination, which has {waiting} waiting. {remedy}"
    failure = policy.label(gate.last_reason, gate.last_status)
    if row.circuit == "open":
        return f"{row.name}: the circuit is open after repeated {failure}, with {waiting} waiting."
    if row.stuck_since:
        idle = spoken(now - row.stuck_since.timestamp())
        return f"{row.name}: stuck. Work is due, and none has been started for {idle}. {_STUCK_REMEDY}"
    if gate.failing and not row.paused and (lasted := now - (gate.failing_since or now)) >= destination.failing_after:
        return f"{row.name}: nothing has succeeded for {spoken(lasted)}, the latest {failure}, with {waiting} waiting."
    if (row.oldest_age_s or 0) >= destination.backlog_after:
        return f"{row.name}: the oldest of {waiting} has waited {spoken(row.oldest_age_s or 0)}."
    return None
