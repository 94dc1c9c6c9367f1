"""All stored content passes through the codec: with another one in its place, everything still works."""

from tests.rig.store import accept, change, claim, open_store, settle, sql
from webhooks.model.delivery import Outcome, Verdict
from webhooks.operations import events
from webhooks.store import codec
from webhooks.store.selection import Selection


def test_delivery_search_and_erasure_read_through_the_codec(tmp_path, new_database, redis, monkeypatch):
    for name in ("encode", "decode", "encode_text", "decode_text"):
        monkeypatch.setattr(codec, name, lambda content: content[::-1])
    runtime = open_store(tmp_path, url := new_database())
    runtime.environment.variables["REDIS_URL"] = redis.url
    wanted, other = accept(runtime, (1234, 1), (5678, 2))

    attempts = claim(runtime, "ordered")
    settle(runtime, "ordered", attempts[1], Outcome(Verdict.DELIVERED, http_status=200, response_body=b"like 1234,"))

    assert attempts[0].event.message.body == b'{"id": 1234, "key": 1}'
    assert all(bytes(body).startswith(b"}") for (body,) in sql(url, "SELECT body FROM hookline_payloads"))
    assert [row.id for row in events.list_events(runtime, Selection(search="1234,")).items] == [wanted.id]
    responses = lambda: [a.response_body for d in events.show_event(runtime, other.id).deliveries for a in d.attempts]
    assert responses() == ["like 1234,"]
    assert change(runtime, "erase events", Selection(search="1234,")) == 1
    assert not any(responses())
