"""The sweeper's round. Every step is conditional, so any number of workers can run it at once."""

import math
import time
from collections.abc import Callable

import gevent

from config.errors import Unavailable
from webhooks import alerts, log, replaying
from webhooks.courier import Courier, report
from webhooks.dispatching import Dispatchers
from webhooks.gateway import Setup
from webhooks.spool import Spool
from webhooks.store import clock_steps, expectations, expiring, gates, marks, notices, replays
from webhooks.store.claiming import LOOK_AHEAD
from webhooks.store.reports.overview import HEARTBEAT

INTERVAL = 0.5
_STEADY = 2 * HEARTBEAT  # a longer gap between heartbeats was an outage, and this long after it is not over
_CLOCK_ROUNDS = 4  # other processes notice a step of the clock within a second or two


class Sweeper:
    def __init__(self, courier: Courier, dispatchers: Dispatchers, worker_name: str) -> None:
        self._courier, self._dispatchers, self._name = courier, dispatchers, worker_name
        self._gateway, self._database = courier.gateway, courier.gateway.database
        self._spool = Spool(self._gateway)
        self._registered: Setup | None = None
        self._retention_round = ""
        self._beat_at = -math.inf
        self._steady_since = math.inf
        self._clock_offset = math.inf  # so that a step while no worker ran is looked for too
        self._clock_rounds = 0
        self._clock_step = 0.0
        self._checkpointed_at = 0.0
        self._started_by_checkpoint = 0

    def start(self) -> None:
        """Steps run apart, so that one that is slow or failing holds up no other."""
        steps = {
            self.heartbeat: HEARTBEAT,
            self.deliveries: INTERVAL,
            self.deadlines: INTERVAL,
            self.drain: 2.0,
            self.files: 1.0,
            self.checkpoint: 0.1,
            self.clock: 1.0,
            self.retention: 1.0,
            lambda: alerts.watch(self._gateway): 1.0,
        }
        gevent.spawn(self._gateway.broker.listen, self._dispatchers.nudge)
        for step, every in steps.items():
            gevent.spawn(self._repeat, step, every)

    def heartbeat(self) -> None:
        setup = self._gateway.setup
        with self._database.write() as tx:
            if setup is not self._registered:
                gates.lock_all(tx, setup.settings.destinations.keys() - gates.read_all(tx).keys())
                marks.forget_old(tx, "worker ", tx.now() - 3600)
            marks.put(tx, f"worker {self._name}", " ".join(setup.settings.destinations))
        self._registered = setup
        if time.monotonic() - self._beat_at > _STEADY:
            self._steady_since = time.monotonic()
        self._beat_at = time.monotonic()

    def leave(self) -> None:
        with self._database.write(patience=1) as tx:
            marks.remove(tx, f"worker {self._name}")

    def deliveries(self) -> bool:
        """Wakes destinations that have work due, and takes back what has run out of time."""
        with self._database.read() as tx:
            now, outlooks = tx.now(), expiring.outlooks(tx)
        known, more = self._gateway.settings.destinations, False
        outlooks = [outlook for outlook in outlooks if outlook.gate.name in known]
        due = {outlook.gate.name for outlook in outlooks if outlook.claim_at <= now + LOOK_AHEAD / 2}
        for name in due:
            self._dispatchers.nudge(name)
        if idle := {name for name in due if not self._dispatchers[name].claiming}:
            self._gateway.broker.wake(idle)
        for outlook in outlooks:
            if outlook.needs_expiry(destination := known[outlook.gate.name], now) and self._steady:
                with self._database.write() as tx:
                    settled, left = expiring.expire(tx, destination, now)
                report(destination.name, settled)
                more |= left
        return more

    @property
    def _steady(self) -> bool:
        """After an outage, workers that hold results and apps that hold acknowledgements go first."""
        now = time.monotonic()
        return now - self._beat_at <= _STEADY <= now - self._steady_since

    def files(self) -> None:
        if self._database.disk:
            self._database.disk.tend()

    def checkpoint(self) -> None:
        """Little and often under load, since writers wait for it."""
        started = sum(dispatcher.started for dispatcher in self._dispatchers.values())
        if started - self._started_by_checkpoint > 300 or time.monotonic() - self._checkpointed_at > 1:
            self._started_by_checkpoint = started
            self._checkpointed_at = time.monotonic()
            self._database.checkpoint()

    def clock(self) -> bool:
        offset = self._database.now() - time.monotonic()
        if offset < self._clock_offset - clock_steps.MARGIN:
            self._clock_rounds = _CLOCK_ROUNDS
            self._clock_step = self._clock_offset - offset if self._clock_offset < math.inf else 0
        self._clock_offset = offset
        if not self._clock_rounds:
            return False
        if ahead := self._database.query(clock_steps.deliveries_ahead, self._clock_step):
            with self._database.write() as tx:
                clock_steps.rewind_deliveries(tx, ahead, self._clock_step)
        with self._database.write() as tx:
            clock_steps.rewind_the_rest(tx)
        more = len(ahead) == clock_steps.BATCH
        self._clock_rounds -= not more
        return more

    def deadlines(self) -> bool:
        """Marks expectations overdue, sends alerts, and resumes replays that no task is running."""
        with self._database.read() as tx:
            overdue = expectations.any_past(tx, tx.now())
            noticed = notices.any_due(tx, tx.now())
            unattended = replays.unattended(tx)
        for replay_id in unattended:
            with self._database.write() as tx:
                mine = replays.attend(tx, replay_id, replaying.LEASE)
            if mine:
                gevent.spawn(self._gateway.broker.send, "hookline.run_replay", replay_id)
        if overdue:
            with self._database.write() as tx:
                if expectations.mark_overdue(tx):
                    return True
        return (overdue or noticed) and alerts.send_due(self._gateway)

    def drain(self) -> bool:
        """Web processes drain the spool too. This covers the case where none is left."""
        return self._spool.drain_some()

    def retention(self) -> None:
        settings = self._gateway.settings
        shortest = min(settings.retention, settings.refused_retention, settings.dead_letter_retention or 3600)
        period = min(max(shortest / 10, 1), 60)
        if (this_round := str(int(self._database.now() / period))) != self._retention_round:
            with self._database.write() as tx:
                mine = marks.change(tx, "retention", this_round)
            self._retention_round = this_round
            if mine:
                self._gateway.broker.send("hookline.apply_retention")

    def _repeat(self, step: Callable[[], bool | None], every: float) -> None:
        while not self._courier.stopping:
            more = None
            try:
                more = step()
            except Unavailable as outage:
                self._courier.wait_out(outage)
            except Exception as error:
                log.error("a step of the sweeper failed", error)
            time.sleep(0.01 if more else every)
