"""Notices what no transaction does: silence, old backlogs and a disk that is filling. Each episode is told once."""

from typing import NamedTuple

from config.settings import Settings
from webhooks.store import alert_outbox
from webhooks.store.reports import overview
from webhooks.store.sql import shared_facts
from webhooks.store.sql.database import Database, Transaction


class Trouble(NamedTuple):
    episode: str  # the same for as long as it is the same trouble
    data: dict[str, float]


Troubles = dict[str, Trouble]  # by the alert's type and subject, with a space between


def watch(database: Database, settings: Settings) -> None:
    watched = {name for name, source in settings.sources.items() if source.silent_after}
    with database.read() as tx:
        told = {what: fact.value for what, fact in shared_facts.under(tx, "told ").items()}
        watched_since = {name: fact.at for name, fact in shared_facts.under(tx, "watching ").items()}
        found = _silences(tx, settings, watched_since) | _old_backlogs(tx, settings)
    if database.disk and database.disk.low:
        found["disk.low database"] = Trouble("low", {"megabytes": round(database.disk.free / 1e6)})

    begun = {what: trouble for what, trouble in found.items() if told.get(what) != trouble.episode}
    ended = told.keys() - found.keys()
    newly_watched = watched - watched_since.keys()
    if not (begun or ended or newly_watched):
        return
    with database.write() as tx:
        tx.lock("watch")
        for name in newly_watched:
            shared_facts.change(tx, f"watching {name}", "")
        for what in ended:
            shared_facts.remove(tx, f"told {what}")
        for what, trouble in begun.items():
            if shared_facts.change(tx, f"told {what}", trouble.episode):
                kind, subject = what.split()
                alert_outbox.add(tx, kind, subject, trouble.data)


def _silences(tx: Transaction, settings: Settings, watched_since: dict[str, float]) -> Troubles:
    now = tx.now()
    last_events = overview.last_seen(tx, "accepted", "duplicate")
    found = {}
    for name, source in settings.sources.items():
        last = last_events.get(name) or watched_since.get(name, now)
        if source.silent_after and now - last >= source.silent_after:
            found[f"source.silent {name}"] = Trouble(str(last), {"silent_for": now - last})
    return found


def _old_backlogs(tx: Transaction, settings: Settings) -> Troubles:
    now = tx.now()
    return {
        f"backlog.old {name}": Trouble("old", {"age": now - since})
        for name, since in overview.oldest(tx, without_alerts=True).items()
        if name in settings.destinations and now - since >= settings.destinations[name].backlog_after
    }
