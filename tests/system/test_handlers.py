"""`handler` destinations, from a Django project whose modules have the same names as ours."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest

import hookline
from tests.rig.stack import flows
from tests.rig.waiting import until

FILES = {
    "config/__init__.py": "",
    "config/settings.py": "SECRET_KEY = 'theirs'\nINSTALLED_APPS = ['django.contrib.contenttypes']",
    "tasks.py": "from celery import Celery\napp = Celery('theirs')",
    "webhooks/handlers.py": """
import asyncio, json, os, sys, time
import hookline, tasks
from django.conf import settings
from django.contrib.contenttypes.models import ContentType

calls, kept, loops = [], [], set()

def note(event, **more):
    calls.append(event.id)
    with open(event.id, "w") as file:
        json.dump({"pid": os.getpid(), "calls": len(calls), "attempt": event.attempt, **more}, file)

def plain(event):
    print("a handler may print")
    note(event, json=event.json, type=event.type, header=event.headers["x-github-event"],
         patched="gevent" in sys.modules, theirs=[settings.SECRET_KEY, tasks.app.main, os.environ["FROM_DOT_ENV"]])

async def waits(event):
    loops.add(asyncio.get_running_loop())
    await asyncio.sleep(0)
    note(event, loops=len(loops))

def unruly(event):
    match event.json["do"]:
        case "raise": {}["missing"]
        case "reject": raise hookline.Reject("no such customer")
        case "snooze" if event.attempt < 4: raise hookline.Snooze(0.05)
        case "exit": os._exit(3)
        case "leak": kept.append(bytearray(b"x") * 300_000_000)
        case "spin":
            while True: pass
    note(event)

def slow(event):
    time.sleep(0.4)
""",
    "spawns.py": """
import multiprocessing, pathlib, subprocess, time

def run(event):
    if event.json["do"] == "pool":
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.apply_async(time.sleep, [60])
            time.sleep(0.2)
        return
    helper = subprocess.Popen(["sleep", "60"])
    pathlib.Path(event.id).write_text(str(helper.pid))
    if event.json["do"] == "wait":
        helper.wait()
""",
    "renamed.py": "def run(event): pass",
    "broken.py": "import no_such_module",
    ".env": "DJANGO_SETTINGS_MODULE=config.settings\nFROM_DOT_ENV=yes\nCELERY_BROKER_URL=memory://",
}


def configure(app, folder):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return flows(
        app,
        plain='handler = "webhooks.handlers:plain"\nprocesses = 1',
        waits='handler = "webhooks/handlers.py:waits"\nprocesses = 1',
        unruly='handler = "webhooks.handlers:unruly"\nretries = 0\ntimeout = "3s"\nmax_memory = "250MB"\nprocesses = 1',
        slow='handler = "webhooks.handlers:slow"\nprocesses = 1\nretries = 0\ntimeout = "3s"',
        spawns='handler = "spawns.py:run"\nretries = 0\ntimeout = "5s"',
        renamed='handler = "renamed.py:run"\nretries = 0',
        broken='handler = "broken.py:run"\nretries = 0',
    )


@pytest.fixture(scope="module")
def stack(shared):
    with shared(configure, CELERY_BROKER_URL="memory://") as running:
        yield running


def noted(stack, event_id):
    stack.delivery(event_id, "delivered")
    return json.loads((stack.folder / event_id).read_text())


def test_handler_gets_the_event_and_keeps_its_module_state(stack):
    first, second = (noted(stack, stack.send("plain", {"n": n})) for n in (1, 2))

    assert (first["json"], first["type"], first["header"], first["patched"]) == ({"n": 1}, "issues", "issues", False)
    assert first["theirs"] == ["theirs", "theirs", "yes"]
    assert (second["pid"], second["calls"]) == (first["pid"], 2)


def test_async_handler_keeps_one_loop(stack):
    assert [noted(stack, stack.send("waits"))["loops"] for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(
    ("do", "reason", "words"),
    [
        ("raise", "handler_error", 'handlers.py", line 26, in unruly'),
        ("reject", "rejected", "no such customer"),
        ("exit", "handler_error", "exit code 3"),
        ("spin", "timeout", "was stopped"),
    ],
)
def test_unruly_handler_costs_only_its_own_attempt(stack, do, reason, words):
    bad, *neighbours = (stack.send("unruly", {"do": what}) for what in (do, "nothing", "nothing"))

    letter = stack.letter(bad)

    assert letter.reason == reason and words in letter.error
    assert [noted(stack, event_id)["attempt"] for event_id in neighbours] == [1, 1]


def test_leaking_child_is_replaced(stack):
    leaked, after = (noted(stack, stack.send("unruly", {"do": what})) for what in ("leak", "nothing"))

    assert leaked["pid"] != after["pid"]
    until(lambda: not Path(f"/proc/{leaked['pid']}").exists())


def test_child_killed_while_idle_costs_no_attempt(stack):
    pid = noted(stack, stack.send("waits"))["pid"]
    os.kill(pid, 9)
    until(lambda: not Path(f"/proc/{pid}").exists())

    assert noted(stack, stack.send("waits"))["attempt"] == 1


def test_snooze_spends_no_retries(stack):
    assert noted(stack, stack.send("unruly", {"do": "snooze"}))["attempt"] == 4


def test_waiting_for_a_child_does_not_count_against_the_timeout(stack):
    ids = [stack.send("slow") for _ in range(10)]

    assert [len(stack.delivery(event_id, "delivered").attempts) for event_id in ids] == [1] * 10


def test_handler_that_cannot_be_imported(stack):
    assert "No module named 'no_such_module'" in stack.letter(stack.send("broken")).error
    assert "No module named 'no_such_module'" in stack.run("check", code=1).stdout


def gone(pid):
    """A process whose parent has died may never be reaped."""
    with contextlib.suppress(OSError):
        return " Z " in Path(f"/proc/{pid}/stat").read_text()
    return True


def test_time_out_ends_what_the_handler_started(stack):
    letter = stack.letter(stack.send("spawns", {"do": "wait"}))

    assert letter.reason == "timeout"
    until(lambda: gone((stack.folder / letter.event_id).read_text()))


def test_what_a_handler_forks_can_be_ended_as_usual(stack):
    assert stack.delivery(stack.send("spawns", {"do": "pool"}), "delivered")


def test_handler_whose_file_has_gone_fails_and_says_why(stack):
    (stack.folder / "renamed.py").rename(stack.folder / "other.py")
    try:
        assert "there is no file" in stack.letter(stack.send("renamed")).error
    finally:
        (stack.folder / "other.py").rename(stack.folder / "renamed.py")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_what_a_handler_started_does_not_outlive_its_worker(stack, how):
    helper = noted(stack, stack.send("spawns", {"do": "leave"}))

    os.kill(stack.child("worker"), how)

    until(lambda: gone(helper))


def test_event_is_easy_to_build():
    event = hookline.Event(json={"id": 8202522731445525542}, type="paid")

    assert (event.json, event.type, event.attempt) == ({"id": 8202522731445525542}, "paid", 1)
