"""Keeps child processes running, and leaves none behind."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from webhooks.system import log

_PR_SET_PDEATHSIG = 1


@dataclass
class Supervised:
    name: str
    command: list[str]
    variables: dict[str, str]
    log: Path | None = None  # instead of the supervisor's own output
    process: subprocess.Popen[bytes] | None = None
    started_at: float = 0
    pause: float = 0  # before the next start, after a quick death

    def start(self) -> None:
        with self.log.open("ab") if self.log else contextlib.nullcontext() as output:
            self.process = subprocess.Popen(
                self.command,
                env=self.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,  # Ctrl-C reaches only the supervisor, which stops the children in order
                preexec_fn=_prepare,
            )
        self.started_at = time.monotonic()

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def tend(self) -> None:
        """Restarts it if it has died."""
        if self.process and not self.running:
            log.warning("a process died and will be restarted", name=self.name, exit_code=self.process.returncode)
            lived = time.monotonic() - self.started_at
            self.pause = 0 if lived > 3 else min(self.pause * 2 + 0.25, 3)
            self.process = None
            self.started_at = time.monotonic()
        if not self.process and time.monotonic() >= self.started_at + self.pause:
            self.start()

    def signal(self, number: int) -> None:
        if self.process and self.running:
            self.process.send_signal(number)


def stop(children: list[Supervised], within: float) -> None:
    give_up_at = time.monotonic() + within
    for child in children:
        child.signal(signal.SIGTERM)
    for process in filter(None, (child.process for child in children)):
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(give_up_at - time.monotonic(), 0))
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _prepare() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the child is ready to reload
    if sys.platform == "linux":  # so that it goes even if the supervisor is killed outright
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
