"""What happens to a request: verify, route, store."""

from collections.abc import Callable

import msgspec

from webhooks.model.message import Message
from webhooks.providers.answers import Answer
from webhooks.providers.scheme import Drill, Refusal
from webhooks.providers.source import Source
from webhooks.receiving.intake import Intake
from webhooks.receiving.quarantine import Quarantine
from webhooks.receiving.routing import Router

_encode = msgspec.json.Encoder().encode


class Receiver:
    def __init__(self, router: Callable[[], Router], intake: Intake, quarantine: Quarantine) -> None:
        self._router = router
        self._quarantine = quarantine
        self.intake = intake

    def receive(self, source: Source, path: str, message: Message, now: float) -> Answer:
        """Gives the provider's answer once the event is safe. Raises Refusal or Unavailable otherwise."""
        try:
            if handshake := source.verify(message, now):
                return handshake
        except Drill:
            raise
        except Refusal as refusal:
            self._quarantine.add(source, path, message, refusal, now)
            raise
        receipt = self.intake.store(self._router().arrival(source.name, message, now))
        return source.provider.answer or Answer(200, _encode(receipt))
