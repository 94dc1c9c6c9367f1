"""How a `url` destination connects: TLS, client certificates, proxies and deadlines."""

import contextlib
import gzip
import socket
import ssl
import threading
import time

import pytest
import trustme

from tests.rig.app import App
from tests.rig.servers import free_port
from tests.rig.stack import flows

ONCE = "retries = 0\n"


class Proxy:
    """Tunnels CONNECT, and answers plain requests itself."""

    def __init__(self, allowed_port):
        self.requests, self.allowed_port = [], allowed_port
        self.listener = socket.create_server(("127.0.0.1", free_port()))
        self.url = f"http://user:pa%20ss@127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while True:
            client, _ = self.listener.accept()
            self.requests.append(head := client.recv(65536).decode())
            if not head.startswith(f"CONNECT 127.0.0.1:{self.allowed_port} "):
                client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                continue
            server = socket.create_connection(("127.0.0.1", self.allowed_port))
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            for pair in ((client, server), (server, client)):
                threading.Thread(target=self.pipe, args=pair, daemon=True).start()

    def pipe(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)


@pytest.fixture(scope="module")
def stack(shared):
    authority = trustme.CA()
    contexts = [ssl.create_default_context(ssl.Purpose.CLIENT_AUTH) for _ in range(3)]
    for context, name in zip(contexts, ("127.0.0.1", "127.0.0.1", "other.example"), strict=True):
        authority.issue_cert(name).configure_cert(context)
    authority.configure_trust(contexts[1])
    contexts[1].verify_mode = ssl.CERT_REQUIRED
    with App(contexts[0]) as secure, App(contexts[1]) as mutual, App(contexts[2]) as misnamed:
        proxy = Proxy(secure.port)

        def configure(app, folder):
            authority.cert_pem.write_to_path(folder / "ca.pem")
            client = authority.issue_cert("client.example")
            client.private_key_and_cert_chain_pem.write_to_path(folder / "both.pem")
            client.cert_chain_pems[0].write_to_path(folder / "cert.pem")
            client.private_key_pem.write_to_path(folder / "key.pem")
            trusting = ONCE + 'ca_bundle = "ca.pem"\n'
            return flows(
                app,
                trusted=f'{trusting}url = "{secure.url}/"',
                untrusted=f'{ONCE}url = "{secure.url}/"',
                misnamed=f'{trusting}url = "{misnamed.url}/"',
                certified=f'{trusting}url = "{mutual.url}/"\nclient_cert = "both.pem"',
                paired=f'{trusting}url = "{mutual.url}/"\nclient_cert = ["cert.pem", "key.pem"]',
                anonymous=f'{trusting}url = "{mutual.url}/"',
                proxied=f'{ONCE}proxy = "{proxy.url}"',
                tunnelled=f'{trusting}url = "{secure.url}/"\nproxy = "{proxy.url}"',
                unresolvable=f'{ONCE}url = "http://{("x" * 60 + ".") * 5}invalid/"',  # too long to look up
                login=f'url = "{app.url.replace("//", "//me:p%40ss@")}/login?fixed=1"',
                hanging=ONCE + 'timeout = "500ms"',
                dropped=ONCE,
                zipped=ONCE,
                cut=ONCE,
                cookies="",
                stale=ONCE,
            )

        with shared(configure, http_proxy=proxy.url, HTTP_PROXY=proxy.url, no_proxy="", NO_PROXY="") as running:
            running.proxy = proxy
            yield running


@pytest.mark.parametrize("name", ["trusted", "certified", "paired"])
def test_custom_authority_and_client_certificate(stack, name):
    assert stack.delivery(stack.send(name), "delivered").attempts[0].http_status == 200


@pytest.mark.parametrize("name", ["untrusted", "misnamed"])
def test_unverified_server_is_a_tls_failure(stack, name):
    letter = stack.letter(stack.send(name))

    assert letter.reason == "tls" and "certificate" in letter.error.lower()


def test_missing_client_certificate_fails(stack):
    assert stack.letter(stack.send("anonymous")).reason in ("tls", "connection_error")  # the reset can outrun the alert


@pytest.mark.parametrize(("name", "start"), [("proxied", "POST http://127.0.0.1:"), ("tunnelled", "CONNECT ")])
def test_proxy_is_used_with_its_login(stack, name, start):
    stack.delivery(stack.send(name), "delivered")

    assert stack.proxy.requests[-1].startswith(start) and "dXNlcjpwYSBzcw==" in stack.proxy.requests[-1]


def test_name_that_cannot_be_resolved(stack):
    assert stack.letter(stack.send("unresolvable")).reason == "dns"


def test_login_and_query_of_the_url_are_kept(stack):
    got = stack.app.delivery_of(stack.send("login?theirs=2"))

    assert (got.target, got.headers["authorization"]) == ("/login?fixed=1&theirs=2", "Basic bWU6cEBzcw==")


def test_hanging_and_dropped_connections(stack):
    stack.app.answers |= {"hanging": lambda got: time.sleep(30), "dropped": lambda got: None}

    assert stack.letter(stack.send("hanging")).reason == "timeout"
    assert stack.letter(stack.send("dropped")).reason == "connection_error"
    assert len(stack.app.at("dropped")) == 1


def test_compressed_response_is_kept_readable_and_bounded(stack):
    stack.app.answers["zipped"] = (500, gzip.compress(b"failure " * 10**7), {"Content-Encoding": "gzip"})

    (attempt,) = stack.letter(stack.send("zipped", headers={"Accept-Encoding": "gzip"})).attempts

    assert attempt.response_body == "failure " * 2000


def test_nothing_is_added_or_carried_between_requests(stack):
    stack.app.answers["cookies"] = (200, b"", {"Set-Cookie": "a=b"})
    stack.delivery(stack.send("cookies", headers={"X-First": "1"}), "delivered")

    got = stack.app.delivery_of(stack.send("cookies", headers={"X-Empty": "", "X-Name": "caf\xe9"}))

    assert not {"cookie", "x-first", "accept", "expect"} & got.headers.keys()
    assert (got.headers["x-empty"], got.headers["x-name"]) == ("", "caf\xe9")


def test_connection_closed_while_idle_costs_no_attempt(stack):
    first = stack.delivery(event_id := stack.send("stale"), "delivered")
    stack.app.delivery_of(event_id).handler.connection.shutdown(socket.SHUT_RDWR)

    second = stack.delivery(stack.send("stale"), "delivered")

    assert (len(first.attempts), len(second.attempts)) == (1, 1)


@pytest.mark.parametrize(
    "framing", [b"Content-Length: 100\r\n\r\nhalf", b"Transfer-Encoding: chunked\r\n\r\n9\r\nhalf"]
)
def test_success_whose_body_is_cut_short_is_delivered(stack, framing):
    stack.app.answers["cut"] = lambda got: got.handler.wfile.write(b"HTTP/1.1 200 OK\r\n" + framing) and None

    (attempt,) = stack.delivery(stack.send("cut"), "delivered").attempts

    assert (attempt.http_status, attempt.response_body) == (200, "half")


def test_authority_in_ssl_cert_file_is_trusted(make_stack, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with App(context) as app:
        stack = make_stack(flows(app, app=ONCE), SSL_CERT_FILE=str(tmp_path / "ca.pem"))
        assert "SSL_CERT_FILE" in stack.run("check", code=1).stderr
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")

        assert stack.delivery(stack.up().send("app"), "delivered")
