"""The claim: the one place where delay, pause, circuit, concurrency, rate and order are decided."""

import math
import secrets
from dataclasses import dataclass, field

import sqlalchemy as sa

from config.settings import Destination
from webhooks.model import states
from webhooks.model.delivery import Attempt, Delivery
from webhooks.store.loading import DELIVERY, find, load_events
from webhooks.store.queue import circuit, destination_states, hastening, turns
from webhooks.store.queue.circuit import Slowed
from webhooks.store.queue.destination_states import DestinationState
from webhooks.store.queue.turns import Due, Load
from webhooks.store.sql.database import Transaction
from webhooks.store.sql.dialects import among
from webhooks.store.sql.tables import deliveries

LEASE_MARGIN = 5.0  # beyond the destination's timeout
QUEUED_LEASE = 3.0  # for a `deliver` task to start
MOST_BYTES = 64 * 2**20  # in flight for one destination
MOST_ROWS = 256  # in one claim
MOST_QUEUED = 100  # `deliver` tasks that have not started, for all destinations together
LOOK_AHEAD = 1.5

_d = deliveries.c
_HERE = _d.destination == sa.bindparam("name")
_FLYING = sa.union_all(
    *(sa.select(deliveries).where(_d.state == state, _HERE) for state in states.IN_FLIGHT)
).subquery()
_RETRY = (_FLYING.c.state == states.QUEUED) | (_FLYING.c.tries > 1)
_LOAD = sa.select(
    sa.func.count(),
    sa.func.coalesce(sa.func.sum(_FLYING.c.size), 0),
    sa.func.count(_FLYING.c.replay_id),
    sa.func.count().filter(_RETRY),
    sa.func.count().filter(_RETRY | (_FLYING.c.started_at - _FLYING.c.ready_at > circuit.LATELY)),
)
_DUE = DELIVERY.where(_HERE, _d.due_at <= sa.bindparam("by")).limit(sa.bindparam("most"))
_NEXT = sa.union_all(
    *(sa.select(_DUE.where(_d.state == lane).order_by(_d.due_at, _d.id).subquery()) for lane in states.CLAIMABLE)
)
_QUEUED = sa.select(sa.func.count()).where(_d.state == states.QUEUED, _d.due_at > sa.bindparam("now"))
_ANY_BLOCKED = sa.select(_d.id).where(_d.state == states.BLOCKED, _HERE).limit(1)
_NEWEST = _DUE.where(_d.state == states.WAITING).order_by(_d.due_at.desc(), _d.id.desc())
_LEASE = (
    deliveries.update().where(among(_d.id, "ids")).values(lease=sa.bindparam("token"), due_at=sa.bindparam("until"))
)
_QUEUE = _LEASE.values(state=states.QUEUED)
_START = _LEASE.values(
    state=states.RUNNING,
    attempts=_d.attempts + 1,
    tries=_d.tries + 1,
    started_at=sa.bindparam("now"),
    first_at=sa.func.coalesce(_d.first_at, sa.bindparam("now")),
)


@dataclass(slots=True)
class Claim:
    attempts: list[Attempt] = field(default_factory=list)  # first attempts, for the claimer to send
    retries: list[Delivery] = field(default_factory=list)  # each for a `deliver` task
    next_at: float = math.inf  # when to claim again if nothing else happens
    held: bool = False  # due work had to be left, so news of more is of no use


def claim(tx: Transaction, destination: Destination, state: DestinationState, most: int) -> Claim:
    """Leases up to `most` deliveries. Order needs no step here: all but the head of a key are `blocked`."""
    now = tx.now()
    if held_until := _pause(state, now):
        return Claim(next_at=held_until, held=True)
    _recover(tx, destination, state, now)

    load = Load(*tx.one(_LOAD, name=destination.name))
    room = min(_concurrency(destination, state, load, now), _rate(destination, state, now), most, MOST_ROWS)
    slowed = circuit.slowed(destination, state, now)
    due = _past_their_delay(tx, state, slowed, room, now)
    candidates = _circuit(destination, state, slowed, due, load, room, now)
    chosen = _fit(_within_queue(tx, candidates)[:room], load, state.slots(destination, now))

    state.spend(len(chosen), state.rate(destination, now), now)
    _note_if_caught_up(tx, state, due, chosen, load)
    made = _lease(tx, destination, chosen, now)
    made.held = len(chosen) < len(due) and (len(chosen) == room or slowed is Slowed.EVERYTHING)
    made.next_at = _next_claim_at(destination, state, slowed, due, len(chosen), now)
    return made


def start(tx: Transaction, destination: Destination, delivery_id: int, lease: int) -> Attempt | None:
    """Begins a queued retry, if its lease still stands."""
    with destination_states.held(tx, destination.name) as state:
        if not (found := find(tx, _d.id == delivery_id, _d.lease == lease, _d.state == states.QUEUED)):
            return None
        state.unstarted_since = None
        return _start(tx, destination, found, lease, tx.now())[0]


def destination_of(tx: Transaction, delivery_id: int) -> str | None:
    name: str | None = tx.value(sa.select(_d.destination).where(_d.id == delivery_id))
    return name


def _pause(state: DestinationState, now: float) -> float | None:
    """Until when an operator or a Retry-After holds everything, if either does."""
    if state.paused:
        return math.inf
    return state.ramp_from if now < state.ramp_from else None


