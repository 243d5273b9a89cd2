"""Which files a source consists of tonight."""

import glob
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from http import HTTPStatus
from pathlib import Path, PurePosixPath

import fsspec
from fsspec.implementations.local import LocalFileSystem

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.settings import SETTINGS_FILE, Settings
from deepglo.tasks.settings.secrets import expand, redact, scrub
from deepglo.tasks.settings.sources import TIMEOUT_MINUTES, SourceSettings
from deepglo.tasks.sources.files import Delivery, fetch_error, is_http, status_of, time_limits
from deepglo.tasks.sources.formats import is_data_file

_HIDDEN_PREFIXES = (".", "_", "~")
_UNFINISHED_SUFFIXES = ("~", ".tmp", ".part", ".partial", ".filepart", ".crdownload", ".lock", ".bak", ".swp", ".crc")
_PUBLISHED = re.compile(r"/forecasts/(latest|\d{4}-\d\d-\d\d)/(daily|weekly|monthly|lead_time|totals|orders)\.parquet")
_VERSION_FIELDS = {"etag", "mtime", "lastmodified", "last_modified", "updated", "created", "modify", "generation"}


def sales_deliveries(settings: Settings, root: Path) -> list[Delivery]:
    """The sales files, oldest first, without the files that the settings give another job."""
    tables = [table for name, table in settings if isinstance(table, SourceSettings) and name != "sales"]
    others = [table.source for table in tables if not table.query]
    return list_deliveries(settings.sales, root, [*others, *settings.output.csv_files.values()])


def list_deliveries(source: SourceSettings, root: Path, others: Iterable[str] = ()) -> list[Delivery]:
    """A source's files, oldest first. A folder or a pattern leaves out whatever `others` name."""
    if source.query:
        return [Delivery("query", str(root), None, time.time())]
    found = _find(source.source, root, source.timeout_minutes)
    if [delivery.location for delivery in found] != [os.path.normpath(root / source.source)]:
        taken = {delivery.location for other in others if other != source.source for delivery in _find(other, root)}
        found = [delivery for delivery in found if delivery.location not in taken]
    return sorted(found, key=lambda delivery: (delivery.modified, delivery.name))


def would_read(source: SourceSettings, root: Path, file: Path) -> bool:
    """Whether a local file, once it is written, might be among a source's."""
    pattern, path = (root / Path(source.source.removeprefix("file://")).expanduser()).resolve(), file.resolve()
    return path.is_relative_to(pattern) or fnmatch(str(path), str(pattern).replace("/**/", "/*"))


def _find(source: str, root: Path, timeout_minutes: float = TIMEOUT_MINUTES) -> list[Delivery]:
    location = expand(source).removeprefix("file://")
    if "://" in location:
        return _remote_files(source, location, timeout_minutes)
    found, inside = [], str(root).rstrip("/") + "/"
    for path in _local_files(os.path.expanduser(location), root):  # noqa: PTH111 (a pattern is not a path)
        with suppress(FileNotFoundError):
            status = path.stat()
            stamp = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
            found.append(Delivery(str(path).removeprefix(inside), str(path), stamp, status.st_mtime))
    return found


def _local_files(location: str, root: Path) -> Iterator[Path]:
    path = Path(os.path.normpath(root / location))
    if path.is_file():
        yield path
    elif path.is_dir():
        yield from _folder_files(path)
    else:
        fixed = next(parent for parent in path.parents if parent.is_dir())
        for name in glob.iglob(str(path.relative_to(fixed)), root_dir=fixed, recursive=True):  # noqa: PTH207
            match = fixed / name
            folders = [folder for folder in (match, *match.parents) if fixed in folder.parents]
            if _is_finished(name) and not any(map(_is_generated, folders)):
                if match.is_dir():
                    yield from () if "**" in location else _folder_files(match)
                elif not location.endswith("*") or is_data_file(name):
                    yield match


def _folder_files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if not _is_finished(path.name):
            continue
        if path.is_dir():
            leads_back_up = folder.resolve().is_relative_to(path.resolve())
            yield from () if leads_back_up or _is_generated(path) else _folder_files(path)
        elif is_data_file(path.name):
            yield path


def _is_generated(folder: Path) -> bool:
    """Whether it holds a project's forecasts, a backtest's results or a Python environment."""
    if folder.name == "forecasts" and any((folder.parent / sign).exists() for sign in (SETTINGS_FILE, "metrics.json")):
        return True
    is_backtest = (folder / "metrics.json").exists() and (folder / "forecasts").is_dir()
    return is_backtest or (folder / "pyvenv.cfg").exists()


def _is_finished(relative_path: str) -> bool:
    hidden = any(part.startswith(_HIDDEN_PREFIXES) for part in PurePosixPath(relative_path).parts)
    return not hidden and not relative_path.lower().endswith(_UNFINISHED_SUFFIXES)


def _remote_files(source: str, url: str, timeout_minutes: float) -> list[Delivery]:
    try:
        options = time_limits(url, timeout_minutes)
        filesystem, path = fsspec.core.url_to_fs(url, use_listings_cache=False, skip_instance_cache=True, **options)
        if isinstance(filesystem, LocalFileSystem):
            return _find(path, Path("/"))
        # Over HTTP, `isfile` would take any failure for a missing file.
        if (is_http(filesystem) and not glob.has_magic(path.partition("?")[0])) or filesystem.isfile(path):
            return [_remote_delivery(redact(source), filesystem, path, filesystem.info(path))]
        is_pattern = glob.has_magic(path)
        files = filesystem.glob(path, detail=True) if is_pattern else filesystem.find(path, detail=True)
        fixed = re.split(r"[*?[]", path)[0].rpartition("/")[0] if is_pattern else path.rstrip("/")
        return [
            _remote_delivery(scrub(filesystem.unstrip_protocol(file), source), filesystem, file, details)
            for file, details in files.items()
            if details["type"] == "file"
            and _is_finished(file.removeprefix(fixed))
            and not _PUBLISHED.search(file)
            and (is_data_file(file) or (is_pattern and not path.endswith("*")))
        ]
    except ImportError as error:
        raise SettingsError(f"{redact(source)} needs another package: {scrub(str(error), source)}") from None
    except ValueError as error:
        if url.startswith("http"):
            raise SettingsError(f"{redact(source)} is not a valid address. Correct `source`.") from None
        raise SettingsError(
            f"{redact(source)} cannot be opened: {scrub(str(error), source)}. A database URL also needs `query`."
        ) from None
    except Exception as error:
        if status_of(error) == HTTPStatus.NOT_FOUND:
            return []
        if url.startswith("http") or status_of(error):
            raise fetch_error(redact(source), error) from None
        # Each file system raises errors of its own, and they may quote the URL.
        raise ConnectionError(
            f"{redact(source)} cannot be listed: {scrub(f'{type(error).__name__}: {error}', source)}"
        ) from None


def _remote_delivery(
    name: str, filesystem: fsspec.AbstractFileSystem, path: str, details: dict[str, object]
) -> Delivery:
    versions = [str(value) for field, value in sorted(details.items()) if field.lower() in _VERSION_FIELDS]
    try:
        modified = filesystem.modified(path).timestamp()
    except NotImplementedError:
        modified = 0.0
    return Delivery(name, path, "-".join([str(details["size"]), *versions]) if versions else None, modified, filesystem)
