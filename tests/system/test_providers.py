"""Every provider, in and out, through a real stack. Its SDK is the judge where it has one."""

import base64
import json
import re
import time

import pytest
import standardwebhooks
from click.testing import CliRunner

from tests.rig.providers import ED25519, PROVIDERS, SECRET, base64_mac, hex_mac, standard_judge
from tests.rig.store import start_replay
from tests.rig.waiting import until
from webhooks.model.message import Message
from webhooks.store.queue import accepting
from webhooks.store.reports import details, lists
from webhooks.store.selection import Selection
from workers.cli import options
from workers.cli.send import send

PUBLIC = "https://hooks.example.com"
OLD = "whsec_" + base64.b64encode(b"the secret before the rotation").decode()
OURS = "whsec_" + base64.b64encode(b"a destination's signing secret").decode()
RENEWED = [name for name in PROVIDERS if name not in ("discord", "sendgrid", "mailgun")]
PUBLIC_KEY = "whpk_" + base64.b64encode(ED25519.public_key().public_bytes_raw()).decode()
EXTRA = f"""
[sources]
described = {{ provider = "hmac", secret = "{SECRET}", header = "X-Sig", algorithm = "sha512", prefix = "s=", \
signed = "{{header.x-id}}|{{timestamp}}|{{body}}", timestamp_header = "X-Time", timestamp_unit = "ms" }}
bearer = {{ provider = "token", secret = "t0ken" }}
keyed = {{ provider = "token", secret = "t0ken", header = "X-Key" }}
queried = {{ provider = "token", secret = "t0 ken", parameter = "key" }}
login = {{ provider = "basic", secret = "me:pass" }}
classic = {{ provider = "gitlab", secret = "t0ken" }}
asymmetric = {{ provider = "svix", secret = "{PUBLIC_KEY}" }}
rotating = {{ provider = "zoom", secret = ["{OLD}", "{SECRET}"] }}
"""


def configure(app, folder):
    text = EXTRA
    for name, provider in PROVIDERS.items():
        text += f'[sources.{name}]\nprovider = "{name}"\nsecret = "{provider.secret}"\n'
        text += 'verify_token = "agreed"\n' if name == "meta" else ""
    everyone = json.dumps([*PROVIDERS, "described", "bearer", "keyed", "queried", "login", "classic"])
    text += f'[destinations.app]\nsources = {everyone}\nurl = "{app.url}/app?at=home"\n'
    text += (
        f'[destinations.shaped]\nsources = {json.dumps(RENEWED)}\nurl = "{app.url}/shaped"\ntransform = "{{id: id}}"\n'
    )
    return (
        text
        + '[destinations.signed]\nsources = ["github", "standard"]\n'
        + f'url = "{app.url}/signed"\nsigning_secret = "{OURS}"\nresign = true\n'
        + f'[destinations.partner]\nsources = {json.dumps([*PROVIDERS])}\nurl = "{app.url}/partner"\n'
        + f'signing_secret = "{OURS}"\ntransform = "{{id: id}}"'
    )


@pytest.fixture(scope="module")
def stack(shared):
    with shared(configure, HOOKLINE_PUBLIC_URL=PUBLIC) as running:
        yield running


def latest(stack, source):
    return stack.read(lists.list_events, Selection(source=source), 1).items[0]


def post(stack, name, body, headers):
    return stack.request("POST", f"/in/{name}", body, headers)


def judged(stack, name, got):
    return PROVIDERS[name].judge(got.body.decode(), stack.app.url + got.target, got.headers)


@pytest.mark.parametrize("name", PROVIDERS)
def test_webhook_is_verified_named_deduplicated_and_forwarded(stack, name):
    provider, url = PROVIDERS[name], f"{PUBLIC}/in/{name}"
    body, headers = provider.request(url)
    assert not provider.judge or provider.judge(body.decode(), url, {k.lower(): v for k, v in headers.items()})

    assert post(stack, name, body, headers).status == provider.status

    event = latest(stack, name)
    got = stack.app.delivery_of(event.id, "app")
    assert (event.type, got.body) == (provider.type, body)
    assert not provider.judge or judged(stack, name, got)
    post(stack, name, body, headers)
    assert (latest(stack, name).id == event.id) == provider.dedupes


@pytest.mark.parametrize("name", PROVIDERS)
def test_altered_stale_and_unsigned_requests_are_refused(stack, name):
    provider, url = PROVIDERS[name], f"{PUBLIC}/in/{name}"
    body, headers = provider.request(url)
    altered = body.replace(b'"token": "', b'"token": "x') if name == "mailgun" else body + b" "

    assert post(stack, name, altered, headers).status == 401
    assert post(stack, name, b"{}", {}).status == 401
    stale = post(stack, name, *provider.request(url, now=time.time() - 200_000))
    assert stale.status == (401 if provider.window else provider.status)


