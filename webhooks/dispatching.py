"""What `dispatch` does: claim, send first attempts side by side, and record their results in shared commits."""

import math
import time

import gevent
from gevent.event import Event as Signal
from gevent.lock import Semaphore
from gevent.queue import SimpleQueue

from config.errors import Unavailable
from config.settings import Destination
from webhooks.broker import SLICE
from webhooks.courier import Courier, report
from webhooks.store import claiming, gates, results
from webhooks.store.claiming import Claim
from webhooks.store.records import Attempt, Delivery, Result

_GRACE = 0.3  # claiming goes on this long after a slice, until the next dispatch takes over
_GATHER = 0.003  # how long a result waits for others to share its commit


class Dispatcher:
    """One destination's work in one worker. Each `dispatch` takes it over, so it never holds more than one slot."""

    def __init__(self, courier: Courier, name: str) -> None:
        self._courier, self._name = courier, name
        self._database, self._broker = courier.gateway.database, courier.gateway.broker
        self._news, self._all_sent, self._turns = Signal(), Signal(), Semaphore()
        self._owner: object = None
        self._claim_until = 0.0
        self._claim_at = 0.0
        self._held = False
        self._sending = 0
        self._unsent: SimpleQueue[tuple[Destination, Attempt]] = SimpleQueue()
        self._senders: list[object] = []
        self._finished: list[Result] = []
        self._destination: Destination | None = None
        self.started = 0  # first attempts, ever
        self.retrying = 0  # in `deliver` tasks of this worker

    @property
    def claiming(self) -> bool:
        known = self._name in self._courier.gateway.settings.destinations
        return time.monotonic() < self._claim_until and known and not self._courier.stopping

    def nudge(self, *, freed: bool = False) -> None:
        """There is new work, or a slot has been freed."""
        soon = self._database.now() + (0.1 if self._held and not freed else 0)
        if soon < self._claim_at:
            self._claim_at = soon
            self._news.set()

    def run(self) -> int:
        """Returns how many deliveries it started."""
        self._owner = me = object()
        slice_end: float = time.monotonic() + SLICE
        self._claim_until, self._claim_at, started = slice_end + _GRACE, 0, 0
        self._news.set()
        with self._turns:
            while self._owner is me and (self.claiming or self._sending or self._finished):
                self._news.clear()
                if self._finished and self._sending:
                    self._all_sent.wait(_GATHER)
                if self._finished or (self.claiming and self._claim_at <= self._database.now()):
                    started += self._turn()
                if time.monotonic() >= slice_end:
                    gevent.spawn(self._broker.end_slice, self._name, again=started > 0 and self.claiming)
                    slice_end = math.inf
                wait = min(slice_end, self._claim_until) - time.monotonic()
                self._news.wait(max(0, min(wait, self._claim_at - self._database.now())) if self.claiming else 0.5)
            if self._courier.stopping and self._owner is me:
                self._broker.end_slice(self._name, again=False)
        return started

    def _turn(self) -> int:
        # A destination that a reload has removed still gets its results recorded.
        destination = self._destination = self._courier.gateway.settings.destinations.get(self._name, self._destination)
        assert destination
        room = self._courier.capacity(destination) - self._sending - self.retrying if self.claiming else 0
        finished, self._finished, self._claim_at = self._finished, [], math.inf
        if not finished and room <= 0:
            self._held = True
            return 0
        try:
            with self._database.write() as tx, gates.held(tx, self._name) as gate:
                settled = results.record(tx, destination, gate, finished)
                claim = claiming.claim(tx, destination, gate, room) if room > 0 else Claim(held=True)
                if not self.claiming:
                    tx.woken.add(self._name)
        except Unavailable as outage:
            self._finished += [] if self._courier.out_of_time else finished
            self._courier.wait_out(outage)
            self._claim_at = 0
            self._news.set()
            return 0
        self._claim_at, self._held = min(self._claim_at, claim.next_at), claim.held
        self._sending += len(claim.attempts)
        self.started += len(claim.attempts)
        self._all_sent.clear()
        for attempt in claim.attempts:
            self._unsent.put((destination, attempt))
        for _ in range(self._sending - len(self._senders)):
            self._senders.append(gevent.spawn(self._send))
        if claim.retries:
            gevent.spawn(self._publish, claim.retries)
        report(self._name, settled)
        return len(claim.attempts) + len(claim.retries)

    def _send(self) -> None:
        """It lives on between attempts, since a new greenlet costs as much as a tenth of one."""
        while True:
            result = self._courier.attempt(*self._unsent.get())
            self._finished.append(result)
            self._sending -= 1
            self._news.set()
            if not self._sending:
                self._all_sent.set()

    def _publish(self, retries: list[Delivery]) -> None:
        """Any that Redis does not take come back when their short lease ends."""
        for delivery in retries:
            options = {"task_id": delivery.task_id, "retries": delivery.tries}
            if not self._broker.send("hookline.deliver", delivery.id, delivery.lease, **options):
                return


class Dispatchers(dict[str, Dispatcher]):
    def __init__(self, courier: Courier) -> None:
        self._courier = courier

    def __missing__(self, name: str) -> Dispatcher:
        self[name] = Dispatcher(self._courier, name)
        return self[name]

    def nudge(self, name: str) -> None:
        if name in self:
            self[name].nudge()
