"""Masks secrets in the log. Starfire's own code logs none on purpose, but a library's message may quote one."""

import logging
import re
from urllib.parse import unquote

_MASK = "[secret]"
_SHAPES = re.compile(
    r"(?<=://)[^\s/@:]*:\S+(?=@)"  # Matches a URL's user and password.
    r"|\beyJ[\w-]+\.[\w-]+\.[\w-]*"  # Matches a JWT.
    r"|(?<=sig=)\S+|(?<=sig%3D)\S+"  # Matches a Cosmos DB signature or resource token.
)
_URL_SECRETS = re.compile(r"://[^:@]*:(.+)@|(?:password=|token:)([^&,;]+)", re.IGNORECASE)
_hidden: set[str] = set()


def hide(*secrets: str) -> None:
    _hidden.update(filter(None, secrets))


def hide_passwords_of(url: str) -> None:
    for match in _URL_SECRETS.finditer(url):
        secret = match[1] or match[2]
        hide(secret, unquote(secret))


def redact(text: str) -> str:
    for secret in sorted(_hidden, key=len, reverse=True):
        text = text.replace(secret, _MASK)
    return _SHAPES.sub(_MASK, text)


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def start_logging(formatter: logging.Formatter | None = None) -> None:
    """Set up logging with secrets masked. A caller that passes its own formatter must call `redact` in it."""
    handler = logging.StreamHandler()
    handler.setFormatter(formatter or _Redacting("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