@pytest.mark.parametrize("name", RENEWED)
def test_replay_days_later_is_signed_afresh_even_over_a_transform(stack, name):
    then = time.time() - 3 * 86400
    body, headers = PROVIDERS[name].request(f"{PUBLIC}/in/{name}", now=then)
    old = stack.runtime.router.arrival(name, Message({k.lower(): v for k, v in headers.items()}, body), then)
    old.routes = []
    with stack.runtime.database.write() as tx:
        accepting.accept(tx, [old])

    start_replay(stack.runtime, "events", Selection(ids=(old.id,)))

    plain, shaped = (stack.app.delivery_of(old.id, destination) for destination in ("app", "shaped"))
    assert judged(stack, name, plain) and plain.body == body
    assert judged(stack, name, shaped) and shaped.json == {"id": old.id}


@pytest.mark.parametrize("name", ["github", "standard"])
def test_signing_secret_adds_standard_webhooks_beside_the_providers_own(stack, name):
    post(stack, name, *PROVIDERS[name].request(""))

    got = stack.app.delivery_of(latest(stack, name).id, "signed")

    assert standard_judge(got.body, "", got.headers, OURS) and judged(stack, name, got)


@pytest.mark.parametrize("name", PROVIDERS)
def test_destination_with_a_secret_of_its_own_gets_no_signature_of_the_providers(stack, name):
    body, headers = PROVIDERS[name].request(f"{PUBLIC}/in/{name}")
    post(stack, name, body, headers | {"X-Hub-Signature": "sha1=00"} if name == "github" else headers)

    got = stack.app.delivery_of(latest(stack, name).id, "partner")

    assert standard_judge(got.body, "", got.headers, OURS) and " " not in got.headers["webhook-signature"]
    assert [header for header in got.headers if re.search("(signature|hmac)(?!-timestamp|-version)", header)] == [
        "webhook-signature"
    ]


def test_signature_of_a_source_that_has_been_removed_is_kept_from_it_too(stack):
    body, headers = PROVIDERS["github"].request("")
    old = stack.runtime.router.arrival("github", Message({k.lower(): v for k, v in headers.items()}, body), time.time())
    old.source = "removed"
    with stack.runtime.database.write() as tx:
        accepting.accept(tx, [old])

    assert "x-hub-signature-256" not in stack.app.delivery_of(old.id, "partner").headers


@pytest.mark.parametrize(("name", "age"), [("linear", 7 * 3600 + 60), ("zoom", 85 * 60)])
def test_retry_with_the_first_signature_is_accepted_once(stack, name, age):
    body, headers = PROVIDERS[name].request("", now=time.time() - age)

    first = post(stack, name, body, headers).json
    disguised = {key: value + "x" if key == "Linear-Delivery" else value for key, value in headers.items()}

    assert not first["duplicate"]
    assert post(stack, name, body, disguised).json == {"id": first["id"], "duplicate": True}


def test_providers_own_checks_get_what_they_expect_and_are_no_refusals(stack):
    before = stack.books()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    _, wrongly_signed = PROVIDERS["discord"].request("")

    assert post(stack, "slack", b"ssl_check=1&token=old", form).status == 200
    assert post(stack, "discord", b'{"version": 1, "type": 0}', wrongly_signed).status == 401

    assert post(stack, "slack", b"ssl_check=1&command=/deploy", form).status == 401
    after = until(lambda: (books := stack.books()).refused > before.refused and books)
    assert (after.accepted, after.refused) == (before.accepted, before.refused + 1)


def test_answer_without_content_has_no_length(stack):
    reply = post(stack, "discord", *PROVIDERS["discord"].request(""))

    assert reply.status == 204 and "content-length" not in reply.headers


def test_what_our_proxies_added_does_not_reach_the_app(stack):
    ours = {
        "X-Forwarded-Proto": "https",
        "X-Forwarded-Host": "a",
        "Forwarded": "proto=https",
        "CF-Connecting-IP": "::1",
    }
    body, headers = PROVIDERS["twilio"].request(f"{PUBLIC}/in/twilio")
    post(stack, "twilio", body, headers | ours | {"CF-Webhook-Auth": "a provider's"})

    got = stack.app.delivery_of(latest(stack, "twilio").id, "app")

    assert not {name.lower() for name in ours} & got.headers.keys() and "cf-webhook-auth" in got.headers


def test_handshakes_are_answered_only_after_verifying_and_are_not_events(stack):
    def shake(name, body, source=None, **more):
        source, text = source or name, json.dumps(body)
        before = stack.books(source=source).accepted
        headers = PROVIDERS[name].sign(text, "", "id", int(time.time())) | more
        assert post(stack, source, text.encode() + b" ", headers).status == 401
        reply = post(stack, source, text.encode(), headers)
        assert stack.books(source=source).accepted == before
        return reply

    assert shake("slack", {"type": "url_verification", "challenge": "c"}).json == {"challenge": "c"}
    assert shake("discord", {"type": 0}).status == 204
    validation = {"event": "endpoint.url_validation", "payload": {"plainToken": "p"}}
    assert shake("zoom", validation, "rotating").json == {"plainToken": "p", "encryptedToken": hex_mac("p")}
    proof = shake("standard", {}, **{"webhook-challenge": "c"}).headers["webhook-challenge-response"]
    assert proof == standardwebhooks.Webhook(SECRET).endpoint_verification_response("c")


