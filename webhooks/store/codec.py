"""The one way into and out of stored content: requests' queries, headers and bodies, and responses.

Content is stored as it came. Compression or encryption belongs here and nowhere else, so no SQL looks inside it.
"""

from typing import Any

import msgspec

from webhooks.model.message import Message

_headers = msgspec.json.Decoder(dict[str, str]).decode


def encode(content: bytes) -> bytes:
    return content


def decode(stored: bytes) -> bytes:
    return stored


def encode_text(content: str) -> str:
    return content


def decode_text(stored: str) -> str:
    return stored


def encode_request(query: str, headers: str, body: bytes) -> tuple[str, str, bytes]:
    """`headers` is a JSON object."""
    return encode_text(query), encode_text(headers), encode(body)


def decode_request(method: str, query: str, headers: str, body: bytes) -> Message:
    return Message(_headers(decode_text(headers)), decode(body), decode_text(query), method)


def encode_response(headers: bytes | None, body: bytes | None) -> tuple[bytes | None, bytes | None]:
    return headers and encode(headers), body and encode(body)


def decode_response(attempt: Any) -> tuple[bytes | None, bytes | None]:
    """The headers and the body, from a row of the attempts table."""
    headers, body = attempt.response_headers, attempt.response_body
    return headers and decode(headers), body and decode(body)
