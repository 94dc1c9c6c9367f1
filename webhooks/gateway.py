"""One process's view of Hookline: its configuration, its database and its Redis. Each opens on first use."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from config import loading
from config.environment import Environment
from config.errors import NotFound, Problem, suggest
from config.settings import Destination, Settings
from webhooks import log
from webhooks.providers import standard
from webhooks.routing import Router
from webhooks.shaping import Shaper
from webhooks.sources import Source
from webhooks.store.database import Database

if TYPE_CHECKING:
    from webhooks.broker import Broker


@dataclass(frozen=True)
class Setup:
    """Everything that comes from the configuration, so that a reload replaces it in one step."""

    settings: Settings
    router: Router
    shapers: dict[str, Shaper]


class Gateway:
    def __init__(self, environment: Environment, *, need_secrets: bool = False, wakes: bool = False) -> None:
        """A process that does not wake destinations, such as the CLI's, leaves that to the sweeper."""
        self.environment = environment
        self._need_secrets = need_secrets
        self._wakes = wakes

    @cached_property
    def setup(self) -> Setup:
        try:
            return _set_up(self.environment, self._need_secrets)
        except Problem as problem:  # a typo must not keep an operator from pausing or replaying
            if self._need_secrets or not (self.environment.up_is_running() and self._loaded_copy.exists()):
                raise
            log.warning("using the configuration that is running", error=str(problem))
            return _set_up(self.environment, False, self._loaded_copy)

    @property
    def settings(self) -> Settings:
        return self.setup.settings

    @property
    def router(self) -> Router:
        return self.setup.router

    @cached_property
    def database(self) -> Database:
        return Database(self.environment.database_url, self._wake)

    @cached_property
    def broker(self) -> "Broker":
        from webhooks.broker import Broker

        return Broker(self.environment)

    def source(self, name: str) -> Source:
        if name not in self.router.sources:
            raise NotFound(f'There is no source "{name}". {suggest(name, self.router.sources)}')
        return self.router.sources[name]

    def destination(self, name: str) -> Destination:
        if name not in self.settings.destinations:
            raise NotFound(f'There is no destination "{name}". {suggest(name, self.settings.destinations)}')
        return self.settings.destinations[name]

    def reload(self) -> None:
        """Keeps the old configuration if the new one is wrong."""
        try:
            environment = Environment.read()
            self.setup, self.environment = _set_up(environment, self._need_secrets), environment
        except Problem as problem:
            log.warning("configuration not reloaded", error=str(problem))
        else:
            self.leave_copy()
            log.info("configuration reloaded")

    def leave_copy(self) -> None:
        """Of the configuration that `up` is running, for commands to fall back on."""
        if self.environment.up_is_running():
            with contextlib.suppress(OSError):
                self._loaded_copy.write_text(self.settings.text)

    @property
    def _loaded_copy(self) -> Path:
        return self.environment.data / "running.toml"

    def _wake(self, destinations: Collection[str]) -> None:
        if self._wakes:
            self.broker.wake(destinations)


def _set_up(environment: Environment, need_secrets: bool, copy: Path | None = None) -> Setup:
    settings = loading.load(environment.config, environment.variables, need_secrets=need_secrets, copy=copy)
    public_url = environment.public_url
    if need_secrets and (file := environment.get("SSL_CERT_FILE")) and not Path(file).is_file():
        raise Problem("SSL_CERT_FILE names no file. Mend it, or unset it.")
    try:
        router = Router(settings, public_url)
        if not need_secrets:
            return Setup(settings, router, {})
        for source in router.sources.values():
            source.check()
        for destination in settings.destinations.values():
            _check(destination, settings, public_url)
        return Setup(settings, router, {name: Shaper(declared) for name, declared in settings.destinations.items()})
    except Problem as problem:
        raise Problem(f"{environment.config}: {settings.conceal(str(problem))}") from None


def _check(destination: Destination, settings: Settings, public_url: str | None) -> None:
    from webhooks.destinations import targets

    where = f"destinations.{destination.name}"
    if destination.completion == "ack" and not public_url:
        raise Problem(
            f"{where}.completion: acknowledgements need HOOKLINE_PUBLIC_URL, an address that the app can call."
        )
    if not all(map(standard.key, destination.signing_secret)):
        raise Problem(f'{where}.signing_secret must be "whsec_" and then base64. Make one: openssl rand -base64 32')
    if destination.ca_bundle or destination.client_cert:
        targets.check_certificates(destination)
    if destination.handler:
        targets.handler(destination, settings.path.parent)
    if destination.table:
        targets.database(destination, settings.path.parent)
