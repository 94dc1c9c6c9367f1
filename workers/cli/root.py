"""The `hookline` group. A command's module is imported only when it is run, which keeps each one quick to start."""

import contextlib
import json
import os
import sys
from importlib import import_module
from typing import Any

import click

from config.errors import Misuse, Problem
from webhooks.log import printable

_COMMANDS = {
    "init": ("setup", "Write a starter hookline.toml."),
    "check": ("setup", "Validate the configuration, the database and Redis."),
    "up": ("processes", "Run everything on this machine."),
    "demo": ("processes", "See an outage and replay it, with a sample app."),
    "send": ("send", "Send a correctly signed test event."),
    "status": ("status", "Show destinations, sources and workers."),
    "events": ("events", "List, show, count, export, replay and erase events."),
    "deliveries": ("deliveries", "See, move or discard unfinished work."),
    "dlq": ("dlq", "List, show, replay, discard and export dead letters."),
    "replays": ("replays", "List, follow, cancel and resume replays."),
    "destinations": ("destinations", "Pause, resume or retry a destination."),
    "refused": ("refused", "See requests that failed verification, and check them again."),
    "expect": ("expectations", "Say that a webhook should come."),
    "expectations": ("expectations", "See which webhooks came, and how late."),
    "actions": ("status", "Show who replayed, discarded or erased what."),
    "backup": ("backups", "Write a consistent copy of the database, while it runs."),
    "restore": ("backups", "Replace the database with a backup."),
    "migrate": ("processes", "Bring the database up to date."),
    "web": ("processes", "Run the receiver, the console and the API."),
    "worker": ("processes", "Run a Celery worker."),
    "flower": ("processes", "Run Flower."),
}


class Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"workers.cli.{_COMMANDS[cmd_name][0]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as misuse:
            if "--json" in sys.argv:
                print(json.dumps({"error": misuse.format_message()}))
            raise
        except Problem as problem:
            if "--json" in sys.argv:
                print(json.dumps({"error": str(problem)}))
            click.echo(printable(str(problem), keep="\n"), err=True)
            sys.exit(2 if isinstance(problem, Misuse) else 1)
        except BrokenPipeError:  # the reader, such as `head`, has had enough
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(cls=Root, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option("--json", is_flag=True, expose_value=False, help="Print one JSON value. It can also follow any command.")
@click.version_option(package_name="hookline")
def hookline() -> None:
    """A webhook gateway: it receives, delivers with retries, keeps what fails, and replays it."""
