"""Pause, resume or retry a destination."""

from msgspec import Struct

from webhooks.model.errors import NotFound
from webhooks.operations.declaring import operation
from webhooks.operations.inputs import Name, Rate
from webhooks.operations.plans import Count
from webhooks.runtime import Runtime
from webhooks.store import actions as action_record
from webhooks.store.queue import destination_states, hastening


class Paused(Struct):
    paused: bool


@operation("destinations pause NAME", "POST /destinations/{name}/pause", "operate")
def pause_destination(runtime: Runtime, name: Name, actor: str) -> Paused:
    """Stop delivering. Events keep arriving, and wait at no cost in retries."""
    _require(runtime, name)
    with runtime.database.write() as tx, destination_states.held(tx, name) as destination_state:
        destination_state.paused = True
        action_record.record(tx, actor, "pause", name)
    return Paused(True)


@operation("destinations resume NAME", "POST /destinations/{name}/resume", "operate")
def resume_destination(runtime: Runtime, name: Name, actor: str, rate: Rate = None) -> Paused:
    """Deliver again. The rate holds until the backlog is gone."""
    _require(runtime, name)
    with runtime.database.write() as tx, destination_states.held(tx, name) as destination_state:
        destination_state.paused = False
        destination_state.catch_up_rate = rate
        destination_state.unstarted_since = None
        destination_state.stalled_since = tx.now()  # what waits was not stuck until now
        if destination_state.opened_at:  # time spent paused is not time held by the circuit
            destination_state.opened_at = tx.now()
            destination_state.probe_at = 0
        action_record.record(tx, actor, "resume", name)
        tx.woken.add(name)
    return Paused(False)


@operation("destinations retry NAME", "POST /destinations/{name}/retry", "operate")
def retry_destination(runtime: Runtime, name: Name, actor: str, rate: Rate = None) -> Count:
    """Make waiting retries due now, and probe an open circuit at once. The rate holds until the backlog is gone."""
    _require(runtime, name)
    total = 0
    entry = None
    started = runtime.database.now()
    while True:
        with runtime.database.write() as tx, destination_states.held(tx, name) as destination_state:
            destination_state.probe_at = 0
            destination_state.ramp_from = min(destination_state.ramp_from, started)
            destination_state.catch_up_rate = rate or destination_state.catch_up_rate
            hastened = hastening.everything(tx, name, started)
            total += hastened
            tx.woken.add(name)
            entry = action_record.record(tx, actor, "retry", name, total, replacing=entry)
        if hastened < hastening.BATCH:
            return Count(total)


def _require(runtime: Runtime, name: str) -> None:
    """A destination that only the workers know will do."""
    try:
        runtime.settings.destination(name)
    except NotFound:
        with runtime.database.read() as tx:
            if name not in destination_states.read_all(tx):
                raise
