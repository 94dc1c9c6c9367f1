"""The store without any process: a test plays the receiver and the worker."""

import sqlalchemy as sa

from config.environment import Environment
from webhooks import planning
from webhooks.gateway import Gateway
from webhooks.message import Message
from webhooks.operations import bulk, replay
from webhooks.planning import Action
from webhooks.store import accepting, claiming, dialects, expiring, gates, results, schema
from webhooks.store.records import Outcome, Result, Verdict

CONFIG = """
[sources.shop]
provider = "none"
dedupe_by = "body.id"
[destinations]
ordered = { sources = "shop", url = "http://127.0.0.1:9", order_by = "body.key", concurrency = 3, retries = 1, \
backoff = "10ms", timeout = "1s", breaker_after = 0 }
paced = { sources = "shop", url = "http://127.0.0.1:9", rate = "2/s", concurrency = 2, retries = 2, breaker_after = 3 }
"""
DELIVERED, FAILED = Outcome(Verdict.DELIVERED), Outcome(Verdict.FAILED, "http_error", http_status=500)


def open_store(folder, url, config=CONFIG):
    (path := folder / "hookline.toml").write_text(config)
    gateway = Gateway(Environment({"HOOKLINE_CONFIG": str(path), "DATABASE_URL": url}))
    schema.migrate(gateway.database)
    return gateway


def accept(gateway, *events):
    bodies = [b'{"id": %d, "key": %d}' % event for event in events]
    with gateway.database.write() as tx:
        return accepting.accept(tx, [gateway.router.arrival("shop", Message({}, body), tx.now()) for body in bodies])


def claim(gateway, name, most=100, start_retries=True):
    destination = gateway.destination(name)
    with gateway.database.write() as tx, gates.held(tx, name) as gate:
        made = claiming.claim(tx, destination, gate, most)
    with gateway.database.write() as tx:
        retries = [claiming.start(tx, destination, d.id, d.lease) for d in made.retries if start_retries]
    return made.attempts + list(filter(None, retries))


def settle(gateway, name, attempt, outcome):
    with gateway.database.write() as tx, gates.held(tx, name) as gate:
        return results.record(tx, gateway.destination(name), gate, [Result(attempt.delivery, outcome)])


def expire(gateway, name):
    with gateway.database.write() as tx:
        expiring.expire(tx, gateway.destination(name), tx.now())


def start_replay(gateway, kind, selection, to=None, **options):
    plan = planning.make(gateway, Action(f"replay {kind.replace('_', ' ')}"), selection, to)
    return replay.start(gateway, plan, "test", **options)


def change(gateway, action, selection, to=None):
    return bulk.apply(gateway, planning.make(gateway, action, selection, to), "test")


def sql(url, statement):
    engine = sa.create_engine(dialects.parse_url(url, ""), poolclass=sa.NullPool)
    with engine.begin() as connection:
        result = connection.exec_driver_sql(statement)
        return [tuple(row) for row in result] if result.returns_rows else None
