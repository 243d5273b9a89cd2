"""One module for each format. Its `read(delivery, source, find_header)` yields `Cells`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from deepglo.tasks.settings.sources import OUTPUT_COLUMN, SourceSettings
from deepglo.tasks.sources.cells import Cells, FindHeader, Head, Header
from deepglo.tasks.sources.files import suffixes
from deepglo.tasks.sources.formats import delimited, parquet, workbook
from deepglo.tasks.sources.rows import Delivery

Reader = Callable[[Delivery, SourceSettings, FindHeader], Iterator[Cells]]
READERS: dict[str, Reader] = {
    suffix: module.read for module in (delimited, parquet, workbook) for suffix in module.SUFFIXES
}


def is_data_file(name: str) -> bool:
    """Whether a file in a folder is taken for data. A file named outright may have any suffix."""
    return suffixes(name)[0] in READERS


def is_text_file(name: str) -> bool:
    return READERS.get(suffixes(name)[0], delimited.read) is delimited.read


def read_cells(delivery: Delivery, source: SourceSettings, find_header: FindHeader) -> Iterator[Cells]:
    if source.query:
        # SQLAlchemy takes a while to import, and most projects never need it.
        from deepglo.tasks.sources.formats import database

        return database.read(delivery, source, find_header)
    return _read_file(delivery, source, find_header)


class _IsForecast(Exception):
    pass


def _read_file(delivery: Delivery, source: SourceSettings, find_header: FindHeader) -> Iterator[Cells]:
    """One of deepglo's own forecast tables gives no rows, wherever it was copied to and under whatever name."""

    def unless_a_forecast(heads: Sequence[Head]) -> Header:
        for names in (head.rows[0] for head in heads if head.rows):
            after_keys = names[names.index("as_of") :] if "as_of" in names else []
            if "mean" in after_keys and all(map(OUTPUT_COLUMN.fullmatch, after_keys)):
                raise _IsForecast
        return find_header(heads)

    with suppress(_IsForecast):
        yield from READERS.get(suffixes(delivery.location)[0], delimited.read)(delivery, source, unless_a_forecast)
