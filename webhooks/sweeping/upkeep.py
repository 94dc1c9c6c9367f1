"""Two steps of the sweeper that look after the database itself: its log and its clock."""

import math
import time

from webhooks.delivering.dispatcher import Dispatchers
from webhooks.store.queue import clock_steps
from webhooks.store.sql.database import Database

_ATTEMPTS_A_CHECKPOINT = 300
_CLOCK_ROUNDS = 4  # other processes notice a step of the clock within a second or two


class Checkpoints:
    """Little and often under load, since writers wait for each."""

    def __init__(self, database: Database, dispatchers: Dispatchers) -> None:
        self._database = database
        self._dispatchers = dispatchers
        self._last_at = 0.0
        self._started_by_then = 0

    def step(self) -> None:
        started = sum(dispatcher.started for dispatcher in self._dispatchers.values())
        if started - self._started_by_then > _ATTEMPTS_A_CHECKPOINT or time.monotonic() - self._last_at > 1:
            self._started_by_then = started
            self._last_at = time.monotonic()
            self._database.checkpoint()


class ClockWatch:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._offset = math.inf  # so that a step while no worker ran is looked for too
        self._rounds_left = 0
        self._stepped_back = 0.0

    def step(self) -> bool:
        offset = self._database.now() - time.monotonic()
        if offset < self._offset - clock_steps.MARGIN:
            self._rounds_left = _CLOCK_ROUNDS
            self._stepped_back = self._offset - offset if self._offset < math.inf else 0
        self._offset = offset
        if not self._rounds_left:
            return False
        if ahead := self._database.query(clock_steps.deliveries_ahead, self._stepped_back):
            with self._database.write() as tx:
                clock_steps.rewind_deliveries(tx, ahead, self._stepped_back)
        with self._database.write() as tx:
            clock_steps.rewind_the_rest(tx)
        if len(ahead) == clock_steps.BATCH:
            return True
        self._rounds_left -= 1
        return False
