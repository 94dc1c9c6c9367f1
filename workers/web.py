"""The web process: the Flask application, with a greenlet for each connection."""

import signal
import socket
import time
from typing import Any

import gevent
from gevent.event import Event as Signal
from gevent.server import StreamServer

from config.environment import Environment
from webhooks import descriptors, log
from webhooks.gateway import Gateway
from webhooks.web.app import Hookline
from webhooks.web.connection import Connection
from workers import process

MOST_CONNECTIONS = 4096
FINISH_WITHIN = 20


def serve(environment: Environment, host: str) -> None:
    gateway = Gateway(environment, need_secrets=True, wakes=True)
    app, sources = Hookline(gateway), len(gateway.router.sources)
    connections: dict[Connection, Any] = {}

    def handle(client: socket.socket, address: Any) -> None:
        if len(connections) >= most:  # the oldest that is waiting for its client makes room
            if not (waiting := next((other for other in connections if other.waiting), None)):
                return
            connections.pop(waiting).kill(block=False)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = Connection(client, address[0], lambda: gateway.settings.upload_timeout)
        connections[connection] = gevent.getcurrent()
        try:
            connection.serve(app)
        except Exception as error:
            log.error("a response was cut short", error)
        finally:
            connections.pop(connection, None)

    gateway.broker.celery.amqp  # noqa: B018  (loaded now, rather than in front of the first requests)
    process.settle_in(gateway)
    most = min(MOST_CONNECTIONS, descriptors.connections())
    app.receiver.intake.start()
    server, stop = StreamServer(process.listen(host, environment.port, "PORT"), handle), Signal()
    for number in (signal.SIGTERM, signal.SIGINT):
        gevent.signal_handler(number, stop.set)
    server.start()
    log.info("receiving", host=host, port=environment.port, sources=sources)
    stop.wait()

    server.close()
    give_up_at = time.monotonic() + FINISH_WITHIN
    while time.monotonic() < give_up_at:
        for connection in connections:
            connection.closing = True
        time.sleep(0.1)  # a request that was already on its way still gets its answer
        if all(connection.idle for connection in connections):
            return
