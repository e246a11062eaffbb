"""DuckDB, set up to stay offline and within bounds, and the quoting that keeps names and values text."""

import weakref
from pathlib import Path

import duckdb
import pyarrow as pa

from lakefeed.temp_folders import TempFolder


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def pointer(*names: str) -> str:
    """The JSON path to a member, or to a member of that."""
    return literal("".join("/" + name.replace("~", "~0").replace("/", "~1") for name in names))


def over(connection: duckdb.DuckDBPyConnection, rows: pa.Table, query: str | duckdb.Statement) -> pa.Table:
    """Runs a query that reads `rows` as `given`."""
    connection.register("given", rows)
    try:
        return connection.sql(query).to_arrow_table()
    finally:
        connection.unregister("given")


def connect(memory: int, threads: int | None = None, temp_dir: Path | None = None) -> duckdb.DuckDBPyConnection:
    """Work that passes `memory` bytes spills to a folder that goes with the connection."""
    spill = TempFolder(temp_dir)
    settings: dict[str, str | bool | int | float | list[str]] = {
        "memory_limit": f"{memory}B",
        "temp_directory": str(spill.path),
        "allocator_background_threads": True,  # or freed memory stays with the process
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    connection = duckdb.connect(config=settings | ({"threads": threads} if threads else {}))
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    weakref.finalize(connection, spill.close)
    return connection
