"""The keys of raw rows, and what is left of a row's event when only its partition stays."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import duckdb
import msgspec
import pyarrow as pa

from lakefeed import sql
from lakefeed.cassandra.cql import binary
from lakefeed.cassandra.cql.types import CqlTable
from lakefeed.cassandra.events.changes import UNKNOWN, CellChange, Form, Order
from lakefeed.cassandra.events.images import Image
from lakefeed.cassandra.events.messages import MessageReader
from lakefeed.debezium.formats.framing import SchemaLookup, Unframer, Unusable, members
from lakefeed.lake.dead_letters import DeadLetter
from lakefeed.lake.erased.hashing import keyed_hash

Key = list[Any]  # a row's, or only its partition's


def key_hashes(connection: duckdb.DuckDBPyConnection, table: CqlTable, secret: str, keys: Sequence[Key]) -> list[bytes]:
    """Of the `row_key` that a load would give each, since the connectors have several spellings of one key."""
    texts = [msgspec.json.encode(_padded(table, encoded(table, key))) for key in keys]
    given = pa.table({"row_key": pa.array(texts, pa.string())})
    return list(sql.over(connection, given, f"SELECT {keyed_hash(secret, ['row_key'])} FROM given")[0].to_pylist())


def write_time(order: bytes, changes: Sequence[CellChange]) -> int:
    """The greatest of a raw row. An image has those of its cells."""
    unpacked = Order.unpack(order)
    if unpacked.form != Form.LOADED:
        return unpacked.written
    return max((cell.written for change in changes for cell in change.cells.values()), default=UNKNOWN)


class RawRowReader:
    """Passes over what cannot be read. Such a row stops the merge, which must not keep other rows from being erased."""

    def __init__(self, table: CqlTable, settings: dict[str, str]) -> None:
        self._table, self._reader = table, MessageReader(table, settings)

    def key(self, order: bytes, text: str) -> Key | None:
        with suppress(Exception):  # whatever a value of the wrong shape leads to
            return self._reader.read_key(order, text)
        return None

    def changes(self, order: bytes, op: str, text: str) -> list[CellChange]:
        with suppress(Exception):
            return self._reader.read(order, op, text)
        return []

    def message_key(self, row_key: bytes) -> Key | None:
        """Of a Kafka record's key, or of an image's."""
        with suppress(Exception):
            if row_key.startswith(b"["):
                return self.image_key(Image(msgspec.json.decode(row_key, type=list[bytes | None]), None))
            return self._reader.read_message_key(row_key)
        return None

    def image_key(self, image: Image) -> Key | None:
        with suppress(Exception):
            return image.decoded_key(self._table)
        return None

    def letter_keys(self, letters: Sequence[DeadLetter], lookup: SchemaLookup) -> list[Key | None]:
        framed = pa.chunked_array([[letter.key() for letter in letters]], pa.binary())
        headers = [letter.headers() for letter in letters]
        bodies = Unframer(lookup).unframe(framed, headers, "key").bodies.to_pylist() if letters else []
        return [self.message_key(body or letter.key() or b"") for letter, body in zip(letters, bodies, strict=True)]

    def only_statics(self, row: dict[str, Any]) -> dict[str, Any] | None:
        """A raw row of one row's key, as a change of its partition alone. None if it changes no static cell."""
        table, order, text = self._table, row["log_order"], row["json_record"]
        size = len(table.partition_key)
        changes = self.changes(order, row["op"], text)
        if not (table.statics and any(len(change.key) == size for change in changes)):
            return None
        if Order.unpack(order).form == Form.LOADED:
            whole = Image.from_json(text)
            cells = {name: cell for name, cell in (whole.cells or {}).items() if name in table.statics}
            image = Image(_padded(table, whole.key[:size]), cells)
            return row | {"row_key": msgspec.json.encode(image.key).decode(), "json_record": image.json().decode()}
        kept = {*(column.name for column in table.partition_key), *table.statics}
        return row | {name: _with_only(row[name], kept) for name in ("row_key", "json_record")}


def encoded(table: CqlTable, key: Key) -> list[bytes]:
    return [binary.encode(column.type, value) for column, value in zip(table.key, key, strict=False)]


def _padded(table: CqlTable, parts: Sequence[bytes | None]) -> list[bytes | None]:
    return [*parts, *[None] * (len(table.key) - len(parts))]


def _with_only(text: str, names: set[str]) -> str:
    try:
        found = members(text.encode())
    except Unusable:
        return ""
    return msgspec.json.encode({name: value if name in names else None for name, value in found.items()}).decode()
