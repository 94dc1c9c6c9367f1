"""Upgrading, backing up and restoring a large database."""

import asyncio
import itertools
import time

from benchmarks import bodies
from benchmarks.bench import PLAIN_SOURCE, conclude, destination, seed, signed
from tests.rig import wire
from webhooks.store.sql import backups, schema
from webhooks.store.sql.database import Database
from webhooks.store.sql.tables import deliveries


def _as_released(stack, url):
    """Moves the seeded rows into a database with the released schema."""
    released = Database(url)
    schema.migrate(released, "0001")
    with stack.runtime.database.read(600) as source, released.write(600) as target:
        backups.copy_tables(source, target, backups.tables_in(target))
    return released


async def _timed(stack, *command):
    """Also the receiver's slowest answer meanwhile, with 50 events a second."""
    began, sender, waits = time.monotonic(), wire.Sender(stack.port), []
    running = asyncio.create_task(asyncio.to_thread(stack.run, *command, timeout=900))
    for number in itertools.count():
        at = time.monotonic()
        assert await sender.send(signed(number)) == 200
        waits.append(time.monotonic() - at)
        if (await asyncio.wait([running], timeout=0.02))[0]:
            running.result()
            return f"{time.monotonic() - began:.1f} s, slowest answer {max(waits) * 1000:,.0f} ms"


async def upkeep(bench):
    """`migrate` from the released schema, `backup` while events arrive, and `restore`."""
    count, found = 100_000 * bench.scale, {}
    async with wire.Sink(lambda *_: 200) as sink:
        with bench.stack(PLAIN_SOURCE + destination("app", sink.url)) as stack:
            seed(stack, count, body=bodies.small, span=86400)
            conclude(stack, deliveries.c.id % 10 == 0)
            released = _as_released(stack, bench.database(stack.folder))
            began = time.monotonic()
            schema.migrate(released)
            found[f"migrate, {count:,} events"] = f"{(time.monotonic() - began) * 1000:,.0f} ms"
            released.close()

            found["backup"] = await _timed(stack.up(), "backup", "saved.db")
            found["its size"] = f"{(stack.folder / 'saved.db').stat().st_size / 1e6:,.0f} MB"
            stack.supervisor.terminate()
            await asyncio.to_thread(stack.supervisor.wait)
            stack.runtime.database.close()
            began = time.monotonic()
            stack.run("restore", "saved.db", "--yes", timeout=900)
            return found | {"restore": f"{time.monotonic() - began:.1f} s"}
