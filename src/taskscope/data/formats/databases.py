"""Tables and queries, from a SQLite file or through SQLAlchemy. Nothing is ever written."""

from __future__ import annotations

import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from taskscope.core.errors import InputError, listing, suggest
from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.formats.frames import from_objects
from taskscope.data.formats.raw import RawTable
from taskscope.data.formats.unpacking import cause_of, damage_explained, decode, open_content
from taskscope.data.names import match_names
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks

SQLITE_START = b"SQLite format 3\x00"
_QUERY = re.compile(r"(?is)(?:\s++|--[^\n]*+|/\*.*?\*/|\()*+(?:select|with)\b[\s*(].*")
_ROWS_AT_ONCE = 10_000
# The dialects whose servers refuse a write in such a transaction.
_READ_ONLY = ("postgresql", "mysql", "mariadb", "oracle")


def is_in_database(given: Any, settings: Settings) -> bool:
    """With database=, whatever is no file names a table or is a query. So is a .sql file."""
    if settings.database is None or not isinstance(given, str | os.PathLike):
        return False
    return os.fspath(given).lower().endswith(".sql") or not os.path.exists(given)  # noqa: PTH110


def read_database(given: str, name: str | None, settings: Settings) -> RawTable:
    """The table or query `given` in the user's database."""
    query, database = None, settings.database
    if _QUERY.fullmatch(given):
        query, name = _one_statement(given), name or "query"
        origin = f"The query {name!r}" if name != "query" else "The query"
    elif given.lower().endswith(".sql"):
        with open_content(Path(given)) as content:
            text, _ = decode(content.read(), settings.encoding, Remarks(given))
        query, name, origin = _one_statement(text), Path(given).stem, given
    else:
        name, origin = given, f"Table {given!r} of the database"
    if isinstance(database, os.PathLike) or (isinstance(database, str) and "://" not in database):
        with _sqlite(Path(database).expanduser(), None) as connection:
            query = query or _select(_find(given, _names(connection), str(database)))
            frame = _run_sqlite(connection, query, origin)
    else:
        frame = _through_sqlalchemy(database, query, given, origin)
    return RawTable(name, frame, Remarks(origin), Path())


def read_sqlite(path: Path, content: bytes | None, settings: Settings) -> list[RawTable]:
    """The table that the user names, or else every one. `content` is that of a packed file."""
    with _sqlite(path, content) as connection:
        if (wanted := settings.table or settings.sheet) is not None:
            names = [_find(str(wanted), _names(connection), str(path))]
        elif not (names := _names(connection, views=False)):
            raise InputError(f"{path} is a database without a table. Check the path.")
        tables = []
        for name in names:
            origin = f"{path}, table {name!r}"
            frame = _run_sqlite(connection, _select(name), origin)
            tables.append(RawTable(name, frame, Remarks(origin), path.parent))
        return tables


@contextmanager
def _sqlite(path: Path, content: bytes | None) -> Iterator[sqlite3.Connection]:
    if content is None and not path.is_file():
        raise InputError(f"There is no database {path}. Check the path, or give a URL.")
    address = ":memory:" if content else f"{path.absolute().as_uri()}?mode=ro"
    with (
        damage_explained(str(path), "SQLite file"),
        closing(sqlite3.connect(address, uri=True)) as connection,
    ):
        if content:
            connection.deserialize(content)
        connection.execute("PRAGMA trusted_schema = OFF")
        yield connection


def _names(connection: sqlite3.Connection, *, views: bool = True) -> list[str]:
    rows = connection.execute("SELECT name, type FROM sqlite_master ORDER BY name")
    kinds = ("table", "view") if views else ("table",)
    return [name for name, kind in rows if kind in kinds and not name.startswith("sqlite_")]


def _select(table: str) -> str:
    return 'SELECT * FROM "{}"'.format(table.replace('"', '""'))


def _run_sqlite(connection: sqlite3.Connection, query: str, origin: str) -> pd.DataFrame:
    try:
        cursor = connection.execute(query)
        return _fetched(cursor, [column[0] for column in cursor.description or ()], origin)
    except sqlite3.OperationalError as error:
        raise _refused(origin, error) from error


