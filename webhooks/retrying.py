"""What `deliver` does: one later attempt, in a task of its own so that it can take no neighbours down with it."""

from config.errors import Unavailable
from config.settings import Destination
from webhooks.courier import Courier, report
from webhooks.dispatching import Dispatchers
from webhooks.store import claiming, gates, results
from webhooks.store.records import Result


def attempt(
    courier: Courier, dispatchers: Dispatchers, delivery_id: int, lease: int
) -> tuple[Destination, Result] | None:
    """None if the lease has gone, or cannot be taken up here. The sweeper then hands it out again, at no cost."""
    gateway = courier.gateway
    try:
        with gateway.database.write() as tx:
            destination = gateway.settings.destinations.get(claiming.destination_of(tx, delivery_id) or "")
            if (
                not destination
                or courier.stopping
                or not (started := claiming.start(tx, destination, delivery_id, lease))
            ):
                return None
    except Unavailable:
        return None
    dispatchers[destination.name].retrying += 1
    try:
        return destination, courier.attempt(destination, started)
    finally:
        dispatchers[destination.name].retrying -= 1


def record(courier: Courier, dispatchers: Dispatchers, destination: Destination, result: Result) -> tuple[str, float]:
    """Holds the result through a database outage. Returns the delivery's new state, and its wait there."""
    while not courier.out_of_time:
        try:
            with courier.gateway.database.write() as tx, gates.held(tx, destination.name) as gate:
                settled = results.record(tx, destination, gate, [result])
                tx.woken.add(destination.name)
        except Unavailable as outage:
            courier.wait_out(outage)
            continue
        dispatchers[destination.name].nudge(freed=True)
        report(destination.name, settled)
        if settled:
            return settled[0][1:]
        break
    return "lease lost", 0
