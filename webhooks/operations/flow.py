"""Pauses, resumes and hurries a destination."""

from config.errors import NotFound
from webhooks.gateway import Gateway
from webhooks.store import gates, hastening, journal


def pause(gateway: Gateway, name: str, actor: str) -> None:
    """Events keep arriving, and wait."""
    _require(gateway, name)
    with gateway.database.write() as tx, gates.held(tx, name) as gate:
        gate.paused = True
        journal.record(tx, actor, "pause", name)


def resume(gateway: Gateway, name: str, actor: str, rate: float | None = None) -> None:
    """`rate` holds until the backlog is gone."""
    _require(gateway, name)
    with gateway.database.write() as tx, gates.held(tx, name) as gate:
        gate.paused, gate.catch_up_rate = False, rate
        gate.unstarted_since = None
        gate.stalled_since = tx.now()  # what waits was not stuck until now
        if gate.opened_at:  # time spent paused is not time held by the circuit
            gate.opened_at, gate.probe_at = tx.now(), 0
        journal.record(tx, actor, "resume", name)
        tx.woken.add(name)


def retry(gateway: Gateway, name: str, actor: str, rate: float | None = None) -> int:
    """Makes waiting retries due now, ends any Retry-After, and has an open circuit probe at once."""
    _require(gateway, name)
    total, entry = 0, None
    started = gateway.database.now()
    while True:
        with gateway.database.write() as tx, gates.held(tx, name) as gate:
            gate.probe_at, gate.ramp_from = 0, min(gate.ramp_from, started)
            gate.catch_up_rate = rate or gate.catch_up_rate
            total += (hastened := hastening.everything(tx, name, started))
            tx.woken.add(name)
            entry = journal.record(tx, actor, "retry", name, total, replacing=entry)
        if hastened < hastening.BATCH:
            return total


def _require(gateway: Gateway, name: str) -> None:
    """A destination that only the workers know will do."""
    try:
        gateway.destination(name)
    except NotFound:
        with gateway.database.read() as tx:
            if name not in gates.read_all(tx):
                raise