def test_meta_handshake_needs_its_token(stack):
    ask = lambda token: stack.request("GET", f"/in/meta?hub.mode=subscribe&hub.challenge=<42>&hub.verify_token={token}")

    assert (ask("agreed").body, ask("agreed").headers["content-type"], ask("guess").status) == (
        b"<42>",
        "text/plain",
        401,
    )


def test_twilio_gets_twiml_and_a_shared_token_alone_is_no_duplicate(stack):
    url, twilio = f"{PUBLIC}/in/twilio", PROVIDERS["twilio"]
    before = stack.books(source="twilio").accepted

    for status in ("sent", "delivered"):
        reply = post(stack, "twilio", f"S={status}".encode(), twilio.sign(f"S={status}", url, "same", 0))

    assert reply.body.endswith(b"<Response/>") and reply.headers["content-type"] == "text/xml"
    assert stack.books(source="twilio").accepted == before + 2


def test_unsigned_parts_cannot_make_a_captured_request_new(stack):
    body, headers = PROVIDERS["standard"].request("")
    post(stack, "standard", body, headers)
    assert post(stack, "standard", body, headers | {"svix-id": "other"}).json["duplicate"]

    body, headers = PROVIDERS["discord"].request("")
    headers["X-Signature-Timestamp"] += "{"
    assert post(stack, "discord", body[1:], headers).status == 401


def test_mailgun_route_posts_a_form(stack):
    now = int(time.time())
    fields = f"timestamp={now}&token=form&signature={hex_mac(f'{now}form')}".encode()

    assert post(stack, "mailgun", fields, {"Content-Type": "application/x-www-form-urlencoded"}).status == 200


def test_shopify_second_spelling_and_standard_public_key(stack):
    spelt = {"shopify-hmac-sha256": base64_mac("{}"), "shopify-topic": "Product", "shopify-webhook-id": "w"}
    assert post(stack, "shopify", b"{}", spelt).status == 200 and latest(stack, "shopify").type == "Product"

    now = str(int(time.time()))
    signature = base64.b64encode(ED25519.sign(f"m.{now}.{{}}".encode())).decode()
    headers = {"svix-id": "m", "svix-timestamp": now, "svix-signature": f"v1,abc v1a,{signature}"}
    assert [post(stack, "asymmetric", body, headers).status for body in (b"{}", b"[]")] == [200, 401]


def test_hmac_describes_a_provider_that_has_no_preset(stack):
    def headers(at):
        return {"X-Id": "7", "X-Time": at, "X-Sig": "s=" + hex_mac(f"7|{at}|{{}}", algorithm="sha512")}

    assert post(stack, "described", b"{}", headers("1000")).status == 401
    got = stack.app.delivery_of(post(stack, "described", b"{}", headers(str(int(time.time() * 1000)))).json["id"])
    assert got.headers["x-sig"] == headers(got.headers["x-time"])["X-Sig"]


@pytest.mark.parametrize(
    ("target", "headers"),
    [
        ("bearer", {"Authorization": "bearer t0ken"}),
        ("keyed", {"X-Key": "t0ken"}),
        ("queried?a=1&key=t0%20ken", {}),
        ("login", {"Authorization": "Basic bWU6cGFzcw=="}),
        ("classic", {"X-Gitlab-Token": "t0ken"}),
    ],
)
def test_credentials_are_checked_and_neither_stored_nor_forwarded(stack, target, headers):
    wrong = {name: value + "x" for name, value in headers.items()}
    assert post(stack, target if headers else target + "x", b"{}", wrong).status == 401

    got = stack.app.delivery_of(post(stack, target, b"{}", headers).json["id"])

    seen = f"{got.target} {got.headers} {stack.read(details.show_event, got.event_id)!r}"
    assert not any(secret in seen for secret in ("t0ken", "t0%20ken", "bWU6cGFzcw"))


def test_send_signs_for_every_provider(stack):
    with pytest.MonkeyPatch.context() as patch:  # in this process, since there are 25 of them
        patch.setattr("config.environment.Environment.read", lambda: stack.runtime.environment)
        for name in stack.runtime.settings.sources:
            result = CliRunner().invoke(send, [name, "--type", "made.up"], catch_exceptions=False)
            assert result.output.startswith("Accepted") and latest(stack, name).type == "made.up", name
    options.runtime.cache_clear()


def test_check_says_which_signatures_cannot_be_renewed(stack):
    notes = [
        finding["message"] for finding in stack.cli("check")["findings"] if "cannot be renewed" in finding["message"]
    ]

    named = {note.partition(":")[0].removeprefix("sources.") for note in notes}
    assert named == {"discord", "sendgrid", "mailgun", "linear", "bearer", "keyed", "queried", "login", "classic"}
