"""`replays`, and the starting and following of one for `dlq replay` and `events replay`."""

import functools
import sys
import time

import click

from config.units import counted, spoken
from webhooks.operations import replay
from webhooks.planning import Action
from webhooks.store import replays as states
from webhooks.store.reports import jobs
from webhooks.store.reports.jobs import Replay
from webhooks.store.selection import Selection
from workers.cli import options, output, plans

_STALLED = 10  # seconds without progress, after which the cause is looked for
_no_wait = click.option("--no-wait", is_flag=True, help="Return at once. The replay goes on.")
_replay_id = click.argument("replay_id", metavar="ID", type=click.IntRange(0))
replay_options = options.stacked(
    options.rate,
    click.option("--to", metavar="DESTINATION", help="Send them there instead."),
    _no_wait,
    plans.caution,
    options.selecting(ids=True),
)


@click.group()
def replays() -> None:
    """List, follow, cancel and resume replays."""


@replays.command("list")
@options.limit
@output.json_option
def list_(limit: int) -> None:
    """List replays, newest first."""
    columns = "id created_at:started state count delivered failed skipped pending seconds_left:left selection note"
    output.listing(lambda *at: options.read(jobs.list_replays, *at), limit, columns, "No replays.")


@replays.command()
@_replay_id
@output.json_option
def watch(replay_id: int) -> None:
    """Follow a replay until it ends."""
    _conclude(replay.show(options.gateway(), replay_id), wait=True)


@replays.command()
@_replay_id
@output.json_option
def cancel(replay_id: int) -> None:
    """Stop a replay. What it has not tried stays a dead letter."""
    _conclude(replay.cancel(options.gateway(), replay_id, options.actor()), wait=False)


@replays.command()
@_replay_id
@options.rate
@_no_wait
@output.json_option
def resume(replay_id: int, rate: float | None, no_wait: bool) -> None:
    """Go on with a paused or cancelled replay, starting with a new trial."""
    _conclude(replay.resume(options.gateway(), replay_id, options.actor(), rate), wait=not no_wait)


def start(
    action: Action,
    chosen: Selection,
    rate: float | None,
    to: str | None,
    no_wait: bool,
    dry_run: bool,
    yes: bool,
    again: bool = False,
) -> None:
    gateway = options.gateway()
    if plan := plans.agreed(action, chosen, dry_run, yes, to, functools.partial(replay.check, gateway)):
        _conclude(replay.start(gateway, plan, options.actor(), rate=rate, again=again), wait=not no_wait)


def _conclude(job: Replay, wait: bool) -> None:
    obstacle = None
    if wait and job.state == states.RUNNING:
        job, obstacle = _follow(job)
    numbers = {"delivered": job.delivered, "failed": job.failed, "skipped": job.skipped, "pending": job.pending}
    tally = ", ".join(f"{number:,} {word}" for word, number in numbers.items() if number or word == "delivered")
    output.show(job, f"Replay {job.id} ({counted(job.count, job.noun)}) is {job.state}: {tally}.")
    if job.state == states.RUNNING:
        output.say(f"{obstacle or 'It goes on by itself.'}\nFollow it: hookline replays watch {job.id}", aside=True)
    elif job.state == states.PAUSED:
        output.say(job.note or "", aside=True, fg="red")
    elif job.kind == "events" and job.skipped and not job.queued:
        output.say(
            "No route takes these, or their destinations already have them. --again sends those anyway.", aside=True
        )
    sys.exit(1 if wait and (job.state != states.FINISHED or job.failed) else 0)


def _follow(job: Replay) -> tuple[Replay, str | None]:
    """Until the replay stops, or stands still for a reason that waiting here will not mend."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    console, moved_at, pause = Console(stderr=True), time.monotonic(), 0.02
    columns = (TextColumn(f"Replay {job.id}"), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("", total=job.total)
        try:
            while job.state == states.RUNNING:
                time.sleep(pause := min(pause * 1.5, 0.25))
                before, job = job, replay.show(options.gateway(), job.id)
                left = f"{spoken(job.seconds_left)} left" if job.seconds_left else ""
                progress.update(bar, completed=job.done, total=job.total, description=left)
                if (job.done, job.queued) != (before.done, before.queued):
                    moved_at = time.monotonic()
                elif time.monotonic() - moved_at > _STALLED:
                    if obstacle := replay.obstacle(options.gateway(), job):
                        return job, obstacle
                    moved_at = time.monotonic()
        except KeyboardInterrupt:
            return job, None
    return job, None
