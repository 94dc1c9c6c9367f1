"""`poll`: asks a URL how a job is going, until it is done, has failed or is past its deadline."""

from typing import Any

from config.expressions import EVENT_NAMES
from config.settings import Destination
from config.units import spoken
from webhooks import documents
from webhooks.destinations.responses import NoResponse, Response
from webhooks.destinations.transport import Transport
from webhooks.documents import InvalidPayload
from webhooks.gateway import Gateway
from webhooks.message import Event, tracing
from webhooks.store.records import Delivery, Outcome, Verdict

MOST_BYTES = 2**20


class PollSender:
    def __init__(self, gateway: Gateway, destination: Destination) -> None:
        self._destination, self._now = destination, gateway.database.now
        self._transport = Transport(destination, gateway.environment)
        self._headers = {"accept": "application/json", "user-agent": "Hookline"} | (destination.headers or {})
        self.capacity = destination.concurrency

    def send(self, delivery: Delivery, event: Event) -> Outcome:
        """No answer, and any answer that settles nothing, only means "not yet"."""
        destination = self._destination
        assert destination.poll and destination.until
        url = destination.poll(event.values(destination.poll.names))
        headers = tracing(event.message.headers) | {"hookline-event-id": event.id} | self._headers
        try:
            response = self._transport.send("GET", url, headers, b"", MOST_BYTES)
            if response.broken:  # half of a body could make `until` true
                raise response.broken
        except NoResponse as failure:
            return self._not_yet(delivery, Outcome(Verdict.LATER, failure.reason, str(failure)), None)
        values = self._values(response, event)
        if destination.fail_if and destination.fail_if.holds(values):
            return response.outcome(Verdict.REJECTED, "check_failed", f"fail_if is true: {destination.fail_if.text}")
        if destination.until.holds(values):
            return response.outcome(Verdict.DELIVERED)
        return self._not_yet(delivery, response.outcome(Verdict.LATER), response.retry_after())

    def close(self) -> None:
        self._transport.close()

    def _not_yet(self, delivery: Delivery, outcome: Outcome, retry_after: float | None) -> Outcome:
        destination = self._destination
        end = (delivery.first_at or 0) + destination.deadline
        if (left := end - self._now()) > 0:
            outcome.wait = min(max(destination.every, retry_after or 0), left)
        else:
            outcome.error = (
                f"until was still not true after {spoken(destination.deadline)}. {outcome.error or ''}".strip()
            )
            outcome.verdict, outcome.reason = Verdict.REJECTED, "deadline"
        return outcome

    def _values(self, response: Response, event: Event) -> dict[str, Any]:
        """`event` is what other expressions see, so its payload is `event.body`."""
        values = {"status": response.status, "body": parsed(response.body)}
        if any(check and "event" in check.names for check in (self._destination.until, self._destination.fail_if)):
            values["event"] = event.values(EVENT_NAMES)
        return values


def parsed(body: bytes) -> Any:
    """A response as JSON, or else as text."""
    try:
        return documents.parse(body, {})
    except InvalidPayload:
        return body.decode(errors="replace").strip()
