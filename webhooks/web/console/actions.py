"""What the console can change. A bulk action states its count first."""

from typing import Any

from flask import g, redirect, render_template, request, url_for

from config import units, values
from config.errors import Misuse
from webhooks import planning
from webhooks.operations import bulk, flow, replay
from webhooks.planning import Action, Plan
from webhooks.store import selection
from webhooks.store.selection import FILTERS
from webhooks.web.access import gateway
from webhooks.web.console import charts, pages
from webhooks.web.console.session import actor, blueprint

__all__ = ["blueprint"]


@blueprint.get("/dead-letters/<any(replay, discard):action>")
def confirm(action: str) -> str:
    chosen = pages.chosen_in(request.args)
    if not chosen.ids and not chosen.all:
        raise Misuse("Nothing is selected. Tick at least one dead letter.")
    fields = [(name, value) for name in FILTERS if (value := getattr(chosen, name)) is not None]
    fields = [(name, charts.iso(value) if name in ("since", "until") else value) for name, value in fields]
    plan = planning.make(gateway(), Action(f"{action} dead letters"), chosen)
    return render_template("confirm.html", action=action, plan=plan, fields=fields)


@blueprint.post("/plans/<int(max=9007199254740992):plan_id>")
def apply(plan_id: int) -> Any:
    plan = planning.load(gateway(), plan_id)
    if plan.action.verb == "replay":
        return _replay(plan, rate=_rate())
    return redirect(url_for(".dead_letters", discarded=bulk.apply(gateway(), plan, actor())), 303)


@blueprint.post("/dead-letters/replay")
def replay_letter() -> Any:
    return _replay(planning.make(gateway(), Action.REPLAY_LETTERS, selection.read(g.form.getlist("id"))))


@blueprint.post("/events/replay")
def replay_event() -> Any:
    chosen = selection.read(g.form.getlist("id"))
    return _replay(planning.make(gateway(), Action.REPLAY_EVENTS, chosen, g.form.get("to")), again=True)


@blueprint.post("/replays/<int:replay_id>/<any(cancel, resume):action>")
def steer_replay(replay_id: int, action: str) -> Any:
    (replay.cancel if action == "cancel" else replay.resume)(gateway(), replay_id, actor())
    return redirect(url_for(".replay", replay_id=replay_id), 303)


@blueprint.post("/destinations/<name>/<any(pause, resume, retry):action>")
def steer_destination(name: str, action: str) -> Any:
    getattr(flow, action)(gateway(), name, actor())
    return redirect(url_for(".overview"), 303)


def _replay(plan: Plan, rate: float | None = None, again: bool = False) -> Any:
    job = replay.start(gateway(), plan, actor(), to=g.form.get("to"), rate=rate, again=again)
    return redirect(url_for(".replay", replay_id=job.id), 303)


def _rate() -> float | None:
    typed = g.form.get("rate", "").strip()
    return values.given("rate", units.rate, (typed if "/" in typed else f"{typed}/s") if typed else None)
