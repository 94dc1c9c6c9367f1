"""A database that a released version wrote opens whole, and its unfinished work goes on."""

import base64
import contextlib
import json
import sqlite3
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa

from tests.rig.stack import SECRET
from tests.rig.waiting import until
from webhooks.store.sql import dialects, schema

RELEASE = Path(__file__).parents[1] / "released/0001"


@pytest.fixture
def stack(make_stack, new_database, app, redis):
    url = new_database()
    dialect = "sqlite" if url.startswith("sqlite") else "postgresql"
    dump = (RELEASE / f"{dialect}.sql").read_text()
    if dialect == "sqlite":
        with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(dump)
    else:
        with psycopg.connect(url) as connection:
            connection.execute(dump)
    made = make_stack((RELEASE / "hookline.toml").read_text(), url, redis.url, APP_URL=app.url, MISTYPED_SECRET=SECRET)
    made.saved = json.loads((RELEASE / f"{dialect}.json").read_text())
    return made


def holds(now, then):
    """Fields may have been added."""
    if isinstance(then, dict):
        return all(holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_migration_changes_no_stored_value(stack):
    engine = sa.create_engine(dialects.parse_url(stack.variables["DATABASE_URL"], ""), poolclass=sa.NullPool)
    (old := sa.MetaData()).reflect(engine, only=lambda name, _: name != schema.VERSION_TABLE)

    def rows():
        with engine.connect() as connection:
            return {name: set(connection.execute(table.select())) for name, table in old.tables.items()}

    before = rows()
    stack.run("migrate")

    added = {name: after - before[name] for name, after in rows().items() if after != before[name]}
    assert all(before[name] and before[name] <= after for name, after in rows().items())
    assert {name: [row[0] for row in new] for name, new in added.items()} == {"hookline_marks": ["session key"]}
    for command, shown in stack.saved["shown"].items():
        assert holds(stack.cli(*command.split()), shown)


def test_unfinished_work_goes_on(stack, app, redis):
    ids, spooled = stack.saved["ids"], base64.b64decode(stack.saved["spool"])
    redis.client.xadd("hookline:spool", {"arrival": spooled})
    redis.client.set("hookline:spool:bytes", len(spooled))
    stack.up()

    assert app.delivery_of(ids["spooled"]).json == {"spooled": True}
    assert stack.post("done", delivery="once").json == {"id": ids["done"], "duplicate": True}
    assert stack.request("POST", stack.saved["ack_path"], b'{"status": "done"}').json == {"applied": True}
    assert stack.cli("refused", "recheck", "mistyped")["admitted"] == 1
    stack.send("done", {"order": 2})
    assert [row["state"] for row in stack.cli("expectations", "list")] == ["arrived", "arrived"]

    stack.run("destinations", "resume", "paused")
    stack.run("destinations", "resume", "replayed")
    stack.run("destinations", "retry", "ordered")
    assert stack.cli("dlq", "replay", ids["dead"])["delivered"] == 1
    assert stack.cli("replays", "watch", 1)["delivered"] == 5

    until(lambda: all(row.delivered and not (row.waiting or row.dead) for row in stack.books().destinations))
    sent = lambda name: [got.event_id for got in app.at(name)]
    assert sent("ordered") == [ids["retrying"], ids["blocked"]] and sent("replayed") == ids["replayed"][2:]
    assert sent("paused") == [ids["waiting"]] and sent("jobs") == []
    assert [attempt.http_status for attempt in stack.delivery(ids["dead"]).attempts] == [502, 502, 200]
    assert stack.books().balanced
