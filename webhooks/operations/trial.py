"""Test events: making one as its provider would, and explaining where it would go."""

import copy
import re
import time
import uuid
from typing import Any

from msgspec import Struct

from config.expressions import Expression, ExpressionError
from webhooks import documents
from webhooks.documents import InvalidPayload
from webhooks.gateway import Gateway
from webhooks.message import Event, Message
from webhooks.providers.variations import Linear
from webhooks.sources import Source


class Destiny(Struct, kw_only=True, omit_defaults=True):
    destination: str
    outcome: str  # deliver, skip or dead_letter
    reason: str | None = None
    detail: str | None = None
    delay_s: float = 0
    body: str | None = None  # what the transform gives
    url: str | None = None  # the path and query that a poll asks for


class Explanation(Struct):
    source: str
    type: str | None
    provider_id: str | None
    routes: list[Destiny]


def sample(source: Source, body: bytes | None, event_type: str | None) -> Message:
    """Puts a fresh id and the type where the provider does. A body that is given stays as it is, but for `--type`."""
    is_form = body is not None and re.fullmatch(rb"[\w.%+\[\]-]+=\S*\s*", body) is not None
    content_type = "application/x-www-form-urlencoded" if is_form else "application/json"
    message = Message({"content-type": content_type, "user-agent": "Hookline test"}, body or b"")
    document = copy.deepcopy({"test": True, **source.provider.sample}) if body is None else message.field()
    values = {"body": document if isinstance(document, dict) and not is_form else {}, "headers": message.headers}
    changed = body is None
    for expressions, value, wanted in (
        (tuple(map(Expression, source.provider.id)), str(uuid.uuid4()), False),
        (source.id_from, str(uuid.uuid4()), False),
        (source.type_from, event_type or "test", event_type is not None),
    ):
        if expressions and (expressions[0].names == {"headers"} or body is None or wanted):
            changed |= _put(values, expressions[0], value) and values["body"] is document
    if isinstance(source.scheme, Linear) and isinstance(document, dict):
        document["webhookTimestamp"], changed = int(time.time() * 1000), True
    return Message(
        message.headers,
        documents.dump(document) if changed else message.body,
        address=source.address(source.request_path),
    )


def explain(gateway: Gateway, source: Source, message: Message, event_type: str | None = None) -> Explanation:
    arrival = gateway.router.arrival(source.name, message, time.time(), event_type=event_type)
    event = Event(arrival.id, source.name, arrival.type, message)
    routes = [_destiny(gateway, destination.name, event) for destination in gateway.router.takers[source.name]]
    return Explanation(source.name, arrival.type, arrival.provider_id, routes)


def _destiny(gateway: Gateway, name: str, event: Event) -> Destiny:
    destination = gateway.destination(name)
    try:
        if objection := gateway.router.reconsider(destination, event):
            return Destiny(destination=name, outcome="skip", detail=objection)
        shaped = gateway.setup.shapers[name](event)
        url = destination.poll and destination.poll(event.values(destination.poll.names))
    except (InvalidPayload, ExpressionError) as error:
        reason = "invalid_payload" if isinstance(error, InvalidPayload) else "expression_error"
        return Destiny(
            destination=name, outcome="dead_letter", reason=reason, detail=gateway.settings.conceal(str(error))
        )
    body = gateway.settings.conceal(shaped.message.body.decode()) if destination.transform else None
    shown = (
        url and destination.poll and "…/" + url.removeprefix(destination.poll.start.rpartition("/")[0] + "/")
    )  # its start may hold a secret
    return Destiny(
        destination=name,
        outcome="deliver",
        delay_s=destination.delay,
        body=body,
        url=gateway.settings.conceal(shown) if shown else None,
    )


def _put(values: dict[str, Any], expression: Expression, value: str) -> bool:
    """Returns whether it changed the body."""
    if len(expression.path) < 2 or expression.path[0] not in values:
        return False
    place = values
    for name in expression.path[:-1]:
        if not isinstance(place.get(name), dict):
            place[name] = {}
        place = place[name]
    if expression.path[0] == "headers" and not (value.isascii() and value.isprintable()):
        return False
    before, place[expression.path[-1]] = place.get(expression.path[-1]), value
    return expression.path[0] == "body" and before != value
