"""Noticing UTF-8 under a code page, which reads any bytes without an error: "Café" would become "CafÃ©"."""

import re
import unicodedata
from collections.abc import Iterable

from deepglo_core.errors import DataError

_COMMON_PAGES = (*(f"cp{number}" for number in range(1250, 1259)), "iso8859_16")
_ACCENTS = re.compile(r"[^\x00-\x7f]+")


def refuse_utf8(name: str, encoding: str, values: Iterable[str]) -> None:
    """Raise if values that were read under `encoding` are all UTF-8, and not merely by chance."""
    if encoding.startswith("utf"):
        return
    try:
        meant = {found: found.encode(encoding).decode() for found in values}
    except UnicodeError:
        return
    for found, text in meant.items():
        if not _is_chance(unicodedata.normalize("NFC", text)):
            shown = text.strip("\ufeff \r\n")[:60]
            raise DataError(
                f'{name} was saved as UTF-8, but `encoding` is "{encoding}", which reads "{shown}" as '
                f'"{found.strip()[:60]}". Save it as {encoding}, or set `encoding = "utf-8"` if the export has changed.'
            )


def _is_chance(text: str) -> bool:
    """Chance makes one rare letter out of two bytes, as "NESCAFÉ®" gives "NESCAFɮ". Any more than that was meant."""
    for accents in _ACCENTS.finditer(text):
        letter, before, after = accents[0], text[: accents.start()][-1:], text[accents.end() :][:1]
        fits_its_word = letter.islower() and (before.islower() or after.islower())
        if len(letter.encode()) > 2 or fits_its_word or any(letter.encode(page, "ignore") for page in _COMMON_PAGES):
            return False
    return True
