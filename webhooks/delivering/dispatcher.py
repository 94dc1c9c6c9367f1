"""What `dispatch` does: claim, send first attempts side by side, and record their results in shared commits."""

import math
import time

import gevent
from gevent.event import Event as Signal
from gevent.lock import Semaphore
from gevent.queue import SimpleQueue

from config.settings import Destination
from webhooks.broker.wakeups import SLICE, Broker
from webhooks.delivering.attempts import Attempts
from webhooks.delivering.reporting import report
from webhooks.model.delivery import Attempt, Delivery, Recorded, Result
from webhooks.model.errors import Unavailable
from webhooks.store.queue import claiming, destination_states, settling
from webhooks.store.queue.claiming import Claim
from webhooks.store.sql.database import Database

_GRACE = 0.3  # claiming goes on this long after a slice, until the next dispatch takes over
_GATHER = 0.003  # how long a result waits for others to share its commit


class Dispatcher:
    """One destination's work in one worker. Each `dispatch` takes it over, so it never holds more than one slot."""

    def __init__(self, destination: Destination, attempts: Attempts, database: Database, broker: Broker) -> None:
        self._name = destination.name
        self._last_known = destination
        self._attempts = attempts
        self._database = database
        self._broker = broker

        self._owner: object = None  # the latest `dispatch`
        self._one_at_a_time = Semaphore()
        self._news = Signal()  # there is a result, or a reason to claim sooner
        self._claim_until = 0.0  # on the monotonic clock
        self._claim_at = 0.0  # on the database's
        self._held = False  # the last claim had to leave due work

        self._unsent: SimpleQueue[tuple[Destination, Attempt]] = SimpleQueue()
        self._greenlets = 0
        self._sending = 0
        self._all_sent = Signal()
        self._unrecorded: list[Result] = []

        self.started = 0  # first attempts, ever
        self.retrying = 0  # attempts in `deliver` tasks of this worker

    @property
    def claiming(self) -> bool:
        known = self._name in self._attempts.settings.destinations
        return time.monotonic() < self._claim_until and known and not self._attempts.stopping

    def nudge(self, *, freed: bool = False) -> None:
        """There is new work, or a slot has been freed."""
        soon = self._database.now() + (0.1 if self._held and not freed else 0)
        if soon < self._claim_at:
            self._claim_at = soon
            self._news.set()

    def run(self) -> int:
        """Claims for one slice, and then finishes what it has unless another `dispatch` takes over.

        Returns how many deliveries it started.
        """
        me = self._owner = object()
        slice_end = time.monotonic() + SLICE
        self._claim_until = slice_end + _GRACE
        self._claim_at = 0
        self._news.set()  # so that the one before lets go
        started = 0
        with self._one_at_a_time:
            while self._owner is me and (self.claiming or self._sending or self._unrecorded):
                self._news.clear()
                if self._unrecorded and self._sending:
                    self._all_sent.wait(_GATHER)
                if self._unrecorded or (self.claiming and self._claim_at <= self._database.now()):
                    started += self._round()
                if time.monotonic() >= slice_end:
                    gevent.spawn(self._broker.end_slice, self._name, again=started > 0 and self.claiming)
                    slice_end = math.inf
                self._wait_for_news(slice_end)
            if self._attempts.stopping and self._owner is me:
                self._broker.end_slice(self._name, again=False)
        return started

    def _wait_for_news(self, slice_end: float) -> None:
        if not self.claiming:
            self._news.wait(0.5)
            return
        until_slice_ends = min(slice_end, self._claim_until) - time.monotonic()
        until_next_claim = self._claim_at - self._database.now()
        self._news.wait(max(min(until_slice_ends, until_next_claim), 0))

    def _round(self) -> int:
        """Records what has finished, claims what there is room for, and starts it."""
        # A destination that a reload has removed still gets its results recorded.
        destination = self._last_known = self._attempts.settings.destinations.get(self._name, self._last_known)
        room = self._attempts.capacity(destination) - self._sending - self.retrying if self.claiming else 0
        results = self._unrecorded
        self._unrecorded = []
        self._claim_at = math.inf
        if not results and room <= 0:
            self._held = True
            return 0
        try:
            recorded, claim = self._record_and_claim(destination, results, room)
        except Unavailable as outage:
            self._try_again_after(outage, results)
            return 0
        self._claim_at = min(self._claim_at, claim.next_at)  # news may have come meanwhile
        self._held = claim.held
        self._start(destination, claim.attempts)
        if claim.retries:
            gevent.spawn(self._hand_to_tasks, claim.retries)
        report(self._name, recorded)
        return len(claim.attempts) + len(claim.retries)

    def _record_and_claim(
        self, destination: Destination, results: list[Result], room: int
    ) -> tuple[list[Recorded], Claim]:
        with self._database.write() as tx, destination_states.held(tx, self._name) as destination_state:
            recorded = settling.record_all(tx, destination, destination_state, results)
            claim = claiming.claim(tx, destination, destination_state, room) if room > 0 else Claim(held=True)
            if not self.claiming:  # so another worker has to hear of the freed slots
                tx.woken.add(self._name)
        return recorded, claim

    def _try_again_after(self, outage: Unavailable, results: list[Result]) -> None:
        if not self._attempts.out_of_time:
            self._unrecorded += results
        self._attempts.wait_out(outage)
        self._claim_at = 0
        self._news.set()

    def _start(self, destination: Destination, attempts: list[Attempt]) -> None:
        self._sending += len(attempts)
        self.started += len(attempts)
        self._all_sent.clear()
        for attempt in attempts:
            self._unsent.put((destination, attempt))
        while self._greenlets < self._sending:
            self._greenlets += 1
            gevent.spawn(self._keep_sending)

    def _keep_sending(self) -> None:
        """It lives on between attempts, since a new greenlet costs as much as a tenth of one."""
        while True:
            result = self._attempts.make(*self._unsent.get())
            self._unrecorded.append(result)
            self._sending -= 1
            self._news.set()
            if not self._sending:
                self._all_sent.set()

    def _hand_to_tasks(self, retries: list[Delivery]) -> None:
        """Any that Redis does not take come back when their short lease ends."""
        for delivery in retries:
            options = {"task_id": delivery.task_id, "retries": delivery.tries}
            if not self._broker.send("hookline.deliver", delivery.id, delivery.lease, **options):
                return


class Dispatchers(dict[str, Dispatcher]):
    """By destination. Each is made when it is first asked for."""

    def __init__(self, attempts: Attempts, database: Database, broker: Broker) -> None:
        self._attempts = attempts
        self._database = database
        self._broker = broker

    def __missing__(self, name: str) -> Dispatcher:
        destination = self._attempts.settings.destination(name)
        self[name] = Dispatcher(destination, self._attempts, self._database, self._broker)
        return self[name]

    def dispatch(self, name: str) -> int:
        """A destination that this worker does not know is left to the others."""
        return self[name].run() if name in self._attempts.settings.destinations else 0

    def nudge(self, name: str) -> None:
        if name in self:
            self[name].nudge()