def _through_sqlalchemy(database: Any, query: str | None, table: str, origin: str) -> pd.DataFrame:
    sql = require("sqlalchemy", extra="sql")
    try:
        with _read_only(sql, database) as connection:
            selection = _select_all(sql, connection, table) if query is None else None
            # A cursor on the server keeps a large result from arriving before it is counted.
            connection.execution_options(stream_results=True)
            if query is None:
                result = connection.execute(selection)
            else:
                result = connection.exec_driver_sql(
                    query, execution_options={"no_parameters": True}
                )
            with result:
                return _fetched(result, list(result.keys()), origin)
    except ModuleNotFoundError as error:
        raise InputError(
            f"The database needs the driver {error.name!r}. Install it, or name another in the "
            "URL, as in postgresql+psycopg://."
        ) from error
    except sql.exc.SQLAlchemyError as error:
        raise _refused(origin, getattr(error, "orig", None) or error) from None


@contextmanager
def _read_only(sql: Any, database: Any) -> Iterator[Any]:
    """A connection whose transaction is never committed."""
    with ExitStack() as stack:
        if isinstance(database, sql.Engine | sql.Connection):
            engine = database.engine
        else:
            try:
                url = sql.make_url(database)
            except (sql.exc.ArgumentError, ValueError):  # whose messages may show the password
                raise InputError(
                    "database= takes a URL such as postgresql://user@host/name, a SQLAlchemy "
                    "engine, or the path of a SQLite file."
                ) from None
            if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
                raise InputError(f"There is no database {url.database}. Check the path.")
            engine = sql.create_engine(url)
            stack.callback(engine.dispose)
        connection = stack.enter_context(engine.connect())
        if engine.dialect.name in _READ_ONLY:
            # An engine that commits each statement would end the transaction at once.
            connection.execution_options(isolation_level="READ COMMITTED")
            connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        elif engine.dialect.name == "sqlite":
            before = int(connection.exec_driver_sql("PRAGMA query_only").scalar())
            connection.exec_driver_sql("PRAGMA query_only = 1")
            stack.callback(connection.exec_driver_sql, f"PRAGMA query_only = {before}")
        yield connection


def _select_all(sql: Any, connection: Any, table: str) -> Any:
    inspector, schema = sql.inspect(connection), None
    names = [*inspector.get_table_names(), *inspector.get_view_names()]
    if table not in names and table.partition(".")[0] in inspector.get_schema_names():
        schema, _, table = table.partition(".")
        names = [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]
    name = sql.quoted_name(_find(table, names, "The database"), quote=True)
    return sql.select(sql.text("*")).select_from(sql.table(name, schema=schema))


def _find(table: str, names: Sequence[str], origin: str) -> str:
    if found := match_names([table], names).get(table):
        return found
    choice = suggest(table, names) if names else "It has none."
    raise InputError(
        f"{origin} has no table {table!r}. {choice} A query starts with SELECT or WITH."
    )


def _one_statement(text: str) -> str:
    ends = (end.end() for end in re.finditer(";", text))
    end = next((end for end in ends if sqlite3.complete_statement(text[:end])), len(text))
    rest = re.sub(r"(?s)--[^\n]*|/\*.*?\*/|[\s;]", "", text[end:])
    if rest or not _QUERY.fullmatch(text):
        raise InputError(
            f"Only one SELECT or WITH statement is run, but the query is {listing([text[:200]])}. "
            "Remove the rest."
        )
    return text[:end].removesuffix(";")


def _fetched(result: Any, names: list[str], origin: str) -> pd.DataFrame:
    rows: list[Any] = []
    while batch := result.fetchmany(_ROWS_AT_ONCE):
        rows += map(tuple, batch)
        limits.enforce_shape(len(rows), len(names), origin)
    return from_objects(pd.DataFrame(rows, columns=names, dtype=object))


def _refused(origin: str, error: BaseException) -> InputError:
    return InputError(
        f"{origin} could not be read: {cause_of(error)}. Check the query and database=; the "
        "database is only ever read."
    )
