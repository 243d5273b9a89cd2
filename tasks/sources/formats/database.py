"""A SQL query through SQLAlchemy. Dates reach the database as bound parameters, never as text in the query."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.settings.secrets import expand, redact, scrub
from deepglo.tasks.settings.sources import SourceSettings
from deepglo.tasks.sources import limits
from deepglo.tasks.sources.cells import Cells, FindHeader, Head, check_width
from deepglo.tasks.sources.rows import Delivery
from deepglo_core.errors import DataError

EARLIEST = date(1900, 1, 1)
_CELLS_PER_CHUNK = 1_000_000


@contextmanager
def connect(url: str, root: Path, *, must_exist: bool = False) -> Iterator[sql.Connection]:
    """A connection that commits nothing by itself. A fault that may pass is a ConnectionError; none holds a secret."""
    engine = _engine(url, root, must_exist)
    try:
        with engine.connect() as connection:
            yield connection
    except SQLAlchemyError as error:
        cause = scrub(str(getattr(error, "orig", None) or error), url).strip().splitlines()[0]
        if _may_pass(error, engine.name):
            raise ConnectionError(f"The database {redact(url)} is not answering: {cause}") from None
        raise DataError(f"The database {redact(url)} refused: {cause}. Check the settings that name it.") from None
    finally:
        engine.dispose()


def _engine(url: str, root: Path, must_exist: bool) -> sql.Engine:
    try:
        address = sql.make_url(expand(url, escape_login=True))
        if address.drivername in ("postgres", "postgresql"):
            address = address.set(drivername="postgresql+psycopg")
        if address.get_backend_name() == "sqlite" and address.database and "uri" not in address.query:
            if must_exist and not (root / address.database).is_file():
                raise DataError(f"The database {redact(url)} does not exist. Correct `source`.")
            address = address.set(database=str(root / address.database))
        return sql.create_engine(address, poolclass=sql.NullPool, hide_parameters=True)
    except ImportError as error:
        package = "deepglo[postgres]" if error.name == "psycopg" else error.name
        raise SettingsError(f"The database {redact(url)} needs a driver. Run `pip install '{package}'`.") from None
    except DataError:
        raise
    except (ArgumentError, ValueError):
        raise SettingsError(
            "A database is named by a URL such as postgresql://user:${PASSWORD}@host/name or sqlite:///sales.db, "
            "and the one in deepglo.toml is not."
        ) from None


def _may_pass(error: SQLAlchemyError, dialect: str) -> bool:
    if isinstance(error, PoolTimeout) or (isinstance(error, DBAPIError) and error.connection_invalidated):
        return True
    # SQLite calls a mistyped table an operational error too, and PostgreSQL a wrong password.
    cause = str(getattr(error, "orig", ""))
    if dialect == "sqlite":
        return "locked" in cause or "disk" in cause.replace("disk image", "")
    return isinstance(error, OperationalError) and not re.search("(?i)authentication|does not exist|denied", cause)


def read(
    delivery: Delivery, source: SourceSettings, find_header: FindHeader, window: tuple[str, date] | None = None
) -> Iterator[Cells]:
    """`window` is the date's column and the first day needed. Earlier rows may come too."""
    with connect(source.source, Path(delivery.location), must_exist=True) as connection:
        query = sql.text(f"{str(source.query).strip().rstrip(';')}\n")
        statement: sql.Executable = query
        if "since" in query.compile().params:
            statement = query.bindparams(sql.bindparam("since", window[1] if window else EARLIEST, sql.Date))
        elif window:
            statement = _narrowed(connection, query, find_header, *window)
        result = connection.execution_options(stream_results=True).execute(statement)
        names = list(result.keys())
        check_width(delivery.name, len(names))
        header = find_header([Head([names])])
        done = 0
        for run in result.partitions(limits.rows_per_chunk(len(names), _CELLS_PER_CHUNK)):
            columns = {name: _array([row[position] for row in run]) for name, position in header.columns.items()}
            yield Cells(np.arange(len(run)) + done + 1, columns)
            done += len(run)


def _narrowed(
    connection: sql.Connection, query: sql.TextClause, find_header: FindHeader, column: str, first: date
) -> sql.Executable:
    """The query from a day on, if the database can order its dates: text can be ordered only when it is ISO."""
    everything: sql.Select[Any] = sql.select(sql.text("*")).select_from(query.columns().subquery("sales"))
    probe = connection.execute(everything.limit(1))
    names, row = list(probe.keys()), probe.first()
    position = find_header([Head([names])]).columns[column]
    day: sql.ColumnClause[Any] = sql.column(sql.quoted_name(names[position], quote=True))
    example = row[position] if row else None
    if isinstance(example, date):
        return everything.where(day >= first)
    if isinstance(example, str) and re.match(r"\d{4}-\d\d-\d\d", example):
        return everything.where(day >= first.isoformat())
    return query


def _array(values: Sequence[object]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} or kinds in ({bool}, {date}, {str}, {Decimal}):
        with suppress(OverflowError, pa.ArrowInvalid, pa.ArrowTypeError):
            return pa.array(values)
    # Text keeps each timestamp's own offset, each digit of a long id, and whatever else SQLite let into the column.
    return pa.array([None if value is None else str(value) for value in values], pa.string())