def _concurrency(destination: Destination, state: DestinationState, load: Load, now: float) -> int:
    return max(state.slots(destination, now) - load.total, 0)


def _rate(destination: Destination, state: DestinationState, now: float) -> int:
    return int(max(min(state.allowance(state.rate(destination, now), now), MOST_ROWS), 0))


def _past_their_delay(tx: Transaction, state: DestinationState, slowed: Slowed, room: int, now: float) -> Due:
    """One more than there is room for, so that it shows when work is left."""
    soon = [Delivery(*row) for row in tx.all(_NEXT, name=state.name, by=now + LOOK_AHEAD, most=room + 1)]
    newest = []
    if state.catching_up or slowed is not Slowed.NOTHING:
        newest = [Delivery(*row) for row in tx.all(_NEWEST, name=state.name, by=now, most=room)]
    return turns.sort(soon, newest, now)


def _circuit(
    destination: Destination, state: DestinationState, slowed: Slowed, due: Due, load: Load, room: int, now: float
) -> list[Delivery]:
    """Those that may go, best first."""
    if not room:
        return []
    if slowed is Slowed.NOTHING:
        return turns.at_full_speed(state, due, load, state.slots(destination, now), room, now)
    return turns.while_slowed(destination, state, due, load, now)


def _next_claim_at(
    destination: Destination, state: DestinationState, slowed: Slowed, due: Due, taken: int, now: float
) -> float:
    if taken == len(due):
        return due.more_at
    rate = state.rate(destination, now)
    if (tokens := state.allowance(rate, now)) < 1:
        return now + max((1 - tokens) / rate, 0.005)
    if slowed is not Slowed.NOTHING and (probe_at := turns.next_probe_at(destination, state, due)) > now:
        return min(probe_at, due.more_at)
    if taken == MOST_ROWS:
        return now
    return now + 0.1  # the slots may be another worker's, whose results this one does not see


def _recover(tx: Transaction, destination: Destination, state: DestinationState, now: float) -> None:
    """Follows up a circuit that has closed, or whose settings have changed."""
    if state.opened_at and not destination.breaker_after:
        circuit.close(state, now)
    if state.hastening:
        state.hastening = not state.opened_at and hastening.within_schedule(tx, destination, now) == hastening.BATCH
    state.probe_at = min(state.probe_at, now + circuit.probe_gap(destination, state))


def _note_if_caught_up(tx: Transaction, state: DestinationState, due: Due, chosen: list[Delivery], load: Load) -> None:
    if state.catching_up and sum(delivery.state == states.WAITING for delivery in chosen) == len(due.waiting):
        state.catching_up = False
    if state.catch_up_rate and not due and not load.total and not tx.one(_ANY_BLOCKED, name=state.name):
        state.catch_up_rate = None
    if not due and not load.total:
        state.stalled_since = None
    if not due.retrying and not load.retries:
        state.unstarted_since = None


def _within_queue(tx: Transaction, candidates: list[Delivery]) -> list[Delivery]:
    """Retries wait in SQL until Celery has room, or their leases would run out in its queue and add to it."""
    if not (retries := [delivery.id for delivery in candidates if delivery.state == states.RETRYING]):
        return candidates
    excess = set(retries[max(MOST_QUEUED - tx.value(_QUEUED, now=tx.now()), 0) :])
    return [delivery for delivery in candidates if delivery.id not in excess]


def _fit(candidates: list[Delivery], load: Load, slots: int) -> list[Delivery]:
    """Within the bytes in flight. An eighth of the slots is kept from replays, so that live work never waits long."""
    free_bytes = MOST_BYTES - load.size
    replay_room = max(1, slots * 7 // 8) - load.replays
    for index, delivery in enumerate(candidates):
        free_bytes -= delivery.size
        replay_room -= delivery.state == states.REPLAYING
        too_large = free_bytes < 0 and (index or load.total)
        if too_large or (delivery.state == states.REPLAYING and replay_room < 0):
            return candidates[:index]
    return candidates


def _lease(tx: Transaction, destination: Destination, chosen: list[Delivery], now: float) -> Claim:
    token = secrets.randbits(52)  # exact in any JSON reader
    retries = [delivery for delivery in chosen if delivery.state == states.RETRYING]
    if retries:
        tx.run(_QUEUE, ids=[delivery.id for delivery in retries], token=token, until=now + QUEUED_LEASE)
    for delivery in retries:
        delivery.lease = token
    first = [delivery for delivery in chosen if delivery.state != states.RETRYING]
    return Claim(_start(tx, destination, first, token, now), retries)


def _start(tx: Transaction, destination: Destination, chosen: list[Delivery], token: int, now: float) -> list[Attempt]:
    """An attempt is counted before it is sent, so that a payload that kills its worker runs out of retries."""
    if not chosen:
        return []
    until = now + destination.timeout + LEASE_MARGIN
    tx.run(_START, ids=[delivery.id for delivery in chosen], token=token, until=until, now=now)
    for delivery in chosen:
        delivery.state = states.RUNNING
        delivery.lease = token
        delivery.due_at = until
        delivery.started_at = now
        delivery.first_at = delivery.first_at or now
        delivery.attempts += 1
        delivery.tries += 1
    events = load_events(tx, {delivery.event_id for delivery in chosen})
    return [Attempt(delivery, events[delivery.event_id]) for delivery in chosen]
