"""Options and steps that several commands share."""

import functools
import getpass
import os
import socket
from collections.abc import Callable
from typing import Any, TypeVar

import click

from config import units, values
from config.environment import Environment
from config.errors import Misuse, Unavailable, suggest
from webhooks.gateway import Gateway
from webhooks.store import gates, schema, selection
from webhooks.store.reports import overview
from workers.cli import output

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
T = TypeVar("T")

_FILTERS = {
    "destination": ("NAME", None),
    "source": ("NAME", None),
    "type": ("GLOB", "The event's type, such as invoice.*"),
    "reason": ("REASON", "Such as http_error or timeout."),
    "http_status": ("CODE", None),
    "search": ("TEXT", "Text in the payload or headers, or an id."),
    "since": ("TIME", "ISO 8601 (UTC unless it says), or an age such as 2h."),
    "until": ("TIME", None),
}


def reading(read: values.Reader[object]) -> Callable[[click.Context, click.Parameter, str | None], object]:
    return lambda _, option, value: values.given(option.opts[0], read, value)


def stacked(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(
        lambda wrapped, decorator: decorator(wrapped), reversed(decorators), command
    )


limit = click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="0 for all.")
rate = click.option("--rate", callback=reading(units.rate), metavar="N/s", help="At most this fast, such as 50/s.")


def selecting(*, ids: bool) -> Decorator:
    """Adds the filters, and hands the command a `chosen` selection."""

    def read(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def with_selection(**typed: Any) -> Any:
            chosen = selection.read(**{name: typed.pop(name) for name in ("ids", "all", *_FILTERS) if name in typed})
            if chosen.destination or chosen.source:
                _warn_of_unknown_names(chosen)
            return command(chosen=chosen, **typed)

        return with_selection

    filters = [
        click.option(f"--{name.replace('_', '-')}", metavar=shown, help=about, multiple=True, callback=_once)
        for name, (shown, about) in _FILTERS.items()
    ]
    named = [click.argument("ids", nargs=-1), click.option("--all", is_flag=True, help="Select everything.")]
    return stacked(*(named if ids else []), *filters, output.json_option, read)


def _once(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> str | None:
    if given[1:]:
        raise Misuse(f"{option.opts[0]} takes one value. Run the command once for each.")
    return given[0] if given else None


def _warn_of_unknown_names(chosen: selection.Selection) -> None:
    """A misspelt name would otherwise look like an all-clear."""
    with gateway().database.read() as tx:
        known: dict[str, dict[str, Any]] = {
            "destination": gates.read_all(tx),
            "source": overview.last_seen(tx, "accepted", "refused"),
        }
    for what, names in known.items():
        if (name := getattr(chosen, what)) and names and name not in names:
            output.say(f'Nothing has been recorded for the {what} "{name}". {suggest(name, names)}', aside=True)


@functools.cache
def gateway(*, need_secrets: bool = False) -> Gateway:
    """Operating commands never create a database."""
    opened = Gateway(Environment.read(), need_secrets=need_secrets)
    try:
        schema.check(opened.database)
    except Unavailable:
        if click.get_current_context().command.name != "status":
            raise
    return opened


def read(query: Callable[..., T], *arguments: Any) -> T:
    return gateway().database.query(query, *arguments)


def actor() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
