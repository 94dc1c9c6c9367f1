"""Every bulk change starts as a plan: the rows that it would change, counted at one moment and kept by their ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct, structs

from config.errors import Misuse, Unavailable
from config.units import counted
from webhooks.gateway import Gateway
from webhooks.log import printable
from webhooks.spool import Spool
from webhooks.store import erasure, plans, searching
from webhooks.store.database import Transaction
from webhooks.store.loading import load_events
from webhooks.store.reports import lists, overview
from webhooks.store.selection import Selection
from webhooks.store.targets import SEARCH_PATIENCE, Kind, Query, Targets

_SAMPLES = 5
_ROWS = 20 * plans.BATCH  # read and kept at a time
_ELSEWHERE = {
    "refused": "refused request",
    "expectations": "expectation",
    "tasks": "failed management task",
    "responses": "other delivery",
}


class Action(StrEnum):
    REPLAY_LETTERS = "replay dead letters"
    REPLAY_EVENTS = "replay events"
    DISCARD_LETTERS = "discard dead letters"
    DISCARD_DELIVERIES = "discard deliveries"
    MOVE_DELIVERIES = "move deliveries"
    ERASE_EVENTS = "erase events"

    @property
    def verb(self) -> str:
        return self.partition(" ")[0]

    @property
    def kind(self) -> Kind:
        kinds: dict[str, Kind] = {"dead letters": "dead_letters", "events": "events", "deliveries": "deliveries"}
        return kinds[self.partition(" ")[2]]

    @property
    def noun(self) -> str:
        return {"dead_letters": "dead letter", "events": "event", "deliveries": "delivery"}[self.kind]


class Sample(Struct):
    event_id: str
    source: str
    type: str | None
    received_at: datetime
    match: str | None  # the text searched for, with what is around it


class Plan(Struct, kw_only=True):
    id: int | None = None  # none if it was not kept
    action: Action
    selection: Selection  # less the text searched for, which may name a person
    to: str | None = None
    count: int = 0
    parts: dict[str, int] = {}  # how many rows of each kind
    destinations: list[str] = []
    undelivered: int = 0  # of the events to erase
    out_of_reach: list[str] = []  # where an erasure could not look
    samples: list[Sample] = []  # never stored

    def elsewhere(self) -> list[str]:
        """What an erasure empties beside its events."""
        found = [counted(count, _ELSEWHERE[kind]) for kind, count in self.parts.items() if count and kind in _ELSEWHERE]
        return [f"the responses of {words}" if "other" in words else words for words in found]


def make(
    gateway: Gateway,
    action: Action,
    selection: Selection,
    to: str | None = None,
    *,
    keep: bool = True,
    highest: str | None = None,
) -> Plan:
    """Changes nothing. A plan that is not kept can be shown, but not applied."""
    selection.require()
    if action.verb != "replay" and bool(to) != (action is Action.MOVE_DELIVERIES):
        raise Misuse("A move needs `to`, and only a move or a replay can have it.")
    if named := to or (selection.destination if action is Action.REPLAY_EVENTS else None):
        gateway.destination(named)
    plan = Plan(action=action, selection=selection.forgetting_search(), to=to)
    erasing = action is Action.ERASE_EVENTS
    if erasing:
        plan.out_of_reach += _empty_spool(gateway)
    if keep:
        with gateway.database.write() as tx:
            plan.id = plans.create(tx)

    with gateway.database.read(SEARCH_PATIENCE) as tx:
        tally = _Tally()
        for kind, query in _targets(action, selection, to, highest).parts(tx).items():
            for rows in _kept(gateway, tx, plan, kind, query):
                tally.add(rows)
                plan.undelivered += erasure.undelivered(tx, [row.id for row in rows]) if erasing else 0
        plan.count, plan.destinations = tally.count, sorted(tally.destinations)
        if erasing:
            _look_elsewhere(gateway, tx, plan, selection)
        samples = _samples(tx, tally.event_ids, selection.search)

    if plan.id:
        with gateway.database.write() as tx:
            plans.seal(tx, plan.id, msgspec.json.encode(plan).decode())
    return structs.replace(plan, samples=samples)


def load(gateway: Gateway, plan_id: int) -> Plan:
    return msgspec.json.decode(gateway.database.query(plans.findings, plan_id), type=Plan)


def batches(gateway: Gateway, plan: Plan, kind: str) -> Iterator[list[Any]]:
    """The ids of one of a kept plan's parts."""
    position = 0
    while position < plan.parts.get(kind, 0) and (
        ids := gateway.database.query(plans.ids_from, plan.id, kind, position)
    ):
        yield ids
        position += len(ids)


@dataclass
class _Tally:
    count: int = 0
    destinations: set[str] = field(default_factory=set)
    event_ids: list[str] = field(default_factory=list)  # the first few

    def add(self, rows: Sequence[Any]) -> None:
        self.count += len(rows)
        self.destinations.update(destination for _, _, destination in rows if destination)
        self.event_ids += [row.event_id for row in rows[: _SAMPLES - len(self.event_ids)] if row.event_id]


def _targets(action: Action, selection: Selection, to: str | None, highest: str | None) -> Targets:
    if action is Action.REPLAY_EVENTS and not (to or selection.reason or selection.http_status):
        # `destination` by itself narrows where they go, so that a new destination can be given history.
        selection = structs.replace(selection, destination=None)
    again = action is Action.ERASE_EVENTS and bool(selection.ids)  # so that an incomplete erasure can be repeated
    return Targets(action.kind, selection, erased_too=again, highest=highest)


def _kept(gateway: Gateway, tx: Transaction, plan: Plan, kind: str, query: Query) -> Iterator[Sequence[Any]]:
    plan.parts[kind] = 0
    for rows in tx.stream(query, _ROWS):
        if plan.id:
            with gateway.database.write() as writing:
                plans.add(writing, plan.id, kind, plan.parts[kind], [row[0] for row in rows])
        plan.parts[kind] += len(rows)
        yield rows


def _look_elsewhere(gateway: Gateway, tx: Transaction, plan: Plan, selection: Selection) -> None:
    for kind, query in erasure.elsewhere(tx, selection).items():
        for _ in _kept(gateway, tx, plan, kind, query):
            pass
    if ids := erasure.unsearchable(tx, selection):
        bodies = f"{counted(len(ids), 'compressed body')} could not be searched"
        plan.out_of_reach.append(f"{bodies}, such as {' '.join(ids[:_SAMPLES])}. Erase those by their ids.")


def _empty_spool(gateway: Gateway) -> list[str]:
    """Spooled events are moved into the database, where they are searched like any other."""
    if not gateway.environment.redis_url:
        drained = gateway.environment.redis_is_private or gateway.database.query(overview.workers)
        return [] if drained else ["The spool was not searched. Set REDIS_URL, or start a worker."]
    try:
        while Spool(gateway).drain_some():
            pass
    except Unavailable as outage:
        return [f"The spool was not searched. {outage}"]
    return []


def _samples(tx: Transaction, event_ids: list[str], text: str | None) -> list[Sample]:
    found = []
    for row in lists.some_events(tx, event_ids):
        event = load_events(tx, [row.id]).get(row.id) if text else None
        match = searching.excerpt(text, event.message) if text and event else None
        found.append(Sample(row.id, row.source, row.type, row.received_at, match and printable(match)))
    return found
