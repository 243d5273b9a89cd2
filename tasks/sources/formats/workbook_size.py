"""Measuring a workbook before it is loaded.

A sheet is loaded as one grid out to its furthest cell, with a copy of each shared text in every cell that shows it,
so a tiny file can ask for any amount of memory.
"""

import re
import zipfile
from collections.abc import Iterator
from typing import IO

from deepglo.tasks.sources import limits
from deepglo.tasks.sources.cells import check_width
from deepglo_core.errors import DataError

_FILLED_CELL = re.compile(rb"""\sr=["']([A-Za-z]{1,7})(\d{1,10})["'][^>/]*>""")
_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si[\s/>]")
_SHOWS_SHARED_TEXT = re.compile(rb"""\st=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d{1,10})<""")
_BLOCK, _OVERLAP = 4_000_000, 200
_ADVICE = "Delete any stray cells far from the table, or save the sheet as CSV."


def check_size(name: str, contents: IO[bytes]) -> None:
    with zipfile.ZipFile(contents) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        _check_bytes(name, unpacked)
        text_sizes = _shared_text_sizes(archive)
        copied = 0
        for member in archive.namelist():
            width = height = 0
            for block in _blocks(archive, member):
                if cells := _FILLED_CELL.findall(block):
                    width = max(width, *map(_column_number, {letters for letters, _ in cells}))
                    height = max(height, *map(int, {row for _, row in cells}))
                copied += sum(text_sizes.get(index, 0) for index in map(int, _SHOWS_SHARED_TEXT.findall(block)))
                _check_bytes(name, copied)
                check_width(name, width)
                if width * height > limits.MAX_SHEET_CELLS:
                    raise DataError(
                        f"{name} has a sheet of at least {height:,} rows by {width:,} columns, and the limit is "
                        f"{limits.MAX_SHEET_CELLS:,} cells. {_ADVICE}"
                    )


def _check_bytes(name: str, size: int) -> None:
    if size > limits.MAX_WORKBOOK_BYTES:
        raise DataError(f"{name} unpacks to over the limit of {limits.MAX_WORKBOOK_BYTES // 10**6} MB. {_ADVICE}")


def _shared_text_sizes(archive: zipfile.ZipFile) -> dict[int, int]:
    """By index, of those long enough to matter."""
    sizes = {}
    for member in archive.namelist():
        if member.lower().endswith("sharedstrings.xml"):
            texts, start = archive.read(member) + b"<si>", 0
            for index, following in enumerate(_SHARED_TEXT.finditer(texts), -1):
                if following.start() - start > 60:
                    sizes[index] = following.start() - start
                start = following.start()
    return sizes


def _blocks(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    with archive.open(member) as part:
        block = b""
        while more := part.read(_BLOCK):
            yield (block := block[-_OVERLAP:] + more)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters.upper())))
