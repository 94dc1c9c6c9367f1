"""Finds text in stored requests: as it is, as JSON or a form would write it, and inside compressed bodies."""

import re
from collections.abc import Iterator, Sequence
from json import dumps
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec
import sqlalchemy as sa

from webhooks import documents
from webhooks.documents import InvalidPayload
from webhooks.message import Message
from webhooks.store.database import Transaction
from webhooks.store.dialects import Contains, among
from webhooks.store.tables import events, payloads

Condition = sa.ColumnElement[bool]
_AROUND = 30  # characters on each side of a match, in an excerpt


def in_events(tx: Transaction, text: str, event_id: sa.Column[Any], candidates: sa.Select[Any]) -> Condition:
    """Whether the event that `event_id` names holds the text. It is right only for the events among `candidates`."""
    within = payloads.c.event_id.in_(candidates.correlate(None))
    holds = in_requests(tx, text, payloads.c.event_id, [within])
    held = sa.select(holds).where(payloads.c.event_id == events.c.id).correlate(events).scalar_subquery()
    found = sa.or_(events.c.id == text, events.c.provider_id == text, held)
    if event_id is events.c.id:
        return found
    return sa.select(events.c.id).where(events.c.id == event_id, found).scalar_subquery().is_not(None)


def in_requests(tx: Transaction, text: str, key: sa.Column[Any], within: Sequence[Condition]) -> Condition:
    """For the table of `key`, which has a request's query, headers and body."""
    request, written = key.table.c, _spellings(text)
    inflated = [
        row_key
        for row_key, body in _inflated(tx, key, within)
        if body and any(spelling.encode() in body for spelling in written)
    ]
    return sa.or_(
        in_bytes(text, request.body),
        *(request.query.contains(spelling, autoescape=True) for spelling in written),
        request.headers.contains(dumps(text)[1:-1], autoescape=True),
        request.headers.contains(_as_header(text), autoescape=True),
        *([among(key, inflated)] if inflated else []),
    )


def in_bytes(text: str, column: sa.Column[Any]) -> Condition:
    return sa.or_(*(Contains(column, sa.literal(spelling.encode(), sa.LargeBinary)) for spelling in _spellings(text)))


def unreadable(tx: Transaction, key: sa.Column[Any], within: Sequence[Condition]) -> list[Any]:
    """The keys of bodies that no search can look inside."""
    return [row_key for row_key, body in _inflated(tx, key, within) if body is None]


def excerpt(text: str, message: Message) -> str | None:
    """The first match with what is around it, which shows whether it is the one that was meant."""
    body = _readable(message.body, message.headers) or b""
    for part in (body.decode(errors="replace"), message.query, dumps(message.headers)):
        for spelling in _spellings(text):
            if (at := part.find(spelling)) >= 0:
                return part[max(at - _AROUND, 0) : at + len(spelling) + _AROUND]
    return None


def _spellings(text: str) -> list[str]:
    in_json = dumps(text)[1:-1]
    as_go = _escaped(dumps(text, ensure_ascii=False)[1:-1], "[&<>]", "04x")  # and Rails
    as_dotnet = _escaped(re.sub(r"(?<=\\u)[0-9a-f]{4}", lambda code: code[0].upper(), in_json), "[&<>'+`]", "04X")
    return sorted({text, in_json, in_json.replace("/", "\\/"), as_go, as_dotnet, quote_plus(text), quote(text)})


def _escaped(text: str, characters: str, digits: str) -> str:
    return re.sub(characters, lambda found: f"\\u{ord(found[0]):{digits}}", text)


def _as_header(text: str) -> str:
    """Headers are kept one character a byte, in JSON."""
    return msgspec.json.encode(text.encode().decode("latin-1")).decode()[1:-1]


def _inflated(tx: Transaction, key: sa.Column[Any], within: Sequence[Condition]) -> Iterator[tuple[Any, bytes | None]]:
    request = key.table.c
    compressed = request.headers.contains('"content-encoding":')
    for rows in tx.stream(sa.select(key, request.headers, request.body).where(compressed, *within), 4):
        for row_key, headers, body in rows:
            yield row_key, _readable(body, msgspec.json.decode(headers))


def _readable(body: bytes, headers: dict[str, str]) -> bytes | None:
    if headers.get("content-encoding", "").lower() in ("br", "zstd"):
        return None
    try:
        return documents.inflate(body, headers)
    except InvalidPayload:
        return None
