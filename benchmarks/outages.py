"""How quickly the receiver answers while a store is down, and how soon deliveries resume."""

import asyncio
import contextlib
import itertools
import sqlite3
import time

from benchmarks.bench import PLAIN_SOURCE, destination, reached, signed
from tests.rig import wire
from tests.rig.servers import Redis


async def outages(bench):
    """Each store fails for this many seconds, while events keep coming."""
    seconds, numbers, received, found = 3 * bench.scale, itertools.count(), [], {}

    async def during(begin, end):
        sender, waits, before = wire.Sender(stack.port), [], len(received)
        await asyncio.to_thread(begin)
        stop_at = time.monotonic() + seconds
        while (at := time.monotonic()) < stop_at:
            assert await sender.send(signed(next(numbers))) == 200
            waits.append(time.monotonic() - at)
            await asyncio.sleep(0.05)
        await asyncio.to_thread(end)
        back = time.monotonic()
        await reached(lambda: len(received) >= before + len(waits))
        return f"slowest answer {max(waits) * 1000:,.0f} ms, all delivered {time.monotonic() - back:.1f} s after"

    async with wire.Sink(lambda *_: received.append(1) or 200) as sink:
        with Redis() as redis, bench.stack(PLAIN_SOURCE + destination("app", sink.url), redis=redis.url) as stack:
            stack.up()
            await during(tuple, tuple)  # until the worker is there
            faults = {"Redis full": [lambda n=n: redis.client.config_set("maxmemory", n) for n in (1, 0)]}
            for name, server in (("Redis", redis), ("PostgreSQL", bench.postgres)):
                if server:
                    faults |= {
                        f"{name} killed": (server.kill, server.start),
                        f"{name} frozen": (server.freeze, server.thaw),
                    }
            with contextlib.closing(
                sqlite3.connect(stack.runtime.database.file or ":memory:", check_same_thread=False)
            ) as holder:
                if not bench.postgres:
                    faults["SQLite locked"] = (lambda: holder.execute("BEGIN IMMEDIATE"), holder.rollback)
                for name, (begin, end) in faults.items():
                    found[f"{name} for {seconds} s"] = await during(begin, end)
    return found
