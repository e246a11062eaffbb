"""Reads a collection out of the files of mongodump or mongoexport."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lakefeed.config import Table
from lakefeed.connectors.mongodb.bson_values import values_of
from lakefeed.connectors.mongodb.documents import ID, parse
from lakefeed.connectors.mongodb.rows import DEFINITION, DocumentRows
from lakefeed.exports.files import BLOCK_BYTES, ExportBatch, ExportFile, list_files
from lakefeed.exports.keys import RepeatedKeyCheck
from lakefeed.exports.options import ExportError
from lakefeed.temp_folders import TempFolder

_DUMPED = re.compile(r"\.bson(\.gz)?$")
_ARCHIVE = b"\x6d\xe2\x99\x81"
_LARGEST_DOCUMENT = 17 << 20
# It captures a bare integer. Canonical Extended JSON has those only in the wrappers that it skips.
_TOKEN = re.compile(
    rb'"\$timestamp"\s*:\s*\{[^}]*\}|"\$m(?:in|ax)Key"\s*:\s*1|"[^"\\]*(?:\\.[^"\\]*)*"|\d+[.eE][\d.eE+-]+|(\d+)'
)
_FORMATS = "Give the .bson file of mongodump, or the output of mongoexport --jsonFormat=canonical, plain or gzipped."


def read_documents(path: Path, table: Table, captured: str, temp_dir: Path | None) -> Generator[pa.Table, None, None]:
    """See `Connector.read_export`."""
    rows, total = DocumentRows(table, captured), 0
    files = _files_of(path, captured)
    with closing(TempFolder(temp_dir)) as folder, closing(RepeatedKeyCheck(DEFINITION.key, folder.path)) as keys:
        yield pa.table(rows.batch([]))
        for file in files:
            is_bson = _is_bson(file)
            for group in _in_groups(_bson_documents(file) if is_bson else _lines(file)):
                numbers = np.array([number for number, _ in group])
                batch = pa.table(rows.batch(_document(file, *own, is_bson) for own in group))
                keys.add(batch, ExportBatch(file, {}, numbers, "row" if is_bson else "line"))
                total += len(batch)
                yield batch
        keys.finish()
    if not total and not (files and all(map(_has_metadata, files))):
        raise ExportError(
            f"{path} is empty, as a failed export would be.",
            "If the collection has no documents, give the folder of its mongodump, or load it from `source`.",
        )


def _files_of(path: Path, captured: str) -> list[ExportFile]:
    """mongodump writes database/collection.bson, beside other collections and their metadata."""
    files = list_files(path)
    dumped = [file for file in files if _DUMPED.search(file.path.name)]
    if not dumped or path.is_file():
        return files
    database, _, collection = captured.partition(".")
    named = [file for file in dumped if _DUMPED.sub("", file.path.name) == collection]
    if len(named) > 1:
        named = [file for file in named if file.path.parent.name == database]
    if len(named) != 1:
        raise ExportError(f"{path} has no single dump of {captured}.", "Give --from the collection's .bson file.")
    return named


def _has_metadata(file: ExportFile) -> bool:
    name, count = _DUMPED.subn(r".metadata.json\1", file.path.name)
    return bool(count) and file.path.with_name(name).exists()


def _is_bson(file: ExportFile) -> bool:
    """BSON starts with a length whose last byte no text has."""
    with file.open() as stream:
        start = stream.read(4)
    if start == _ARCHIVE:
        raise ExportError(f"{file.path} is an archive of mongodump.", "Dump with --out instead of --archive.")
    return len(start) == 4 and int.from_bytes(start, "little") <= _LARGEST_DOCUMENT


def _bson_documents(file: ExportFile) -> Iterator[tuple[int, bytes]]:
    with file.open() as stream:
        for number, start in enumerate(iter(lambda: stream.read(4), b""), 1):
            length = min(int.from_bytes(start, "little"), _LARGEST_DOCUMENT)
            yield number, start + stream.read(max(length - 4, 0))


def _lines(file: ExportFile) -> Iterator[tuple[int, bytes]]:
    with file.open() as stream:
        yield from ((number, line) for number, line in enumerate(stream, 1) if line.strip())


def _in_groups(records: Iterator[tuple[int, bytes]]) -> Iterator[list[tuple[int, bytes]]]:
    group, size = [], 0
    for record in records:
        group.append(record)
        if (size := size + len(record[1])) >= BLOCK_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _document(file: ExportFile, number: int, data: bytes, is_bson: bool) -> dict[str, Any]:
    try:
        document = next(values_of(data)) if is_bson else parse(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError:
        document = None
    if not isinstance(document, dict) or ID not in document:
        if is_bson:
            raise ExportError(f"{file.path}, document {number}: it is cut short or damaged.", "Copy or dump it again.")
        raise ExportError(
            f"{file.path}, line {number}: this is not one whole document with an `_id`.",
            f"{_FORMATS} Leave out --jsonArray, --pretty and --type=csv.",
        )
    if not is_bson and any(_TOKEN.findall(data)):
        raise ExportError(
            f"{file.path}, line {number}: relaxed Extended JSON does not say which type an integer has.", _FORMATS
        )
    return document
