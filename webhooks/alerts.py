"""Turns notices into events on the built-in source, each with a text that says what broke and what to run."""

import re
from datetime import UTC, datetime
from typing import Any

import msgspec

from config.settings import ALERTS
from config.units import counted, spoken
from webhooks import documents
from webhooks.destinations.poll import parsed
from webhooks.gateway import Gateway
from webhooks.message import Message
from webhooks.store import accepting, expectations, gates, marks, notices, policy
from webhooks.store.database import Transaction
from webhooks.store.records import digest
from webhooks.store.reports import details, overview

_BATCH = 500
_DEAD, _WAITING = "dlq summary {which}", "deliveries summary {which}"
_REFUSED = "refused list --source {subject}"
_TEXTS = {  # what happened, and the command to run next
    "dead_letters.new": ("{subject}: {letters}, the latest {failure}.", _DEAD),
    "circuit.opened": (
        "{subject}: the circuit opened at {at} after repeated {failure}. Deliveries are slowed.",
        "status",
    ),
    "circuit.closed": ("{subject}: recovered at {at}, after {open_for}.", _DEAD),
    "destination.failing": ("{subject}: nothing has succeeded for {failing_for}, the latest {failure}.", _WAITING),
    "backlog.old": ("{subject}: the oldest delivery has waited {age}.", _WAITING),
    "source.silent": ("{subject}: no event for {silent_for}. Check the provider.", _REFUSED),
    "source.refusing": ("{subject}: {requests} refused: {reason}", _REFUSED),
    "expectation.overdue": (
        "{subject}: {webhooks} did not come in time ({some_keys}).",
        "expectations list --source {subject} --state overdue",
    ),
    "disk.low": ("The database's disk has {megabytes} MB left. Free some, or shorten retention.", "status"),
    "check.finished": ("{destination}: the check has finished.", "events show {event_id}"),
    "replay.finished": ("Replay {subject} {state}: {delivered} delivered, {failed} failed.{note}", "replays list"),
}
_SUBJECTS = {"source": "source", "expectation": "source", "replay": "replay", "check": None, "disk": None}


def send_due(gateway: Gateway) -> bool:
    """Returns whether more may be due. With no destination for alerts, notices are dropped."""
    router = gateway.router
    with gateway.database.write() as tx:
        gates.lock_all(tx, (destination.name for destination in router.takers[ALERTS] if destination.order_by))
        due, arrivals = notices.take(tx, _BATCH), []
        for notice in due if router.takers[ALERTS] else ():
            data = _data(tx, notice)
            body = documents.dump({"type": notice.type, "text": _text(notice, data), "data": data})
            message = Message({"content-type": "application/json", "user-agent": "Hookline"}, body)
            arrivals.append(arrival := router.arrival(ALERTS, message, tx.now(), event_type=notice.type))
            if notice.type in ("check.finished", "expectation.overdue"):  # so that erasure can find what they repeat
                arrival.correlation = digest(ALERTS, data.get("event_id", notice.type))
        accepting.accept(tx, arrivals)
    return len(due) == _BATCH


def watch(gateway: Gateway) -> None:
    """Notices silence, old backlogs and a disk that is filling, once for each episode."""
    settings = gateway.settings
    if not gateway.router.takers[ALERTS]:
        return
    with gateway.database.read() as tx:
        now, told, since = tx.now(), marks.under(tx, "told "), marks.under(tx, "watching ")
        last_events = overview.last_seen(tx, "accepted", "duplicate")
        oldest = overview.oldest(tx, without_alerts=True)
    found: dict[str, tuple[str, dict[str, float]]] = {}  # "type subject" -> its episode and data
    watched = {name: source.silent_after for name, source in settings.sources.items() if source.silent_after}
    for name, limit in watched.items():
        last = last_events.get(name) or since.get(name, (now,))[0]
        if now - last >= limit:
            found[f"source.silent {name}"] = (str(last), {"silent_for": now - last})
    for name, destination in settings.destinations.items():
        if (age := now - oldest.get(name, now)) >= destination.backlog_after:
            found[f"backlog.old {name}"] = ("old", {"age": age})
    if (disk := gateway.database.disk) and disk.low:
        found["disk.low database"] = ("low", {"megabytes": round(disk.free / 1e6)})
    news = {what: episode for what, episode in found.items() if told.get(what, (0, None))[1] != episode[0]}
    if news or told.keys() - found.keys() or watched.keys() - since.keys():
        with gateway.database.write() as tx:
            tx.lock("watch")
            for name in watched.keys() - since.keys():
                marks.change(tx, f"watching {name}", "")
            for what in told.keys() - found.keys():
                marks.remove(tx, f"told {what}")
            for what, (episode, data) in news.items():
                if marks.change(tx, f"told {what}", episode):
                    kind, subject = what.split()
                    notices.add(tx, kind, subject, data)


def _data(tx: Transaction, notice: Any) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.json.decode(notice.data)
    if name := _SUBJECTS.get(notice.type.partition(".")[0], "destination"):
        data[name] = notice.subject
    data |= {"count": notice.count, "at": datetime.fromtimestamp(notice.last_at, UTC)}
    if notice.type == "expectation.overdue":
        data["keys"] = expectations.missed_keys(tx, notice.subject, notice.first_at, min(notice.count, 1000))
    if notice.type == "check.finished":
        event_id, delivery_id = notice.subject.split()
        status, body, checks = details.last_response(tx, int(delivery_id))
        data |= {"event_id": event_id, "status": status, "body": parsed(body or b""), "checks": checks}
    return data


def _text(notice: Any, data: dict[str, Any]) -> str:
    keys = data.get("keys", [])
    words = {
        "subject": notice.subject,
        "which": "--reason task_error" if data.get("reason") == "task_error" else f"--destination {notice.subject}",
        "at": f"{data['at']:%H:%M:%S} UTC",
        "failure": policy.label(data.get("reason"), data.get("http_status")),
        "letters": counted(notice.count, "new dead letter"),
        "requests": counted(notice.count, "request"),
        "webhooks": counted(notice.count, "expected webhook"),
        # Keys come from outside, and chat apps read <...> as mentions and links.
        "some_keys": re.sub(r"[<>&@`]", "_", ", ".join(key[:60] for key in keys[:3]))
        + (", …" if notice.count > 3 else ""),
    }
    spans = {name: spoken(data[name]) for name in ("open_for", "failing_for", "silent_for", "age") if name in data}
    return " Run: hookline ".join(_TEXTS[notice.type]).format_map(data | words | spans)
