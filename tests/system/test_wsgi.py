"""`workers.wsgi:app` as any Flask application. The HTTP tests also run under gunicorn: see the `server` fixture."""

import json
import sys

from tests.rig.stack import flows, github_headers

CLIENT = """
import json, sys
from workers.wsgi import app

client, headers = app.test_client(), json.loads(sys.argv[1])
replies = [client.post(path, data=body, headers=headers) for path, body in json.loads(sys.argv[2])]
print(json.dumps({
    "endpoint": app.url_map.is_endpoint_expecting("receive", "source"),
    "replies": [[reply.status_code, reply.json] for reply in replies],
}))
"""


def test_flasks_test_client_stores_a_webhook_through_the_url_map(make_stack, app, tmp_path):
    stack = make_stack(flows(app, shop=""), f"sqlite:///{tmp_path}/db")
    stack.run("migrate")
    sent = [("/in/shop", "{}"), ("/in/shop", "[]"), ("/in/other", "{}"), ("/healthz", "{}")]

    done = stack.run("-c", CLIENT, json.dumps(github_headers(b"{}")), json.dumps(sent), program=sys.executable)

    found = json.loads(done.stdout.splitlines()[-1])
    assert found["endpoint"] and [status for status, _ in found["replies"]] == [200, 401, 404, 405]
    assert stack.cli("events", "show", found["replies"][0][1]["id"])["body"] == "{}"
