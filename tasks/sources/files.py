"""Opening a delivery's bytes, and telling a damaged file from a passing fault."""

import bz2
import gzip
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from deepglo.tasks.sources.fetch_errors import fetch_error
from deepglo.tasks.sources.rows import Delivery
from deepglo_core.errors import DataError, DeepGLOError


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(members) != 1:
        raise zipfile.BadZipFile(f"it holds {len(members)} files, so unpack it into a folder")
    if archive.getinfo(members[0]).flag_bits & 1:
        raise zipfile.BadZipFile("it needs a password")
    return archive.open(members[0])


UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
    ".zip": _only_member,
}
_DAMAGE = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowInvalid)


def suffixes(location: str) -> tuple[str, str]:
    """The format's suffix and the compression's, in lower case. Either may be ""."""
    path = PurePosixPath(location.partition("?")[0].lower() if "://" in location else location.lower())
    return (path.with_suffix("").suffix, path.suffix) if path.suffix in UNPACKERS else (path.suffix, "")


@contextmanager
def open_bytes(delivery: Delivery) -> Iterator[IO[bytes]]:
    """The file as it is stored."""
    if delivery.filesystem is None:
        with Path(delivery.location).open("rb") as file:
            yield file
        return
    try:
        if is_http(delivery.filesystem):
            # Many servers cannot send part of a file, and some formats are read from their end.
            with tempfile.NamedTemporaryFile() as copy:
                delivery.filesystem.get_file(delivery.location, copy.name)
                yield copy.file
        else:
            with delivery.filesystem.open(delivery.location, "rb") as file:
                yield file
    except Exception as error:
        if isinstance(error, (DeepGLOError, UnicodeError)) or _is_damage(error):
            raise
        raise fetch_error(delivery.name, error) from None


def is_http(filesystem: AbstractFileSystem) -> bool:
    return "https" in filesystem.protocol


@contextmanager
def open_unpacked(delivery: Delivery) -> Iterator[IO[bytes]]:
    compression = suffixes(delivery.location)[1]
    try:
        with open_bytes(delivery) as file:
            yield UNPACKERS[compression](file) if compression else file
    except PermissionError:
        raise DataError(f"{delivery.name} cannot be read: permission denied. Let this user read it.") from None
    except Exception as error:
        if _is_damage(error):
            raise damaged(delivery, error) from None
        raise


def damaged(delivery: Delivery, error: Exception) -> DataError:
    cause = str(error).strip().rstrip(".")[:200]
    return DataError(f"{delivery.name} is damaged, incomplete or not what its name says ({cause}). Export it again.")


def _is_damage(error: Exception) -> bool:
    # bz2 and Arrow report corrupt bytes as a bare OSError. The operating system's own have an error number.
    return isinstance(error, _DAMAGE) or (type(error) is OSError and error.errno is None)
