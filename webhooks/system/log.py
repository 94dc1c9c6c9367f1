"""Structured logs: a JSON object a line, or `key=value` on a terminal. No payload or secret is ever passed in."""

import logging
import os
import time
import traceback
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import msgspec

from webhooks.model.text import printable
from webhooks.system.stderr import Outlet

_ATOMIC_WRITE = 4096  # longer writes from several processes can interleave in a pipe
_encode = msgspec.json.Encoder(enc_hook=str).encode
_terminal = os.isatty(2)
write = Outlet(lambda count: warning("log lines were dropped, since nothing read them", count=count)).write


def info(message: str, **fields: Any) -> None:
    lines("info", message, [fields])


def warning(message: str, **fields: Any) -> None:
    lines("warning", message, [fields])


def error(message: str, cause: BaseException, **fields: Any) -> None:
    lines("error", message, [fields | _describe(cause)])


def lines(level: str, message: str, entries: Iterable[dict[str, Any]]) -> None:
    """A line for each entry, in as few writes as stay whole."""
    head = {"time": datetime.fromtimestamp(time.time(), UTC), "level": level, "message": message}
    render = _for_people if _terminal else _encode
    waiting = bytearray()
    for entry in entries:
        line = render(head | entry)
        if waiting and len(waiting) + len(line) >= _ATOMIC_WRITE:
            write(bytes(waiting))
            waiting.clear()
        waiting += line
        waiting += b"\n"
    if waiting:
        write(bytes(waiting))


def capture_libraries() -> None:
    """Sends libraries' warnings through the same format."""
    logging.basicConfig(level=logging.WARNING, handlers=[_Handler()], force=True)
    logging.captureWarnings(True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = record.exc_info[1] if record.exc_info else None
        fields = {"logger": record.name} | (_describe(cause) if isinstance(cause, BaseException) else {})
        lines(record.levelname.lower(), record.getMessage().strip().partition("\n")[0], [fields])


def _describe(cause: BaseException) -> dict[str, Any]:
    """Where it happened, without the exception's text, which can quote a payload."""
    frames = traceback.extract_tb(cause.__traceback__)[-8:]
    return {"error": type(cause).__name__, "at": [f"{frame.filename}:{frame.lineno}" for frame in frames]}


def _for_people(entry: dict[str, Any]) -> bytes:
    head = f"{entry.pop('time'):%H:%M:%S} {entry.pop('level'):7} {entry.pop('message')}"
    line = " ".join([head, *(f"{key}={value}" for key, value in entry.items() if value is not None)])
    return printable(line).encode()
