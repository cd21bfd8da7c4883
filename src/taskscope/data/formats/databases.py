"""Tables and queries, from a SQLite file or through SQLAlchemy. Nothing is ever written."""

import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import pandas as pd

from taskscope.core.errors import InputError, cause_of, explained, listing, suggest
from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.formats import unpacking
from taskscope.data.formats.frames import from_objects
from taskscope.data.formats.raw import RawTable
from taskscope.data.formats.unpacking import MAY_HOLD_PASSWORD
from taskscope.data.names import match_names
from taskscope.data.options import Settings
from taskscope.data.remarks import Remarks

SQLITE_START = b"SQLite format 3\x00"
_QUERY = re.compile(r"(?is)(?:\s++|--[^\n]*+|/\*.*?\*/|\()*+(?:select|with)\b[\s*(].*")
_ROWS_AT_ONCE = 10_000
# The dialects whose servers refuse a write in such a transaction.
_READ_ONLY = ("postgresql", "mysql", "mariadb", "oracle")
_RELATIONS = ("table", "view", "materialized_view", "foreign_table", "temp_table", "temp_view")
_CHECK = "Check the query and database=; the database is only ever read."
_ACCEPTED = (
    "database= takes a URL such as postgresql://user:password@host/name, with %40 for an @ in the "
    "password; a SQLAlchemy engine or connection; or a SQLite file."
)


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
        with unpacking.open_content(Path(given)) as content:
            text, _ = unpacking.decode(content.read(), settings.encoding, Remarks(given))
        query, name, origin = _one_statement(text), Path(given).stem, given
    else:
        name, origin = given, f"Table {given!r} of the database"
    with ExitStack() as stack:
        if isinstance(database, str) and database.startswith("file:"):
            database = stack.enter_context(_sqlite_uri(database))
        elif isinstance(database, os.PathLike | str) and "://" not in str(database):
            database = stack.enter_context(_sqlite(Path(database).expanduser()))
        if isinstance(database, sqlite3.Connection):
            frame = _run_sqlite(database, query, given, origin)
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
            frame = _run_sqlite(connection, None, name, origin)
            tables.append(RawTable(name, frame, Remarks(origin), path.parent))
        return tables


def _sqlite_uri(uri: str) -> Any:
    from urllib.request import url2pathname  # slow to import

    parts = urlsplit(uri)
    options = dict(parse_qsl(parts.query))
    if options.get("mode") == "memory" or parts.path == ":memory:":
        return closing(sqlite3.connect(uri, uri=True))
    return _sqlite(Path(url2pathname(parts.path)), None, options)


@contextmanager
def _sqlite(
    path: Path, content: bytes | None = None, options: dict[str, str] | None = None
) -> Iterator[sqlite3.Connection]:
    if content is None and not os.path.isfile(path):  # noqa: PTH113, as Path may raise
        shown = "of that name" if MAY_HOLD_PASSWORD.search(str(path)) else path
        raise InputError(f"There is no database {shown}. {_ACCEPTED}")
    options = (options or {}) | {"mode": "ro"}
    address = ":memory:" if content else f"{path.absolute().as_uri()}?{urlencode(options)}"
    with (
        unpacking.damage_explained(str(path), "SQLite file"),
        closing(sqlite3.connect(address, uri=True)) as connection,
    ):
        if content:
            # Memory has no WAL mode, which these two bytes of the header switch off.
            connection.deserialize(b"".join([content[:18], b"\1\1", memoryview(content)[20:]]))
        connection.execute("PRAGMA trusted_schema = OFF")
        yield connection


def _names(connection: sqlite3.Connection, schema: str = "main", views: bool = True) -> list[str]:
    listed = f"SELECT name, type FROM {_quoted(schema)}.sqlite_master ORDER BY name"
    kinds = ("table", "view") if views else ("table",)
    rows = connection.execute(listed)
    return [name for name, kind in rows if kind in kinds and not name.startswith("sqlite_")]


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _run_sqlite(connection: Any, query: str | None, table: str, origin: str) -> pd.DataFrame:
    """The query, or else the table. No transaction is begun or ended."""
    errors = sqlite3.OperationalError, sqlite3.ProgrammingError
    with explained(f"{origin} could not be read", _CHECK, *errors), ExitStack() as stack:
        (before,) = connection.execute("PRAGMA query_only").fetchone()
        connection.execute("PRAGMA query_only = 1")
        stack.callback(connection.execute, f"PRAGMA query_only = {before}")
        if query is None:
            schemas = [row[1] for row in connection.execute("PRAGMA database_list")]
            own = [(one, name) for one in schemas for name in _names(connection, one)]
            paths = {name: _quoted(name) for _, name in own}
            if "." in table:
                paths = {".".join(p): ".".join(map(_quoted, p)) for p in own} | paths
            query = f"SELECT * FROM {paths[_find(table, list(paths), 'The database')]}"
        cursor = stack.enter_context(closing(connection.execute(query)))
        return _fetched(cursor, [column[0] for column in cursor.description or ()], origin)


