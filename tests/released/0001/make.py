"""Made the files beside it, by running commit 3996693. To repeat that, copy this folder into a checkout of it, and run:

scripts/test --version && PYTHONPATH=. .venv/bin/python tests/released/0001/make.py
"""

import base64
import contextlib
import json
import re
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.rig.app import App
from tests.rig.servers import Postgres, Redis
from tests.rig.stack import Stack
from tests.rig.waiting import until

HERE = Path(__file__).parent


def fill(stack, app):
    ids = {"done": stack.send("done", b'{"order": 1, "name": "Zo\xc3\xab"}', delivery="once")}
    ids["binary"] = stack.send("done", bytes(range(256)))
    stack.send("done", delivery="once")
    stack.run("expect", "done", 1, "--within", "36500d")
    stack.run("expect", "done", 2, "--within", "36500d")
    stack.run("destinations", "pause", "paused")
    ids["waiting"] = stack.send("paused")
    app.answers |= {"ordered": 500, "dead": (502, b"bad gateway", {"X-Trace": "t1"})}
    ids["retrying"] = stack.send("ordered", {"key": "k", "n": 1})
    ids["blocked"] = stack.send("ordered", {"key": "k", "n": 2})
    stack.delivery(ids["retrying"], "retrying")
    ids["dead"] = stack.letter(stack.send("dead")).event_id
    ids["job"] = stack.delivery(stack.send("jobs"), "awaiting_ack").event_id
    assert stack.post("mistyped", b'{"refused": true}').status == 401
    until(lambda: stack.cli("refused", "list"))

    ids["replayed"] = stack.bury("replayed", 5)
    app.answers["replayed"] = lambda got: (
        (got.json["n"] == 1 and not stack.run("destinations", "pause", "replayed")) or 200
    )
    stack.run("dlq", "replay", "--destination", "replayed", "--search", '"n"', "--rate", "2/s", "--no-wait")
    stack.delivery(ids["replayed"][1], "delivered")
    stack.delivery(ids["replayed"][2], "replaying")
    return ids


def spool(stack, redis, holder):
    """One event that arrives while the database is locked."""
    holder.execute("BEGIN IMMEDIATE" if isinstance(holder, sqlite3.Connection) else "LOCK TABLE hookline_events")
    event_id = stack.send("done", b'{"spooled": true}')
    ((_, entry),) = redis.client.xrange("hookline:spool")
    return event_id, base64.b64encode(entry[b"arrival"]).decode()


def make(name, url, connect, dump):
    with tempfile.TemporaryDirectory() as folder, App() as app, Redis() as redis:
        config = (HERE / "hookline.toml").read_text()
        with Stack(folder, config, url, redis.url, APP_URL=app.url, MISTYPED_SECRET="wrong") as stack:
            stack.app = app
            ids = fill(stack.up(), app)
            facts = {"ack_path": app.at("jobs")[0].headers["hookline-ack-url"].removeprefix(stack.url)}
            facts["shown"] = {what: stack.cli(*what.split()) for what in ("events export --all", "dlq export --all")}
            holder = connect()
            ids["spooled"], facts["spool"] = spool(stack, redis, holder)
    holder.close()
    with contextlib.closing(connect()) as connection:  # heartbeats name the machine, and so does the record of actions
        connection.execute("DELETE FROM hookline_marks WHERE name LIKE 'worker %'")
        for table in ("hookline_actions", "hookline_replays"):
            connection.execute(f"UPDATE {table} SET actor = 'operator'")
        connection.commit()
        (HERE / f"{name}.sql").write_text(dump(connection))
    (HERE / f"{name}.json").write_text(json.dumps(facts | {"ids": ids}) + "\n")


def dump_postgres(url):
    text = subprocess.check_output(["pg_dump", "--no-owner", "--inserts", url], text=True)
    return re.sub(r"(?m)^(--.*|\\.*|SET .*|)\n", "", text)


with tempfile.TemporaryDirectory() as place:
    file = f"{place}/hookline.db"
    make("sqlite", f"sqlite:///{file}", lambda: sqlite3.connect(file), lambda made: "\n".join(made.iterdump()) + "\n")
with Postgres() as postgres:
    address = postgres.new_database()
    make("postgresql", address, lambda: psycopg.connect(address), lambda _: dump_postgres(address))
