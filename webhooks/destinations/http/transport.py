"""Sends one HTTP request over a destination's pooled connections, within its deadline."""

import errno
import os
import ssl
from functools import lru_cache

import certifi
import pycurl

from config.environment import Environment
from config.settings import Destination
from config.units import spoken
from webhooks.destinations.http.curl import Transfers
from webhooks.destinations.http.options import HttpOptions
from webhooks.destinations.http.responses import NoResponse, Response

_UNASKED = ("accept", "accept-encoding", "content-type", "expect")  # libcurl would add these
_UNREAD = (pycurl.E_WRITE_ERROR, pycurl.E_BAD_CONTENT_ENCODING)  # the body came, and is too long or not readable
_spelt = lru_cache(1024)(str.title)


class _Exchange:
    """A libcurl handle, and what it has received."""

    def __init__(self, options: dict[int, object]) -> None:
        self.handle = pycurl.Curl()
        self.head: list[bytes] = []
        self.body: list[bytes] = []
        self.room = self.requests = 0
        callbacks = {pycurl.HEADERFUNCTION: self.head.append, pycurl.WRITEFUNCTION: self._keep}
        for option, value in (options | callbacks | {pycurl.PREREQFUNCTION: self._only_once}).items():
            self.handle.setopt(option, value)

    @property
    def answered(self) -> bool:
        """Whether the status and all the headers of the final response have come."""
        return bool(self.handle.getinfo(pycurl.RESPONSE_CODE) >= 200 and not self.head[-1].strip())

    def _keep(self, data: bytes) -> int | None:
        self.body.append(data[: self.room])
        self.room -= len(data)
        return None if self.room >= 0 else 0

    def _only_once(self, *_: object) -> int:
        """When a reused connection breaks, libcurl sends again by itself. Every send has to be a recorded attempt."""
        self.requests += 1
        return pycurl.PREREQFUNC_OK if self.requests == 1 else pycurl.PREREQFUNC_ABORT


class Transport:
    def __init__(self, destination: Destination, options: HttpOptions, environment: Environment) -> None:
        self._timeout = destination.timeout
        self._connections = destination.concurrency
        self._transfers = Transfers(self._connections)
        file, folder = _authorities(environment)
        self._idle: list[_Exchange] = []
        self._options: dict[int, object] = {
            pycurl.TIMEOUT_MS: min(max(round(destination.timeout * 1000), 1), 2**31 - 1),
            pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
            pycurl.USERAGENT: "Hookline",
            pycurl.ACCEPT_ENCODING: "",  # so that a compressed response is stored readable
            pycurl.PATH_AS_IS: 1,
            pycurl.NOSIGNAL: 1,
            pycurl.PROXY: options.proxy or "",  # never the environment's
            pycurl.NOPROXY: "",
            pycurl.DNS_CACHE_TIMEOUT: 1,  # a host that has been replaced is found at once
            pycurl.CAINFO: os.fsencode(options.ca_bundle or file),
            pycurl.CAPATH: None if options.ca_bundle else folder,
            pycurl.PROXY_CAINFO: os.fsencode(file),
            pycurl.PROXY_CAPATH: folder,
        }
        self._options |= zip((pycurl.SSLCERT, pycurl.SSLKEY), map(os.fsencode, options.client_cert), strict=False)

    def send(self, method: str, url: str, headers: dict[str, str], body: bytes, most: int) -> Response:
        """Reads at most `most` bytes of the response's body."""
        exchange = self._idle.pop() if self._idle else _Exchange(self._options)
        handle = exchange.handle
        exchange.room = most
        exchange.requests = 0
        lines = [f"{_spelt(name)}: {value}" if value else f"{_spelt(name)};" for name, value in headers.items()]
        lines += [f"{name}:" for name in _UNASKED if name not in headers]
        handle.setopt(pycurl.HTTPHEADER, "\n".join(lines).encode("latin-1").split(b"\n"))
        handle.setopt(pycurl.URL, url)
        handle.setopt(pycurl.CUSTOMREQUEST, method)
        handle.setopt(*((pycurl.POSTFIELDS, body) if body or method != "GET" else (pycurl.HTTPGET, 1)))
        transfers = self._transfers
        try:
            number, message = transfers.perform(handle)
            failure = None
            if number and number not in _UNREAD:
                failure = self._explain(number, message, handle.getinfo(pycurl.OS_ERRNO))
            if failure and not exchange.answered:
                if failure.stale or (exchange.requests and not handle.getinfo(pycurl.NUM_CONNECTS)):
                    self._reconnect(transfers)
                raise failure
            head = b"".join(exchange.head).rpartition(b"\nHTTP/")[2]  # a proxy's answer may come before the real one
            status = handle.getinfo(pycurl.RESPONSE_CODE)
            return Response(status, head.partition(b"\n")[2], b"".join(exchange.body), failure)
        finally:
            handle.setopt(pycurl.POSTFIELDS, b"")  # lets go of the body
            exchange.head.clear()
            exchange.body.clear()
            self._idle.append(exchange)

    def close(self) -> None:
        self._transfers.close()

    def _reconnect(self, failed: Transfers) -> None:
        """When one kept connection has died, the others most likely have too."""
        if failed is self._transfers:
            self._transfers = Transfers(self._connections)
            failed.close()

    def _explain(self, number: int, message: str, os_error: int) -> NoResponse:
        """libcurl's messages name at most the host, never the rest of the URL."""
        if number == pycurl.E_OPERATION_TIMEDOUT:
            return NoResponse("timeout", f"No complete answer came within {spoken(self._timeout)}.")
        if number in (pycurl.E_COULDNT_RESOLVE_HOST, pycurl.E_COULDNT_RESOLVE_PROXY):
            return NoResponse("dns", f"{message}.")
        if number == pycurl.E_COULDNT_CONNECT and os_error == errno.ECONNREFUSED:
            return NoResponse("connection_refused", "The connection was refused: nothing is listening at that address.")
        if number in (pycurl.E_ABORTED_BY_CALLBACK, pycurl.E_GOT_NOTHING):
            closed = "The destination closed the connection without answering."
            return NoResponse("connection_error", closed, stale=number == pycurl.E_ABORTED_BY_CALLBACK)
        if any(word in f"{message} {pycurl.easy_strerror(number)}" for word in ("SSL", "TLS")):
            return NoResponse("tls", f"TLS failed. {message}.")
        return NoResponse("connection_error", f"The connection failed. {message or pycurl.easy_strerror(number)}.")


def _authorities(environment: Environment) -> tuple[str, bytes | None]:
    """As in OpenSSL, SSL_CERT_FILE replaces the usual file, and the system's folder is then still trusted."""
    file = environment.get("SSL_CERT_FILE")
    folder = environment.get("SSL_CERT_DIR")
    if file and not folder:
        folder = ssl.get_default_verify_paths().capath
    return file or certifi.where(), os.fsencode(folder) if folder else None
