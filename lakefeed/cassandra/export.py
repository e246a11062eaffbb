"""`snapshot --from` for a Cassandra table: its history from the files of COPY TO."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from lakefeed import clock
from lakefeed.cassandra.events.images import Image
from lakefeed.cassandra.source.copy_files import read_copy
from lakefeed.cassandra.table.definition import definition_of
from lakefeed.cassandra.table.load import FILE_BYTES, FILE_ROWS, ImageLoad, place_images
from lakefeed.config import Config, Table
from lakefeed.errors import UsageError
from lakefeed.exports import ExportOptions
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.lake.store import Store


def load_copy(
    config: Config,
    table: Table,
    path: Path,
    taken_ms: int,
    shard: str | None,
    options: ExportOptions,
    note: Callable[[str], None],
    progress: Callable[[int], None],
) -> int:
    if shard is not None:
        raise UsageError(f"{table.name} has no shards.", "Leave --shard out.")
    if taken_ms > clock.now_ms():
        raise UsageError(f"{clock.iso(taken_ms)} is in the future.", "Give --taken-at with its zone.")
    raw = RawTable(Store(config.lake), table.name)
    definition = definition_of(table, raw.store)
    load = ImageLoad(config, table, raw, place_images(raw, table, "scan", taken_ms), definition)
    files: list[RawFile] = []
    rows = 0
    try:
        for images in _gathered(read_copy(path, definition, options, note)):
            files += load.write_images(images)
            progress(rows := rows + len(images))
        load.commit(files)
    finally:
        load.abandon()
    note("The files of COPY TO have no write times and no TTLs, so these rows do not expire.")
    if raw.state.dead_letters:
        note(f"{table.name} has {raw.state.dead_letters:,} dead letters; see `lakefeed dlq list`.")
    return rows


def _gathered(images: Iterable[Image]) -> Iterator[list[Image]]:
    held, size = list[Image](), 0
    for image in images:
        held.append(image)
        if (size := size + image.size) > FILE_BYTES or len(held) >= FILE_ROWS:
            yield held
            held, size = [], 0
    yield held
