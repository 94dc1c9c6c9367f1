"""A source, ready to verify requests: its settings joined to its provider."""

from dataclasses import fields, replace
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from config import settings
from config.errors import Problem, suggest
from config.expressions import Expression
from webhooks.message import CREDENTIALS, MASK, Message
from webhooks.providers.answers import Answer
from webhooks.providers.keyed import Hmac
from webhooks.providers.presets import PROVIDERS
from webhooks.providers.scheme import Drill, Refusal, Scheme
from webhooks.providers.tokens import Open, Token
from webhooks.providers.twilio import Twilio
from webhooks.store.records import Signature, digest


class Source:
    def __init__(self, declared: settings.Source, public_url: str | None) -> None:
        self.name, self.settings, self._public_url = declared.name, declared, public_url
        if declared.provider not in PROVIDERS:
            remedy = suggest(declared.provider, PROVIDERS)
            raise Problem(f'sources.{self.name}.provider: there is no provider "{declared.provider}". {remedy}')
        self.provider = provider = PROVIDERS[declared.provider]
        self.path = declared.path or f"/in/{self.name}"
        self.request_path = unquote_to_bytes(self.path).decode("latin-1")  # as WSGI presents it
        self.id_from = (declared.dedupe_by,) if declared.dedupe_by else tuple(map(Expression, provider.id))
        self.type_from = (declared.type_from,) if declared.type_from else tuple(map(Expression, provider.type))
        self.spools = not provider.retries if declared.spool is None else declared.spool
        unsigned = declared.provider in ("token", "basic", "none")  # so nothing could take its events for a provider's
        self.publishable = unsigned if declared.publishable is None else declared.publishable
        try:
            self.scheme = _scheme(provider.scheme, declared)
        except ValueError as error:
            raise Problem(f"sources.{self.name}.{error}") from None
        self.signs_url = isinstance(self.scheme, Twilio) or "{url}" in getattr(self.scheme, "signed", "")
        self.renews = bool(declared.secret) and self.scheme.renewable(declared.secret[0])

    def check(self) -> None:
        """What only a process that verifies or signs needs."""
        where, secrets = f"sources.{self.name}", self.settings.secret
        if isinstance(self.scheme, Open) and secrets:
            raise Problem(f'{where}.secret has no effect with provider = "none". Choose a provider, or remove it.')
        if not isinstance(self.scheme, Open) and not secrets:
            raise Problem(f'{where}.secret is missing. Add it, or say provider = "none" to accept anything.')
        if self.signs_url and not (self._public_url or self.settings.public_url):
            raise Problem(
                f"{where}: this provider signs the URL. Set HOOKLINE_PUBLIC_URL to the address that it calls."
            )
        try:
            for secret in secrets:
                self.scheme.check(secret)
        except ValueError as error:
            raise Problem(f"{where}.secret {error}") from None

    def address(self, path: str) -> str:
        """The URL that the provider called, whatever proxies made of it."""
        if not self.signs_url:
            return ""
        encoded = quote(path, safe="/!$&'()*+,:;=@", encoding="latin-1", errors="replace")
        return (self.settings.public_url or f"{self._public_url}{encoded}").partition("?")[0]

    def verify(self, message: Message, now: float) -> Answer | None:
        """Raises Refusal, or gives the answer if the request is a handshake rather than an event."""
        provider, secrets = self.provider, self.settings.secret
        if provider.open_handshake and (answer := provider.open_handshake(message, self.settings)):
            return answer
        try:
            self.scheme.verify(message, secrets, now)
        except Refusal as refusal:
            if provider.is_drill and provider.is_drill(message):
                raise Drill(str(refusal)) from None
            raise
        if not provider.handshake or not (answer := provider.handshake(message, self.settings, secrets[0])):
            return None
        # While secrets rotate, the proof must be made with the one that the provider used.
        return provider.handshake(message, self.settings, next(s for s in secrets if self._vouches(s, message, now)))

    def signature(self, message: Message, now: float) -> Signature | None:
        """Where an old signature is allowed, and covers no id, it has to be remembered."""
        scheme = self.scheme
        if not (self.provider.resends and isinstance(scheme, Hmac) and scheme.header in message.headers):
            return None
        signed = digest(self.name, message.headers[scheme.header].lower())
        return Signature(signed, now + 2 * (scheme.tolerance or 0))  # its time may be ahead of ours

    def mask(self, message: Message) -> None:
        if not CREDENTIALS.isdisjoint(message.headers):
            message.headers |= dict.fromkeys(CREDENTIALS & message.headers.keys(), MASK)
        if isinstance(self.scheme, Token):
            self.scheme.mask(message)

    def _vouches(self, secret: str, message: Message, now: float) -> bool:
        try:
            self.scheme.verify(message, [secret], now)
        except Refusal:
            return False
        return True


def _scheme(preset: Any, declared: settings.Source) -> Scheme:
    """The provider's scheme, with those of the source's settings that it has a field for."""
    names = {field.name for field in fields(preset)}
    options = {name: value for name in names if (value := getattr(declared, name, None)) is not None}
    if declared.provider == "hmac" and (declared.timestamp_header or declared.timestamp_prefix):
        options = {"tolerance": 300, "signed": "{timestamp}.{body}"} | options
    if declared.provider == "token" and declared.header not in (None, "authorization"):
        options = {"prefix": ""} | options
    scheme: Scheme = replace(preset, **options)
    untimed = isinstance(scheme, Hmac) and not (scheme.timestamp_header or scheme.timestamp_prefix or preset.tolerance)
    if declared.tolerance and (untimed or "tolerance" not in names):
        raise ValueError("tolerance has no effect, since this provider signs no time. Remove it.")
    if isinstance(scheme, Hmac):
        scheme.check_options()
    return scheme
