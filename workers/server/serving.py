"""Accepts connections, with a greenlet for each, until a signal says to stop."""

import signal
import socket
import time
from collections.abc import Callable
from typing import Any

import gevent
from gevent.event import Event as Signal
from gevent.server import StreamServer

from webhooks.system import descriptors, log
from workers.server.connection import Application, Connection, Refuse

MOST_CONNECTIONS = 4096
FINISH_WITHIN = 20


def serve(listener: socket.socket, app: Application, refuse: Refuse, upload_timeout: Callable[[], float]) -> None:
    most = min(MOST_CONNECTIONS, descriptors.connections())
    connections: dict[Connection, Any] = {}

    def handle(client: socket.socket, address: Any) -> None:
        if len(connections) >= most:  # the oldest that is waiting for its client makes room
            if not (waiting := next((other for other in connections if other.waiting), None)):
                return
            connections.pop(waiting).kill(block=False)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = Connection(client, address[0], upload_timeout)
        connections[connection] = gevent.getcurrent()
        try:
            connection.serve(app, refuse)
        except Exception as error:
            log.error("a response was cut short", error)
        finally:
            connections.pop(connection, None)

    server = StreamServer(listener, handle)
    stop = Signal()
    for number in (signal.SIGTERM, signal.SIGINT):
        gevent.signal_handler(number, stop.set)
    server.start()
    stop.wait()

    server.close()
    give_up_at = time.monotonic() + FINISH_WITHIN
    while time.monotonic() < give_up_at:
        for connection in connections:
            connection.closing = True
        time.sleep(0.1)  # a request that was already on its way still gets its answer
        if all(connection.idle for connection in connections):
            return
