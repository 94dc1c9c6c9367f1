"""Things that go wrong around Hookline: an address that moves, a clock that steps, and a disk that fills."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

from tests.rig.servers import Redis, free_port
from tests.rig.waiting import until

_FAKETIME = "faketime/libfaketimeMT.so.1"
# libfaketime breaks Python's time.sleep.
_SITE = """
import functools, pathlib, time

real = time.time
offset = functools.lru_cache(1)(lambda _: int(pathlib.Path(__file__).with_name("offset").read_text()))
time.time = lambda: real() + offset(int(real() * 20))
"""


class RedisPair:
    """Two nodes behind one address. As with a name in DNS, a move leaves open connections where they were."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", port := free_port()))
        self.url, self.connections = f"redis://127.0.0.1:{port}/0", set()
        self.primary, self.standby = (Redis("--repl-diskless-sync-delay", "0") for _ in range(2))

    def fail_over(self):
        """The old primary turns read-only, and hears nothing more."""
        self.standby.client.replicaof("127.0.0.1", self.primary.port)
        until(lambda: self.standby.client.info("replication")["master_link_status"] == "up")
        self.primary.client.replicaof("127.0.0.1", free_port())
        self.standby.client.replicaof("NO", "ONE")
        self.primary, self.standby = self.standby, self.primary

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._connect, args=self._listener.accept()[:1], daemon=True).start()

    def _connect(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", self.primary.port)) as node:
            self.connections.add(client)
            for end in (client, node):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pipe, args=(node, client), daemon=True).start()
            self._pipe(client, node)
        self.connections.discard(client)

    def _pipe(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        self.primary.start()
        self.standby.start()
        threading.Thread(target=self._serve, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.primary.__exit__()
        self.standby.__exit__()


class Clock:
    """The time of day of the processes that are started with `for_postgres` or `for_python` among their variables."""

    def __init__(self):
        self._folder, self.offset = Path(tempfile.mkdtemp(prefix="hookline-clock-")), 0
        self._folder.chmod(0o755)
        self._file = self._folder / "offset"
        library = [*glob.glob(f"/usr/lib*/{_FAKETIME}"), *glob.glob(f"/usr/lib*/*/{_FAKETIME}")][0]
        self.for_postgres = {"LD_PRELOAD": library, "FAKETIME_TIMESTAMP_FILE": str(self._file)}
        self.for_postgres |= {"FAKETIME_CACHE_DURATION": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        (self._folder / "sitecustomize.py").write_text(_SITE)
        self.for_python = {"PYTHONPATH": str(self._folder)}
        self.step(0)

    def step(self, seconds):
        self.offset += seconds
        (draft := self._file.with_suffix(".new")).write_text(f"{self.offset:+}\n")
        draft.chmod(0o644)
        draft.replace(self._file)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self._folder)


class SmallDisk:
    """Only root can mount one."""

    def __init__(self, megabytes):
        self.path, self._megabytes = Path(tempfile.mkdtemp(prefix="hookline-disk-")), megabytes
        self.path.chmod(0o755)
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=755", "tmpfs", self.path]
        self.mounted = subprocess.run(mount, capture_output=True).returncode == 0

    def fill(self, leaving=0):
        """As another program would."""
        free = os.statvfs(self.path).f_bavail * os.statvfs(self.path).f_frsize
        with contextlib.suppress(OSError), (self.path / "junk").open("ab", buffering=0) as junk:
            for _ in range((free - leaving) // 65536 if leaving else 10**9):
                junk.write(bytes(65536))

    def squeeze(self):
        """Full at once, however large it is."""
        until(lambda: self._resize(shutil.disk_usage(self.path).used + 2**16), every=0.001)

    def widen(self):
        self._resize(self._megabytes * 2**20)

    def _resize(self, size):
        return subprocess.run(["mount", "-o", f"remount,size={size}", self.path], capture_output=True).returncode == 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.mounted:
            subprocess.run(["umount", "--lazy", self.path], check=True)
        shutil.rmtree(self.path)
