"""What the web and worker processes do alike."""

import gc
import signal
import socket
from typing import TYPE_CHECKING

from config.errors import Problem, Unavailable
from webhooks import descriptors, log

if TYPE_CHECKING:
    from webhooks.gateway import Gateway


def listen(host: str, port: int, variable: str) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=4096
        )
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise Problem(f"Cannot listen on {host}:{port}: {cause}. Set {variable} to another port.") from None


def settle_in(gateway: "Gateway") -> None:
    """Checks the schema and Redis, and has SIGHUP reload the configuration."""
    import gevent

    from webhooks.store import schema

    log.capture_libraries()
    try:
        schema.check(gateway.database)
    except Unavailable as outage:  # the process can do its part when the database returns, and spool until then
        log.warning("starting without the database", error=str(outage))
    descriptors.raise_limit()
    gevent.spawn(_try_redis, gateway)
    gateway.leave_copy()
    reload_on_hangup(gateway)
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)  # a batch of requests is alive at once, and none of it is garbage


def _try_redis(gateway: "Gateway") -> None:
    """The process goes on either way, since events can be accepted without Redis."""
    try:
        gateway.broker.prove()
    except Unavailable as outage:
        log.warning("nothing can be delivered until Redis is mended", error=str(outage))


def reload_on_hangup(gateway: "Gateway") -> None:
    import gevent

    signal.signal(signal.SIGHUP, lambda *_: gevent.get_hub().loop.run_callback_threadsafe(gevent.spawn, gateway.reload))
