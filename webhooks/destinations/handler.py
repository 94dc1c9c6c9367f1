"""`handler`: the user's Python function, in child processes that outlive each event."""

import contextlib
import marshal
import os
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any

import gevent
from gevent.event import AsyncResult

from config.errors import Problem
from config.settings import Destination
from config.units import spoken
from webhooks import log
from webhooks.destinations import targets
from webhooks.destinations.url import forwardable
from webhooks.gateway import Gateway
from webhooks.message import Event
from webhooks.store.records import Delivery, Outcome, Verdict

MOST_QUEUED = 2.0  # seconds that an attempt waits for a free child, well within the lease's margin
START_WITHIN = 60.0
_INTERRUPTED = Outcome(Verdict.FAILED, "worker_lost", "The handler was stopped by its worker.")


class Child:
    """Speaks with hookline/_child.py: a length, then a marshalled tuple, each way."""

    def __init__(self, destination: Destination, folder: Path, variables: dict[str, str]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            arguments = [str(theirs.fileno()), str(destination.max_memory), *targets.handler(destination, folder)]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "hookline._child", *arguments],
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that whatever it starts can be ended with it
            )
        gevent.spawn(self._pass_on_output)

    def ask(self, request: tuple[Any, ...], timeout: float) -> tuple[Outcome, bool]:
        """Also says whether the child can take another. An empty request asks only whether the handler imports."""
        data = marshal.dumps(request)
        try:
            with gevent.Timeout(timeout, TimeoutError):
                self._socket.sendall(len(data).to_bytes(4) + data)
                verdict, detail, fit = marshal.loads(self._receive())
        except TimeoutError:
            slow = "ran for" if request else "took to import"
            return Outcome(
                Verdict.FAILED, "timeout", f"The handler {slow} more than {spoken(timeout)}, and was stopped."
            ), False
        except (EOFError, OSError):
            return Outcome(Verdict.FAILED, "handler_error", f"The handler's process ended: {self._ending()}."), False
        reason = {"failed": "handler_error", "rejected": "rejected"}.get(verdict)
        return Outcome(Verdict(verdict), reason, detail if reason else None, wait=None if reason else detail), fit

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._socket.close()

    def _pass_on_output(self) -> None:
        """Through the log, so that a handler that prints is not held up by a log that nobody reads."""
        assert self._process.stdout
        with self._process.stdout as output:
            for count, line in enumerate(iter(lambda: output.readline(2**16), b"")):
                log.write(line)
                if count % 100 == 99:  # a pipe that is always ready must not keep the worker to itself
                    gevent.sleep(0.001)

    def _receive(self) -> bytes:
        data = b""
        while len(data) < 4 or len(data) < 4 + int.from_bytes(data[:4]):
            if not (more := self._socket.recv(65536)):
                raise EOFError
            data += more
        return data[4:]

    def _ending(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = self._process.wait(1)
            return f"signal {-code}" if code < 0 else f"exit code {code}"
        return "it closed its connection"


class HandlerSender:
    def __init__(self, gateway: Gateway, destination: Destination) -> None:
        self._destination, self._folder = destination, gateway.settings.path.parent
        self._variables = dict(gateway.environment.variables)
        self._queue: deque[tuple[tuple[Any, ...], AsyncResult[Outcome]]] = deque()
        self._idle: list[Child] = []
        self._runners: set[Any] = set()
        self._usual_seconds = 0.01

    @property
    def capacity(self) -> int:
        """Enough to keep the children busy between claims, and no more: other workers have children too."""
        return self._destination.processes * int(min(max(0.05 / self._usual_seconds, 1), 64))

    def send(self, delivery: Delivery, event: Event) -> Outcome:
        request = (event.id, event.source, event.type, forwardable(event.message.headers), event.message.body)
        job: Any = ((*request, delivery.attempts), AsyncResult())
        self._queue.append(job)
        if len(self._runners) < self._destination.processes:
            self._runners.add(gevent.spawn(self._run))
        try:
            job[1].wait(MOST_QUEUED)
        finally:
            if unstarted := not job[1].ready() and any(queued is job for queued in self._queue):
                self._queue.remove(job)
        outcome: Outcome = Outcome(Verdict.RELEASED) if unstarted else job[1].get()
        return outcome

    def check(self) -> str | None:
        """Why the handler cannot be imported, if it cannot."""
        child, outcome = self._start()
        if child:
            child.kill()
        return outcome.error

    def close(self) -> None:
        gevent.killall(list(self._runners))
        while self._idle:
            self._idle.pop().kill()

    def _start(self) -> tuple[Child | None, Outcome]:
        """A child that has imported the handler, or else why there is none."""
        try:
            child = Child(self._destination, self._folder, self._variables)
        except (Problem, OSError) as error:
            return None, Outcome(Verdict.FAILED, "handler_error", f"The handler could not be started: {error}")
        fit = False
        try:
            outcome, fit = child.ask((), START_WITHIN)
        finally:
            if not fit:
                child.kill()
        return child if fit else None, outcome

    def _run(self) -> None:
        """Works through the queue with one child, and replaces it when it fails."""
        child = self._idle.pop() if self._idle else None
        try:
            while self._queue:
                if not child:
                    child, failure = self._start()
                    while not child and self._queue:
                        self._queue.popleft()[1].set(failure)
                elif not child.alive or not self._ask(child):
                    child.kill()
                    child = None
        finally:
            self._runners.discard(gevent.getcurrent())
            self._idle += [child] if child else []

    def _ask(self, child: Child) -> bool:
        """Hands it the next attempt, and says whether it can take another."""
        request, result = self._queue.popleft()
        began, outcome = time.monotonic(), _INTERRUPTED
        try:
            outcome, fit = child.ask(request, self._destination.timeout)
        finally:
            result.set(outcome)
        self._usual_seconds += (time.monotonic() - began - self._usual_seconds) / 8
        return fit
