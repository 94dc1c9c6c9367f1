"""Tasks for operators: `celery -A workers call NAME`, or Flower's API."""

from typing import Any

from config import units, values
from config.errors import Unavailable
from tasks.app import app, worker
from tasks.base import Durable

_ACTOR = "celery task"
_OPTIONS: dict[str, Any] = {
    "base": Durable,
    "autoretry_for": (Unavailable,),
    "retry_backoff": True,
    "max_retries": 8,
    "leaves_dead_letter": True,
}


@app.task(name="hookline.replay", **_OPTIONS)
def replay(id: int | str, to: str | None = None) -> dict[str, int]:
    return _replay(to, None, False, {"ids": [id]})


@app.task(name="hookline.replay_bulk", **_OPTIONS)
def replay_bulk(
    to: str | None = None, rate: str | None = None, dry_run: bool = False, **filters: Any
) -> dict[str, int]:
    return _replay(to, rate, dry_run, filters)


@app.task(name="hookline.discard", **_OPTIONS)
def discard(dry_run: bool = False, **filters: Any) -> dict[str, int]:
    from webhooks import planning
    from webhooks.operations import bulk
    from webhooks.store import selection

    gateway = worker().gateway
    plan = planning.make(gateway, planning.Action.DISCARD_LETTERS, selection.read(**filters), keep=not dry_run)
    return {"count": plan.count if dry_run else bulk.apply(gateway, plan, _ACTOR)}


@app.task(name="hookline.apply_retention", **_OPTIONS)
def apply_retention() -> dict[str, int]:
    from webhooks.operations import retention

    return {"deleted": retention.apply(worker().gateway, lambda: worker().courier.stopping)}


def _replay(to: str | None, rate: str | None, dry_run: bool, filters: dict[str, Any]) -> dict[str, int]:
    from webhooks import planning
    from webhooks.operations import replay
    from webhooks.store import selection

    gateway, pace = worker().gateway, values.given("rate", units.rate, rate)
    plan = planning.make(gateway, planning.Action.REPLAY_LETTERS, selection.read(**filters), to, keep=not dry_run)
    replay.check(gateway, plan)
    if dry_run:
        return {"count": plan.count}
    started = replay.start(gateway, plan, _ACTOR, rate=pace)
    return {"id": started.id, "count": started.count}
