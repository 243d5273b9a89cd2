"""A SQL query through SQLAlchemy. Dates reach the database as bound parameters, never as text in the query."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from hashlib import blake2b
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.settings.secrets import expand, redact, scrub
from deepglo.tasks.settings.sources import TIMEOUT_MINUTES, SalesSettings, SourceSettings
from deepglo.tasks.sources import limits
from deepglo.tasks.sources.cells import Cells, FindHeader, Head
from deepglo.tasks.sources.files import Delivery
from deepglo_core.errors import DataError

EARLIEST = date(1900, 1, 1)
_CELLS_PER_CHUNK = 1_000_000
_TOKEN = re.compile(r"""'(?:[^']|'')*'|"[^"]*"|--[^\n]*|/\*.*?\*/|:+\w*|\s+|\w+|.""", re.DOTALL)


@contextmanager
def connect(
    url: str, root: Path, timeout_minutes: float = TIMEOUT_MINUTES, *, must_exist: bool = False
) -> Iterator[sql.Connection]:
    """A connection that commits nothing by itself. A fault that may pass is a ConnectionError; none holds a secret."""
    engine = _engine(url, root, must_exist)
    _limit_waits(engine, 60 * timeout_minutes)
    try:
        with engine.connect() as connection:
            yield connection
    except SQLAlchemyError as error:
        cause = scrub(str(getattr(error, "orig", None) or error), url).strip().splitlines()[0]
        if _may_pass(error, engine.name):
            if re.search("timeout|locked", cause):
                cause += ". It is stuck, or a table is locked. If it is only slow, raise `timeout_minutes`."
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


def _limit_waits(engine: sql.Engine, seconds: float) -> None:
    """On connecting, and on each statement with its wait for a lock. Other drivers take such limits in their URLs."""
    of_libpq = {"connect_timeout": ceil(min(seconds, 60)), "keepalives_idle": 60}
    by_driver: dict[str, dict[str, Any]] = {"psycopg": of_libpq, "psycopg2": of_libpq, "pysqlite": {"timeout": seconds}}
    defaults = by_driver.get(engine.driver, {})

    def add_defaults(dialect: object, record: object, arguments: object, options: dict[str, Any]) -> None:
        options.update(defaults | options)

    def limit_statements(connection: sql.Connection) -> None:
        # For this transaction alone, as a pooler shares the session. A stricter limit of the server's stays.
        most = min(ceil(1000 * seconds), 2**31 - 1)
        connection.exec_driver_sql(
            f"SELECT set_config('statement_timeout', '{most}', true) "
            f"WHERE current_setting('statement_timeout')::interval NOT BETWEEN '1ms' AND '{most}ms'"
        ).all()

    sql.event.listen(engine, "do_connect", add_defaults)
    if engine.name == "postgresql":
        sql.event.listen(engine, "begin", limit_statements)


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
    with connect(source.source, Path(delivery.location), source.timeout_minutes, must_exist=True) as connection:
        query = _statement(str(source.query), window[1] if window else EARLIEST)
        statement: sql.Executable = query
        if window and not query.compile().params and (dated := _Dated.of(connection, query, find_header, window[0])):
            statement = dated.since(window[1])
        result = connection.execution_options(stream_results=True).execute(statement)
        names = list(result.keys())
        limits.check_width(delivery.name, len(names))
        header = find_header([Head([names])])
        done = 0
        for run in result.partitions(limits.rows_per_chunk(len(names), _CELLS_PER_CHUNK)):
            columns = {name: _array([row[position] for row in run]) for name, position in header.columns.items()}
            yield Cells(np.arange(len(run)) + done + 1, columns)
            done += len(run)


