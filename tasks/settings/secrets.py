"""URLs that may hold secrets: filled in from the environment, and hidden wherever they are shown."""

import os
import re
from typing import Annotated
from urllib.parse import quote, unquote

from pydantic import PlainSerializer

from deepglo.tasks.errors import SettingsError

_HIDDEN = "***"
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_PASSWORD = re.compile(r"://[^:/@]*:(.*)@|://([^:/@]*)@(?=.)")
_CREDENTIALS = re.compile(r"(?<=Basic )[\w+/=]{8,}|(?<=Bearer )[\w+/=.~-]{8,}")
_PARAMETER = re.compile(r"[?&][^=&/]+=([^&]+)")


def expand(url: str, *, escape_login: bool = False) -> str:
    """Fill in each `${NAME}`. With `escape_login`, a password may hold any character, as it is."""

    def value(variable: re.Match[str]) -> str:
        name = variable[1]
        if not os.environ.get(name):
            raise SettingsError(f"deepglo.toml uses ${{{name}}}, but the environment variable {name} is not set.")
        in_login = "://" in url[: variable.start()] and "@" in url[variable.end() :]
        return quote(os.environ[name], safe="") if escape_login and in_login else os.environ[name]

    return _VARIABLE.sub(value, url)


def redact(url: str) -> str:
    """The URL without its password or the values of its parameters."""
    for start, end in sorted(_secret_spans(url), reverse=True):
        url = url[:start] + _HIDDEN + url[end:]
    return url


def scrub(message: str, url: str) -> str:
    """A library's message, without anything secret from `url`, which is given as the settings spell it."""
    from_environment = [os.environ.get(name, "") for name in _VARIABLE.findall(url)]
    found = [text[start:end] for text in (url, *from_environment) for start, end in _secret_spans(text)]
    secrets = {
        form for secret in found + from_environment for form in (secret, unquote(secret), quote(secret, safe=""))
    }
    # Basic authentication sends the login in Base64.
    message = _CREDENTIALS.sub(_HIDDEN, message)
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = message.replace(secret, _HIDDEN)
    return message


def _secret_spans(url: str) -> list[tuple[int, int]]:
    if "://" not in url:
        return []
    login = _PASSWORD.search(url)
    spans = [login.span(login.lastindex or 0)] if login else []
    spans += [parameter.span(1) for parameter in _PARAMETER.finditer(url, login.end() if login else 0)]
    return [(start, end) for start, end in spans if not _VARIABLE.fullmatch(url[start:end])]


SecretUrl = Annotated[str, PlainSerializer(redact, when_used="json")]