def _through_sqlalchemy(database: Any, query: str | None, table: str, origin: str) -> pd.DataFrame:
    sql, secrets = require("sqlalchemy", extra="sql"), list[str]()
    try:
        with ExitStack() as stack:
            if not isinstance(database, sql.Engine | sql.Connection):
                url = _url(sql, database)
                if url.get_backend_name() == "sqlite":
                    file = url.database or ""
                    uri = f"{file}?{urlencode(url.query)}"
                    opened = _sqlite_uri(uri) if file.startswith("file:") else _sqlite(Path(file))
                    return _run_sqlite(stack.enter_context(opened), query, table, origin)
                database = sql.create_engine(url)
                stack.callback(database.dispose)
            url = database.engine.url
            hidden = (own for key, own in url.query.items() if MAY_HOLD_PASSWORD.search(f"{key}="))
            secrets = [str(secret) for secret in (url.password, *hidden) if secret]
            if database.dialect.name == "sqlite":
                return _run_sqlite(_driver(sql, database, stack), query, table, origin)
            if isinstance(database, sql.Engine):
                database = stack.enter_context(database.connect())
                if database.dialect.name in _READ_ONLY:  # in case it commits each statement
                    database.execution_options(isolation_level="READ COMMITTED")
            # A cursor on the server keeps a large result from arriving before it is counted.
            options = {"stream_results": _begin_reading(database, stack)}
            if query is None:
                selection = _select_all(sql, database, table)
                result = database.execute(selection, execution_options=options)
            else:
                options["no_parameters"] = True
                result = database.exec_driver_sql(query, execution_options=options)
            with result:
                return _fetched(result, list(result.keys()), origin)
    except ModuleNotFoundError as error:
        raise InputError(
            f"The database needs the driver {error.name!r}. Install it, or name another in the "
            "URL, as in postgresql+psycopg://."
        ) from error
    except sql.exc.SQLAlchemyError as error:
        cause = str(getattr(error, "orig", None) or error)
        for secret in secrets:
            cause = cause.replace(secret, "***")
        cause = cause_of(Exception(cause))
        raise InputError(f"{origin} could not be read: {cause}. {_CHECK}") from None


def _url(sql: Any, given: Any) -> Any:
    with suppress(sql.exc.ArgumentError, ValueError):  # whose messages may show the password
        url = sql.make_url(given)
        # After a bare @ in the password, its other part would be shown as the host's name.
        if not (url.password and "@" in f"{url.host}{url.database}"):
            return url
    raise InputError(_ACCEPTED)


def _driver(sql: Any, database: Any, stack: ExitStack) -> Any:
    """SQLite's own connection. In memory an engine has only one, which the user may be using, and
    which SQLAlchemy would roll back when we hand it in."""
    if isinstance(database, sql.Connection):
        return database.connection.dbapi_connection
    if isinstance(database.pool, sql.StaticPool):
        return database.pool.connection.dbapi_connection
    return stack.enter_context(closing(database.raw_connection())).dbapi_connection


def _begin_reading(connection: Any, stack: ExitStack) -> bool:
    """Forbid writes until `stack` closes, which leaves the user's own transaction as it was.

    False if the connection commits each statement, and so can hold no cursor on the server.
    """
    dialect, theirs = connection.dialect.name, connection.in_transaction()
    if not theirs:
        stack.callback(connection.begin().rollback)
    if dialect == "postgresql" and connection.connection.dbapi_connection.autocommit:
        before = connection.exec_driver_sql("SHOW default_transaction_read_only").scalar()
        connection.exec_driver_sql("SET default_transaction_read_only = on")
        stack.callback(connection.exec_driver_sql, f"SET default_transaction_read_only = {before}")
        return False
    if dialect == "postgresql":  # where a query that fails would abort the whole transaction
        stack.callback(connection.begin_nested().rollback)
    if dialect == "postgresql" or (dialect in _READ_ONLY and not theirs):
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
    return True


def _select_all(sql: Any, connection: Any, table: str) -> Any:
    inspector = sql.inspect(connection)
    translated = connection.get_execution_options().get("schema_translate_map") or {}

    def names_in(schema: str | None) -> list[str]:
        names: list[str] = []
        for kind in _RELATIONS:
            with suppress(AttributeError, NotImplementedError):  # not every dialect has each
                lister = getattr(inspector, f"get_{kind}_names")
                names += lister() if schema is None else [] if "temp" in kind else lister(schema)
        return names

    names = names_in(schema := translated.get(None))
    first, _, rest = table.partition(".")
    first = translated.get(first, first)
    if table not in names and first in inspector.get_schema_names():
        schema, table, names = first, rest, names_in(first)
    name = sql.quoted_name(_find(table, names, "The database"), quote=True)
    return sql.select(sql.text("*")).select_from(sql.table(name, schema=schema))


def _find(table: str, names: Sequence[str], origin: str) -> str:
    if found := match_names([table], names).get(table):
        return found
    choice = suggest(table, names) if names else "It has none."
    hint = "A query starts with SELECT or WITH."
    raise InputError(f"{origin} has no table {table!r}. {choice} {hint}")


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
