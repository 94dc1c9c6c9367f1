"""The steps of every command that changes a selection: count, show, ask, and change only what was counted."""

import sys
from collections.abc import Callable

import click

from config.errors import Misuse, NotFound
from config.units import counted
from webhooks import planning
from webhooks.operations import bulk
from webhooks.planning import Action, Plan
from webhooks.store.selection import Selection
from workers.cli import options, output

_FINAL = ("discard", "erase")  # these cannot be taken back
_OF_AN_ERASURE = ("undelivered", "samples", "parts", "out_of_reach")
_DONE = {"discard": "Discarded", "move": "Moved", "erase": "Erased"}

caution = options.stacked(
    click.option("--dry-run", is_flag=True, help="Only count."),
    click.option("--yes", "-y", is_flag=True, help="Do not ask first. Scripts need it to discard or erase by filter."),
)


def change(action: Action, chosen: Selection, dry_run: bool, yes: bool, to: str | None = None) -> None:
    if plan := agreed(action, chosen, dry_run, yes, to):
        count = bulk.apply(options.gateway(), plan, options.actor())
        output.show({"count": count}, f"{_DONE[action.verb]} {_what(plan, count)}.")
        if count < plan.count:
            output.say(f"The other {plan.count - count:,} had moved on, or were being sent.", aside=True)
            sys.exit(0 if count or not chosen.ids else 1)


def agreed(
    action: Action,
    chosen: Selection,
    dry_run: bool,
    yes: bool,
    to: str | None = None,
    check: Callable[[Plan], None] = lambda plan: None,
) -> Plan | None:
    """None after a dry run. At a terminal, anything but named ids needs a yes."""
    plan = planning.make(options.gateway(), action, chosen, to, keep=not dry_run)
    check(plan)
    if dry_run:
        more = {name: getattr(plan, name) for name in _OF_AN_ERASURE} if action is Action.ERASE_EVENTS else {}
        output.show({"count": plan.count} | more, f"Would {action.verb} {_what(plan, plan.count)}.{_details(plan)}")
        return None
    anything = any(plan.parts.values())
    if chosen.ids and not anything:
        state = {"dead_letters": "open", "deliveries": "unfinished", "events": "stored"}[action.kind]
        raise NotFound(f"No {state} {action.noun} has that id.")
    if yes or chosen.ids:
        return plan
    question = f"{action.verb.capitalize()} {_what(plan, plan.count)}?"
    if not sys.stdin.isatty():
        if action.verb in _FINAL:
            raise Misuse(f"{question} There is no terminal to ask at, so say --yes.{_details(plan)}")
    elif anything:
        if details := _details(plan):
            output.say(details.strip("\n"), aside=True)
        click.confirm(question, abort=True, err=True)
    return plan


def _what(plan: Plan, count: int) -> str:
    elsewhere = plan.elsewhere() if plan.action is Action.ERASE_EVENTS else []
    return ", and ".join([counted(count, plan.action.noun), *elsewhere])


def _details(plan: Plan) -> str:
    lines = []
    if plan.action.verb in _FINAL:
        for sample in plan.samples:
            match = f"  …{sample.match}…" if sample.match else ""
            lines.append(f"  {sample.event_id}  {sample.source}  {sample.type or '-'}{match}")
        if plan.samples and plan.count > len(plan.samples):
            lines.append(f"  and {plan.count - len(plan.samples):,} more")
    if plan.undelivered:
        lines.append(f"Undelivered: {plan.undelivered:,} of them. Erasing cancels their deliveries.")
    return "".join(f"\n{line}" for line in lines + plan.out_of_reach)
