"""Tries everything that the configuration and the environment name, and changes nothing."""

from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from config.errors import Problem
from config.units import counted
from webhooks.destinations import senders
from webhooks.destinations.handler import HandlerSender
from webhooks.destinations.table import TableSender
from webhooks.gateway import Gateway
from webhooks.providers.mailgun import Mailgun
from webhooks.providers.tokens import Open, Token
from webhooks.providers.variations import Linear
from webhooks.store import schema


class Finding(Struct):
    level: Literal["ok", "note", "error"]
    message: str


def run(gateway: Gateway, find_redis: Callable[[], str] = str) -> list[Finding]:
    """A wrong configuration is raised, since nothing else can be tried without it."""
    settings = gateway.settings
    sizes = f"{counted(len(settings.sources), 'source')}, {counted(len(settings.destinations), 'destination')}"
    stores = (_tried(lambda: _database(gateway)), _tried(lambda: _redis(gateway, find_redis)))
    return [
        Finding("ok", f"{gateway.environment.config}: {sizes}."),
        *_sources(gateway),
        *_destinations(gateway),
        *stores,
    ]


def _sources(gateway: Gateway) -> Iterator[Finding]:
    if not gateway.router.sources:
        yield Finding("note", "There are no sources, so nothing can be received. Add a [sources.NAME].")
    for name, source in gateway.router.sources.items():
        takers = gateway.router.takers[name]
        if not takers:
            yield Finding(
                "note", f"sources.{name} has no destination. Its events are stored, and can be replayed later."
            )
        if isinstance(source.scheme, Mailgun):
            for taker in (d for d in takers if d.url and not (d.gets_providers_signature or d.transform)):
                remedy = "Give it a transform that leaves that out."
                yield Finding(
                    "note", f"sources.{name}: its signature is in the body, so {taker.name} gets it. {remedy}"
                )
        if isinstance(source.scheme, Open):
            yield Finding("note", f"sources.{name} accepts requests from anyone.")
        elif not (forwarded := [d.name for d in takers if d.url and d.gets_providers_signature]):
            continue
        elif isinstance(source.scheme, Token) and not source.renews:
            yield Finding(
                "note",
                f"sources.{name}: its credentials are not forwarded, and cannot be renewed. "
                f"If {', '.join(forwarded)} checks them, set them in `headers`, or use signing_secret.",
            )
        elif not source.renews or isinstance(source.scheme, Linear):
            yield Finding(
                "note",
                f"sources.{name}: its {'signed time' if source.renews else 'signature'} cannot be renewed, so "
                f"{', '.join(forwarded)} gets the original, which a transform or a late retry can spoil. "
                "Use signing_secret.",
            )


def _destinations(gateway: Gateway) -> Iterator[Finding]:
    for name, destination in gateway.settings.destinations.items():
        if isinstance(sender := senders.create(gateway, destination), HandlerSender | TableSender):
            error, where = sender.check(), f"destinations.{name}.{destination.kind}"
            yield (
                Finding("error", f"{where}: {gateway.settings.conceal(error.strip())}")
                if error
                else Finding("ok", f"{where} is ready.")
            )
        sender.close()


def _database(gateway: Gateway) -> str:
    file = gateway.database.file
    if file and not file.exists():
        return f"The database will be made at {file} by `hookline up`."
    if (disk := gateway.database.disk) and disk.low:
        raise Problem(disk.describe())
    try:
        schema.check(gateway.database)
    except schema.Behind:
        return "The database answers. `hookline up` or `hookline migrate` will set it up."
    return "The database is up to date."


def _redis(gateway: Gateway, find_redis: Callable[[], str]) -> str:
    if not gateway.environment.redis_url:
        return f"`hookline up` will run a private Redis with {find_redis()}."
    gateway.broker.prove()
    return "Redis answers, and carries wake-ups."


def _tried(check: Callable[[], str]) -> Finding:
    try:
        return Finding("ok", check())
    except Problem as problem:
        return Finding("error", str(problem))
