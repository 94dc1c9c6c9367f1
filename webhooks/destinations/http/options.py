"""The settings that every kind which makes HTTP requests has."""

import ssl
from dataclasses import dataclass
from pathlib import Path

from config import values
from config.settings import setting
from webhooks.model.errors import Problem


@dataclass(frozen=True, kw_only=True)
class HttpOptions:
    headers: dict[str, str] | None = setting(values.headers, None, secret=True)
    proxy: str | None = setting(values.proxy, None, secret=True)
    ca_bundle: Path | None = setting(values.existing_file, None)
    client_cert: tuple[Path, ...] = setting(values.several(values.existing_file), ())

    def check_certificates(self, where: str) -> None:
        if not (self.ca_bundle or self.client_cert):
            return
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self.ca_bundle:
                context.load_verify_locations(self.ca_bundle)
        except OSError:
            raise Problem(f"{where}.ca_bundle is not PEM text with certificates in it.") from None
        try:
            if self.client_cert:
                certificate, key = (*self.client_cert, None)[:2]
                context.load_cert_chain(str(certificate), key, password="")
        except OSError:
            raise Problem(
                f"{where}.client_cert must be a PEM certificate and its unencrypted key, in one file or two."
            ) from None
