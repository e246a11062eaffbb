"""Stages the files of cqlsh's COPY TO as a Cassandra table's history."""

from collections.abc import Iterator

from lakefeed import clock
from lakefeed.cassandra.access.load import FILE_ROWS, ImageLoad, place_images
from lakefeed.cassandra.source.copy_files import read_copy
from lakefeed.cassandra.table.definition import definition_of
from lakefeed.config import Config, Table
from lakefeed.errors import UsageError
from lakefeed.lake.loads import Load
from lakefeed.lake.raw import RawTable
from lakefeed.lake.row_groups import group_by_size
from lakefeed.table.access.export import ExportReader, ExportRequest, StagedRows


class CopyFileReader(ExportReader):
    def __init__(self, config: Config, table: Table, raw: RawTable, request: ExportRequest) -> None:
        if request.taken_ms > clock.now_ms():
            raise UsageError(f"{clock.iso(request.taken_ms)} is in the future.", "Give --taken-at with its zone.")
        self._config, self._table, self._raw, self._request = config, table, raw, request
        self._definition = definition_of(table, raw.store)

    def open_load(self) -> Load:
        place = place_images(self._raw, self._table, "scan", self._request.taken_ms)
        self._load = ImageLoad(self._config, self._table, self._raw, place, self._definition)
        return self._load

    def stage(self, file_bytes: int) -> Iterator[StagedRows]:
        request = self._request
        rows = read_copy(request.path, self._definition, request.options, request.note)
        for images in group_by_size(rows, lambda image: image.size, file_bytes, most_items=FILE_ROWS):
            yield StagedRows(len(images), self._load.write_images(images))

    def final_notes(self) -> list[str]:
        notes = ["The files of COPY TO have no write times and no TTLs, so these rows do not expire."]
        if count := self._raw.state.dead_letters:
            notes.append(f"{self._table.name} has {count:,} dead letters; see `lakefeed dlq list`.")
        return notes
