"""The worker process: Celery's gevent pool, with the sweeper beside it."""

import os
import socket
import warnings
from typing import Any

from celery import signals
from celery.exceptions import SecurityWarning

from tasks.app import worker
from workers import process
from workers.celery import app

_SLOTS = 20_000  # greenlets are cheap, and each destination's own `concurrency` is the real limit


def run() -> None:
    destinations = worker().runtime.settings.destinations.values()
    slots = max(_SLOTS, 2 * sum(destination.concurrency for destination in destinations))
    name = f"worker-{os.getpid()}@{socket.gethostname()}"
    options = ["--pool=gevent", f"--concurrency={slots}", f"--hostname={name}", "--without-gossip", "--without-mingle"]
    warnings.simplefilter("ignore", SecurityWarning)  # about root and pickle; only JSON is accepted here
    process.settle_in(worker().runtime)
    process.reload_on_hangup(worker().runtime)
    signals.setup_logging.connect(_keep_our_logging)
    app.worker_main(["--quiet", "worker", *options])


def _keep_our_logging(**_: Any) -> None:
    """With a receiver on this signal, Celery leaves logging alone."""
