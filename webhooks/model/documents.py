"""Bodies as values for expressions, with every digit kept."""

import io
import re
import zlib
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl

import msgspec

MAX_INFLATED = 32 * 2**20
MAX_DEPTH = 200
MAX_FIELDS = 10_000
_ESCAPE = re.compile(rb"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)")  # the group is half of a pair


class InvalidPayload(Exception):
    """A body is not what a destination needs."""


class Exact(float):
    """A number that remembers how it was written."""

    __slots__ = ("text",)
    text: str

    def __repr__(self) -> str:
        return self.text


Exact.__name__ = "float"  # JMESPath's functions check their arguments by class name


def _number(text: str) -> float:
    exact = Exact(text)
    exact.text = text
    return exact


_decoder = msgspec.json.Decoder(float_hook=_number)
dump = msgspec.json.Encoder(enc_hook=lambda exact: msgspec.Raw(exact.text.encode())).encode


def parse(body: bytes, headers: Mapping[str, str]) -> Any:
    """JSON, however it is labelled, or the fields of a form."""
    body = inflate(body, headers)
    label = headers.get("content-type", "")
    try:
        if label.lower().startswith("multipart/form-data"):
            return _multipart(body, label)
        if label.lower().startswith("application/x-www-form-urlencoded") and body.lstrip()[:1] not in (b"{", b"["):
            return form(body.decode())
        value = _json(body.removeprefix(b"\xef\xbb\xbf"))
        if type(value) in (dict, list) and body.count(b"[") + body.count(b"{") > MAX_DEPTH:
            _check_depth(value)
    except RecursionError:
        raise InvalidPayload(f"The body is nested more than {MAX_DEPTH} deep.") from None
    except UnicodeDecodeError:
        raise InvalidPayload("The body is not UTF-8 text.") from None
    except ValueError as error:
        raise InvalidPayload(f"The body is not JSON or a form: {error}.") from None
    return value


def inflate(body: bytes, headers: Mapping[str, str]) -> bytes:
    if headers.get("content-encoding", "").lower() not in ("gzip", "x-gzip", "deflate"):
        return body
    inflater = zlib.decompressobj(wbits=32 + zlib.MAX_WBITS)
    try:
        inflated = inflater.decompress(body, MAX_INFLATED + 1)
    except zlib.error:
        raise InvalidPayload("The body is not compressed as its Content-Encoding says.") from None
    if len(inflated) > MAX_INFLATED:
        raise InvalidPayload(f"The body inflates to more than {MAX_INFLATED >> 20} MiB.")
    return inflated


def form(text: str) -> dict[str, Any]:
    return _fields(parse_qsl(text, keep_blank_values=True, errors="backslashreplace", max_num_fields=MAX_FIELDS))


def key(value: Any) -> str | None:
    """An expression's result as a key: 1001, 1001.0 and "1001" are the same one."""
    if value is None or value == "":
        return None
    if isinstance(value, str):
        return value
    text = dump(value).decode()
    return re.sub(r"\.0+$", "", text) if isinstance(value, float) else text


def _json(body: bytes) -> Any:
    try:
        return _decoder.decode(body)
    except msgspec.DecodeError:  # JavaScript writes half of a pair for an emoji that was cut
        return _decoder.decode(_ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], body))


def _multipart(body: bytes, label: str) -> dict[str, Any]:
    # Not at the top: few bodies need it, and commands start sooner without it.
    from werkzeug.exceptions import RequestEntityTooLarge
    from werkzeug.formparser import MultiPartParser
    from werkzeug.http import parse_options_header

    boundary = parse_options_header(label[:1000])[1].get("boundary", "").encode("latin-1")
    parser = MultiPartParser(lambda *_, **__: io.BytesIO(), max_form_parts=MAX_FIELDS)
    try:
        fields, _ = parser.parse(io.BytesIO(body), boundary, len(body))
    except RequestEntityTooLarge:
        raise ValueError("it has too many parts") from None
    return _fields(pair for pair in fields.items(multi=True) if pair[0])


def _fields(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """A repeated name gives a list."""
    found: dict[str, list[str]] = {}
    for name, value in pairs:
        found.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in found.items()}


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (node.values() if type(node) is dict else node for node in level)
        if not (level := [child for group in children for child in group if type(child) in (dict, list)]):
            return
    raise RecursionError


def json_or_text(body: bytes) -> Any:
    """A response as JSON, or else as text."""
    try:
        return parse(body, {})
    except InvalidPayload:
        return body.decode(errors="replace").strip()
