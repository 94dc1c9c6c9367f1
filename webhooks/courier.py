"""Makes one attempt, of any kind of destination, and keeps each destination's connections between attempts."""

import time
from collections.abc import Sequence
from typing import Any

import gevent

from config.errors import Unavailable
from config.expressions import ExpressionError
from config.settings import Destination
from webhooks import descriptors, log
from webhooks.destinations import senders
from webhooks.destinations.senders import Sender
from webhooks.documents import InvalidPayload
from webhooks.gateway import Gateway, Setup
from webhooks.log import printable
from webhooks.store import states
from webhooks.store.records import Attempt, Outcome, Result, Verdict
from webhooks.store.settling import Settled

FINISH_WITHIN = 18  # seconds after SIGTERM; platforms kill at 30
_INTERRUPTED = Outcome(
    Verdict.LATER, "worker_lost", "The worker was stopped during this attempt. It may have been sent."
)


class Interrupted(BaseException):
    pass


class Courier:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.stopping = self.out_of_time = False
        self._setup: Setup = gateway.setup
        self._senders: dict[str, Sender] = {}
        self._attempting: set[Any] = set()
        self._warned_at = 0.0

    def capacity(self, destination: Destination) -> int:
        """How many this worker should have in flight. Destinations that hang must not use up the others' sockets."""
        share = descriptors.connections() // max(len(self.gateway.settings.destinations), 1)
        return min(destination.concurrency, self._sender(destination).capacity, max(share, 1))

    def attempt(self, destination: Destination, attempt: Attempt) -> Result:
        """Never raises: whatever happens is the attempt's outcome."""
        began, me = time.monotonic(), gevent.getcurrent()
        self._attempting.add(me)
        try:
            outcome = self._send(destination, attempt)
        except InvalidPayload as error:
            outcome = Outcome(Verdict.REJECTED, "invalid_payload", str(error))
        except ExpressionError as error:
            outcome = Outcome(Verdict.REJECTED, "expression_error", str(error))
        except Interrupted:
            outcome = _INTERRUPTED
        except Exception as error:
            log.error("attempt failed in Hookline itself", error, delivery_id=attempt.delivery.id)
            outcome = Outcome(Verdict.FAILED, "task_error", f"Hookline failed with {type(error).__name__}: {error}")
        finally:
            self._attempting.discard(me)
        conceal = self.gateway.settings.conceal
        outcome.response_headers = outcome.response_headers and conceal.in_bytes(outcome.response_headers)
        outcome.response_body = outcome.response_body and conceal.in_bytes(outcome.response_body)
        if outcome.error:
            outcome.error = printable(conceal(outcome.error)[-16_000:], keep="\n\t")
        return Result(attempt.delivery, outcome, time.monotonic() - began)

    def wait_out(self, outage: Unavailable) -> None:
        if time.monotonic() - self._warned_at > 10:
            self._warned_at = time.monotonic()
            log.warning("deliveries wait for a store", error=str(outage))
        time.sleep(0.25)

    def stop(self) -> None:
        """Starts nothing more. What is in flight gets time to finish, and is then released."""
        self.stopping = True
        log.info("stopping", in_flight=len(self._attempting))
        gevent.spawn_later(FINISH_WITHIN, self._interrupt)

    def close(self) -> None:
        for sender in self._senders.values():
            sender.close()

    def _interrupt(self) -> None:
        self.out_of_time = True
        gevent.get_hub().loop.run_callback(self._throw)

    def _throw(self) -> None:
        """Runs in the hub, so each attempt is waiting on something just now."""
        for attempting in list(self._attempting):
            attempting.throw(Interrupted)

    def _send(self, destination: Destination, attempt: Attempt) -> Outcome:
        delivery, setup = attempt.delivery, self.gateway.setup
        lease_too_short = self.gateway.database.now() + destination.timeout > delivery.due_at  # the worker was held up
        if self.stopping or lease_too_short or destination.name not in setup.shapers:
            return Outcome(Verdict.RELEASED)
        if delivery.undecided and (objection := setup.router.reconsider(destination, attempt.event)):
            return Outcome(Verdict.SKIPPED, error=f"Not sent: {objection}.")
        return self._sender(destination).send(delivery, setup.shapers[destination.name](attempt.event))

    def _sender(self, destination: Destination) -> Sender:
        if self._setup is not self.gateway.setup:  # after a reload, the old ones finish what they have
            for name, sender in self._senders.items():
                gevent.spawn_later(self._setup.settings.destinations[name].timeout + 5, sender.close)
            self._setup, self._senders = self.gateway.setup, {}
        if destination.name not in self._senders:
            current = self._setup.settings.destinations[destination.name]
            self._senders[destination.name] = senders.create(self.gateway, current)
        return self._senders[destination.name]


def report(destination: str, settled: Sequence[Settled]) -> None:
    """Logs each recorded attempt. Errors and responses can quote a payload, so they stay in the database."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for result, state, wait in settled:
        delivery, outcome = result.delivery, result.outcome
        line = {
            "event_id": delivery.event_id,
            "delivery_id": delivery.id,
            "destination": destination,
            "attempt": delivery.attempts,
            "http_status": outcome.http_status,
            "duration_ms": round(result.duration * 1000),
        }
        if state != states.DELIVERED:
            line |= {"reason": outcome.reason, "next_in_s": round(wait, 3) if wait else None}
        if outcome.verdict is not Verdict.RELEASED:
            groups.setdefault(state, []).append(line)
    for state, lines in groups.items():
        level = "warning" if state in (states.RETRYING, states.DEAD) else "info"
        log.lines(level, "dead letter" if state == states.DEAD else state.replace("_", " "), lines)