def totals(delivery: Delivery, sales: SalesSettings, find_header: FindHeader) -> dict[date, tuple[int | float, ...]]:
    """For each day, the number of rows, the sum of the demand and any checksum. Empty if the database cannot tell."""
    with connect(sales.source, Path(delivery.location), sales.timeout_minutes, must_exist=True) as connection:
        dated = _Dated.of(connection, _statement(str(sales.query), EARLIEST), find_header, sales.date)
        if dated is None:
            return {}
        demand = [name for name in dated.columns if name in (*sales.products, sales.demand)]
        sums = [sql.func.sum(dated.columns[name]) for name in demand if not isinstance(dated.examples[name], str)]
        checksum = sql.func.sum(_row_hash(connection, list(dated.columns.values())))
        statement = sql.select(dated.day, sql.func.count(), checksum, *sums).select_from(dated.rows).group_by(dated.day)
        found: dict[date, tuple[int | float, ...]] = {}
        for day, count, hashes, *amounts in _if_possible(connection, statement) or ():
            with suppress(ValueError):
                # A database may add floats up in any order.
                total = float(f"{sum(float(amount or 0) for amount in amounts):.12g}")
                found[date.fromisoformat(str(day)[:10])] = count, total, int(hashes)
        return found


def _row_hash(connection: sql.Connection, columns: list[sql.ColumnClause[Any]]) -> sql.ColumnElement[Any]:
    """SQL has no standard hash, so other databases go by the count and the sum alone."""
    if connection.engine.name == "sqlite":
        driver: Any = connection.connection.driver_connection
        driver.create_function("hash", -1, lambda *row: int.from_bytes(blake2b(repr(row).encode()).digest()[:4]))
        return sql.func.hash(*columns)
    hashed = sql.func.hashtext(sql.cast(sql.func.row(*columns), sql.Text))
    return hashed if connection.engine.name == "postgresql" else sql.literal_column("0")


def _statement(query: str, since: date) -> sql.TextClause:
    """The query without its closing semicolon, fit to go inside another. No colon but that of `:since` binds."""
    tokens = _TOKEN.findall(query)
    while tokens and (tokens[-1].isspace() or tokens[-1].startswith((";", "--", "/*"))):
        tokens.pop()
    text = sql.text("".join(":since " if token == ":since" else token.replace(":", r"\:") for token in tokens))
    return text.bindparams(sql.bindparam("since", since, sql.Date)) if ":since" in tokens else text


def _if_possible(connection: sql.Connection, statement: sql.Executable) -> Any:
    """Not every query can go inside another, as on SQL Server one with ORDER BY cannot. It is then read whole."""
    try:
        return connection.execute(statement)
    except DBAPIError as error:
        if _may_pass(error, connection.engine.name):
            raise
        connection.rollback()
        return None


@dataclass(frozen=True)
class _Dated:
    """A query whose dates the database can order: text can be ordered only when it is ISO."""

    rows: sql.FromClause
    columns: dict[str, sql.ColumnClause[Any]]
    examples: dict[str, object]
    date_column: str

    @classmethod
    def of(
        cls, connection: sql.Connection, query: sql.TextClause, find_header: FindHeader, column: str
    ) -> "_Dated | None":
        rows = query.columns().subquery("sales")
        probe = _if_possible(connection, sql.select(sql.text("*")).select_from(rows).limit(1))
        names, row = (list(probe.keys()), probe.first()) if probe else ([], None)
        if row is None:
            return None
        places = find_header([Head([names])]).columns
        if not re.match(r"\d{4}-\d\d-\d\d", str(row[places[column]])):
            return None
        columns: dict[str, Any] = {
            name: sql.column(sql.quoted_name(names[at], quote=True)) for name, at in places.items()
        }
        return cls(rows, columns, {name: row[at] for name, at in places.items()}, column)

    @property
    def day(self) -> sql.ColumnElement[Any]:
        column, example = self.columns[self.date_column], self.examples[self.date_column]
        if isinstance(example, str):
            return sql.func.substr(column, sql.literal_column("1"), sql.literal_column("10"))
        return sql.cast(column, sql.Date) if isinstance(example, datetime) else column

    def since(self, first: date) -> sql.Executable:
        bound = first.isoformat() if isinstance(self.examples[self.date_column], str) else first
        return sql.select(sql.text("*")).select_from(self.rows).where(self.columns[self.date_column] >= bound)


def _array(values: Sequence[object]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} or kinds in ({bool}, {date}, {str}, {Decimal}):
        with suppress(OverflowError, pa.ArrowInvalid, pa.ArrowTypeError):
            return pa.array(values)
    # Text keeps each timestamp's own offset, each digit of a long id, and whatever else SQLite let into the column.
    return pa.array([None if value is None else str(value) for value in values], pa.string())
