"""Small facts that all processes share."""

import secrets

import sqlalchemy as sa

from webhooks.store.database import Transaction
from webhooks.store.tables import marks

ACK_KEY = "instance key"
SESSION_KEY = "session key"


def put(tx: Transaction, name: str, value: str = "") -> None:
    row = {"at": tx.now(), "value": value}
    tx.run(tx.insert(marks).values(name=name, **row).on_conflict_do_update(index_elements=["name"], set_=row))


def probe(tx: Transaction) -> None:
    """A write that means nothing, and always changes a page."""
    put(tx, "write probe", secrets.token_hex(8))


def change(tx: Transaction, name: str, value: str) -> bool:
    """True for the one process that gives the mark this value."""
    row = {"at": tx.now(), "value": value}
    upsert = tx.insert(marks).values(name=name, **row).returning(marks.c.name)
    return bool(tx.all(upsert.on_conflict_do_update(index_elements=["name"], set_=row, where=marks.c.value != value)))


def has(tx: Transaction, name: str) -> bool:
    return bool(tx.one(sa.select(marks.c.name).where(marks.c.name == name)))


def remove(tx: Transaction, name: str) -> None:
    tx.run(marks.delete().where(marks.c.name == name))


def under(tx: Transaction, prefix: str) -> dict[str, tuple[float, str]]:
    """The time and value of each mark with this prefix, by the rest of its name."""
    rows = tx.all(sa.select(marks).where(marks.c.name >= prefix, marks.c.name < prefix + "\x7f"))
    return {row.name.removeprefix(prefix): (row.at, row.value) for row in rows}


def forget_old(tx: Transaction, prefix: str, before: float) -> None:
    tx.run(marks.delete().where(marks.c.name.startswith(prefix), marks.c.at < before))


def key(tx: Transaction, name: str) -> bytes:
    """A secret that is made once, with the database."""
    if "" not in (found := under(tx, name)):
        put(tx, name, secrets.token_hex(32))
        return key(tx, name)
    return bytes.fromhex(found[""][1])
