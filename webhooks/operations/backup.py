"""Backs up the database while Hookline runs, and restores it while Hookline does not."""

import contextlib
from pathlib import Path

from config.errors import Problem, Unavailable
from webhooks.gateway import Gateway
from webhooks.spool import Spool
from webhooks.store import backups, journal


def write(gateway: Gateway, file: Path, *, replace: bool = False) -> int:
    """Returns how many events the backup holds."""
    if (own := gateway.database.file) and str(file.resolve()) in (
        f"{own.resolve()}{end}" for end in ("", "-wal", "-shm")
    ):
        raise Problem(f"{file} is the database itself. Name another file.")
    if file.exists() and not replace:
        raise Problem(f"{file} already exists. Name another file, or say --force to replace it.")
    with contextlib.suppress(Unavailable):  # so that it holds every event that has been acknowledged
        while Spool(gateway).drain_some():
            pass
    backups.write(gateway.database, file)
    return backups.events_in(file)


def survey(gateway: Gateway, file: Path) -> tuple[int, int | None]:
    """How many events the backup holds, and how many a restore would replace. Raises whatever would stop it."""
    saved = backups.events_in(file)
    _require_stopped(gateway)
    return saved, backups.events_held(gateway.database)


def restore(gateway: Gateway, file: Path, actor: str) -> None:
    _require_stopped(gateway)
    if (own := gateway.database.file) and own.parent == gateway.environment.data:
        own.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    backups.restore(gateway.database, file)
    with gateway.database.write() as tx:
        journal.record(tx, actor, "restore", file.name)


def _require_stopped(gateway: Gateway) -> None:
    if gateway.environment.up_is_running() or backups.in_use(gateway.database):
        raise Problem("Hookline is using this database. Stop every process, then restore.")
