"""The schema of hookline.toml. Durations are in seconds, sizes in bytes and rates in events a second."""

from dataclasses import MISSING, dataclass, field
from pathlib import Path
from typing import Any

from config import units, values
from config.concealing import Concealer
from config.expressions import CHECK_NAMES, Expression
from config.templates import UrlTemplate
from config.values import Reader, several, span, text, whole

ALERTS = "hookline"  # the built-in source
KINDS = ("url", "handler", "table", "poll")


def setting(read: Reader[Any], default: Any = MISSING, *, only: str = "", secret: bool = False) -> Any:
    """`only` names the kinds of destination, or the providers, that the setting is for."""
    return field(default=default, repr=not secret, metadata={"read": read, "only": only.split(), "secret": secret})


def expression(value: object) -> Expression:
    return Expression(text(value))


def condition(value: object) -> Expression:
    return Expression(text(value), CHECK_NAMES)


def file(value: object) -> Path:
    return Path(text(value)).expanduser()


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str
    provider: str = setting(lambda value: text(value).lower())
    secret: tuple[str, ...] = setting(values.secrets, (), secret=True)
    path: str | None = setting(values.path, None)
    public_url: str | None = setting(values.url, None, secret=True)
    dedupe_by: Expression | None = setting(expression, None)
    type_from: Expression | None = setting(expression, None)
    correlate_by: Expression | None = setting(expression, None)
    silent_after: float | None = setting(span, None)
    tolerance: float | None = setting(span, None)
    spool: bool | None = setting(values.flag, None)
    publishable: bool | None = setting(values.flag, None)
    verify_token: str | None = setting(text, None, only="meta", secret=True)
    username: str | None = setting(text, None, only="basic", secret=True)
    parameter: str | None = setting(text, None, only="token")
    header: str | None = setting(values.header_name, None, only="hmac token")
    prefix: str | None = setting(str, None, only="hmac token")
    algorithm: str | None = setting(values.one_of("sha1", "sha256", "sha384", "sha512"), None, only="hmac")
    encoding: str | None = setting(values.one_of("hex", "base64"), None, only="hmac")
    signed: str | None = setting(str, None, only="hmac")
    separator: str | None = setting(str, None, only="hmac")
    timestamp_header: str | None = setting(values.header_name, None, only="hmac")
    timestamp_prefix: str | None = setting(text, None, only="hmac")
    timestamp_unit: str | None = setting(values.one_of("s", "ms"), None, only="hmac")


@dataclass(frozen=True, kw_only=True)
class Destination:
    name: str
    sources: tuple[str, ...] = setting(several(values.item))
    types: tuple[str, ...] = setting(several(values.item), ())
    filter: Expression | None = setting(expression, None)
    schema: Path | None = setting(file, None)
    transform: Expression | None = setting(expression, None, only="url handler table")
    order_by: Expression | None = setting(expression, None)
    delay: float = setting(units.duration, 0.0)
    timeout: float = setting(span, 30.0)
    retries: int = setting(whole(0), 20)
    backoff: float = setting(span, 5.0)
    backoff_max: float = setting(span, 3600.0)
    concurrency: int = setting(whole(1, 10_000), 64)
    rate: float | None = setting(units.rate, None)
    breaker_after: int = setting(whole(0), 10)
    breaker_cooldown: float = setting(span, 0.125)
    failing_after: float = setting(span, 300.0)
    backlog_after: float = setting(span, 900.0)

    url: str | None = setting(values.url, None, secret=True)
    headers: dict[str, str] | None = setting(values.headers, None, only="url poll", secret=True)
    proxy: str | None = setting(values.proxy, None, only="url poll", secret=True)
    ca_bundle: Path | None = setting(file, None, only="url poll")
    client_cert: tuple[Path, ...] = setting(several(file), (), only="url poll")
    signing_secret: tuple[str, ...] = setting(values.secrets, (), only="url", secret=True)
    resign: bool | None = setting(values.flag, None, only="url")
    give_up_on: tuple[int, ...] = setting(several(whole(300, 599), may_be_empty=True), (410,), only="url")
    completion: str = setting(values.one_of("response", "ack"), "response", only="url")
    ack_timeout: float = setting(span, 900.0, only="url")

    handler: str | None = setting(text, None)
    processes: int = setting(whole(1, 256), 2, only="handler")
    max_memory: int = setting(units.size, 512 * 2**20, only="handler")

    table: str | None = setting(text, None)
    database: str | None = setting(text, None, only="table", secret=True)
    upsert_on: tuple[str, ...] = setting(several(values.item), (), only="table")
    upsert_if_newer: str | None = setting(text, None, only="table")

    poll: UrlTemplate | None = setting(lambda value: UrlTemplate(text(value)), None, secret=True)
    until: Expression | None = setting(condition, None, only="poll")
    fail_if: Expression | None = setting(condition, None, only="poll")
    every: float = setting(span, 30.0, only="poll")
    deadline: float = setting(span, 3600.0, only="poll")

    @property
    def gets_providers_signature(self) -> bool:
        return not self.signing_secret if self.resign is None else self.resign

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind))


@dataclass(frozen=True, kw_only=True)
class Settings:
    path: Path
    text: str = field(repr=False, compare=False)
    conceal: Concealer = field(repr=False, compare=False)
    sources: dict[str, Source]
    destinations: dict[str, Destination]
    max_body: int = setting(units.size, 25 * 2**20)
    upload_timeout: float = setting(span, 30.0)
    retention: float = setting(span, 7 * 86400.0)
    dead_letter_retention: float | None = setting(span, None)
    refused_retention: float = setting(span, 3 * 86400.0)
    refused_max: int = setting(units.size, 100 * 2**20)
    spool_max: int = setting(units.size, 256 * 2**20)
