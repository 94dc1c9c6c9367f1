"""What `deliver` does: one later attempt, in a task of its own so that it can take no neighbours down with it."""

from dataclasses import dataclass

from config.settings import Destination
from webhooks.delivering.attempts import Attempts
from webhooks.delivering.dispatcher import Dispatchers
from webhooks.delivering.reporting import report
from webhooks.model.delivery import Recorded, Result
from webhooks.model.errors import Unavailable
from webhooks.store.queue import claiming, destination_states, settling
from webhooks.store.sql.database import Database


@dataclass(frozen=True)
class Retries:
    attempts: Attempts
    dispatchers: Dispatchers
    database: Database

    def attempt(self, delivery_id: int, lease: int) -> tuple[Destination, Result] | None:
        """None if the lease has gone, or cannot be taken up here. The sweeper then hands it out again, at no cost."""
        try:
            with self.database.write() as tx:
                destination = self.attempts.settings.destinations.get(claiming.destination_of(tx, delivery_id) or "")
                if not destination or self.attempts.stopping:
                    return None
                dispatcher = self.dispatchers[destination.name]
                started = claiming.start(tx, destination, delivery_id, lease)
        except Unavailable:
            return None
        if not started:
            return None
        dispatcher.retrying += 1
        try:
            return destination, self.attempts.make(destination, started)
        finally:
            dispatcher.retrying -= 1

    def record(self, destination: Destination, result: Result, expected: str) -> Recorded | None:
        """Holds the result through a database outage. None if its lease has gone meanwhile.

        `expected` is the state that the task is about to show in Flower, which then needs no telling.
        """
        while not self.attempts.out_of_time:
            try:
                with self.database.write() as tx, destination_states.held(tx, destination.name) as destination_state:
                    recorded = settling.record_all(tx, destination, destination_state, [result])
                    tx.woken.add(destination.name)
                    if recorded and recorded[0].state == expected:
                        tx.endings.clear()
            except Unavailable as outage:
                self.attempts.wait_out(outage)
                continue
            self.dispatchers[destination.name].nudge(freed=True)
            report(destination.name, recorded)
            return recorded[0] if recorded else None
        return None
