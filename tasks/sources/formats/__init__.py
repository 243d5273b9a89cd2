"""One module for each format. A module here that has `SUFFIXES` and `read` is a file format, with no more to do."""

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module

from deepglo.tasks.settings.sources import OUTPUT_COLUMN, SourceSettings
from deepglo.tasks.sources.cells import Cells, FindHeader, Head, Header
from deepglo.tasks.sources.files import Delivery, suffixes
from deepglo.tasks.sources.formats import delimited
from deepglo_core.errors import DataError

Reader = Callable[[Delivery, SourceSettings, FindHeader], Iterator[Cells]]


@cache
def readers() -> dict[str, Reader]:
    """Each file format's reader, by suffix."""
    names = [found.name for found in pkgutil.iter_modules(__path__) if found.name != "database"]
    modules = [import_module(f"{__name__}.{name}") for name in names]
    return {suffix: module.read for module in modules for suffix in getattr(module, "SUFFIXES", ())}


def is_data_file(name: str) -> bool:
    """Whether a file in a folder is taken for data. A file named outright may have any suffix."""
    return suffixes(name)[0] in readers()


def read_cells(delivery: Delivery, source: SourceSettings, find_header: FindHeader) -> Iterator[Cells]:
    for cells in survey_cells(delivery, source, find_header):
        for complaint in cells.uncomputed.values():
            raise DataError(complaint)
        yield cells


class _IsForecast(Exception):
    """One of deepglo's own forecast tables gives no rows, wherever it was copied to and under whatever name."""


def survey_cells(delivery: Delivery, source: SourceSettings, find_header: FindHeader) -> Iterator[Cells]:
    """For one who does not yet know which of the columns matter."""

    def unless_a_forecast(heads: Sequence[Head]) -> Header:
        for names in (head.rows[0] for head in heads if head.rows):
            after_keys = names[names.index("as_of") :] if "as_of" in names else []
            if "mean" in after_keys and all(map(OUTPUT_COLUMN.fullmatch, after_keys)):
                raise _IsForecast
        return find_header(heads)

    if source.query:
        # SQLAlchemy takes a while to import, and most projects never need it.
        from deepglo.tasks.sources.formats import database

        yield from database.read(delivery, source, find_header)
    else:
        read = readers().get(suffixes(delivery.location)[0], delimited.read)
        with suppress(_IsForecast):
            yield from read(delivery, source, unless_a_forecast)
