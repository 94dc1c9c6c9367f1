"""Options and steps that several commands share."""

import functools
import getpass
import os
import socket
from collections.abc import Callable

import click

from config import values
from config.environment import Environment
from webhooks.model.errors import Unavailable
from webhooks.operations import database
from webhooks.runtime import Runtime


def reading(read: values.Reader[object]) -> Callable[[click.Context, click.Parameter, str | None], object]:
    return lambda _, option, value: values.given(option.opts[0], read, value)


@functools.cache
def runtime(*, need_secrets: bool = False) -> Runtime:
    """Operating commands never create a database."""
    opened = Runtime(Environment.read(), need_secrets=need_secrets)
    try:
        database.require_migrated(opened)
    except Unavailable:
        if click.get_current_context().command.name != "status":
            raise
    return opened


def actor() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
