"""Puts images of rows into raw, above the changes that their read has seen."""

import uuid
from collections.abc import Sequence
from typing import Literal

import msgspec
import pyarrow as pa

from lakefeed import clock
from lakefeed.cassandra.cql.scalars import UnfitForLake
from lakefeed.cassandra.cql.types import CqlTable
from lakefeed.cassandra.events.changes import SOURCE, Order
from lakefeed.cassandra.events.images import NULL_KEY, Image
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError
from lakefeed.lake.dead_letters import DeadLetter, write_letters
from lakefeed.lake.loads import Load, LoadPlace, shard_named
from lakefeed.lake.raw import FileChanges, RawFile, RawTable
from lakefeed.lake.raw_state import RawState
from lakefeed.model.types import Definition

FILE_ROWS, FILE_BYTES = 20_000, 16 << 20
_CLOCK_SKEW_MS = 60_000


def place_images(
    raw: RawTable, table: Table, kind: Literal["scan", "repair"], taken_ms: int | None = None
) -> LoadPlace:
    """For a read that begins now, or that began at `taken_ms`.

    It sees what the connector had sent by then. That is sure of all that is ingested, and of the rest only as far as
    the two clocks agree.
    """
    raw.refresh()
    now, state = clock.now_ms(), raw.state
    known = [log.unplaced_ms for log in state.logs.values()]
    known += [Order.unpack(floor.order).sent_ms for shard in state.shards.values() for floor in shard.floors]
    covered_ms = min(now, max([now - _CLOCK_SKEW_MS, *known])) if taken_ms is None else taken_ms
    order, id = Order.of_read(covered_ms, now).pack(), f"load{uuid.uuid4().hex[:12]}"
    generation = state.generation if raw.exists else ""
    return LoadPlace(kind, shard_named(raw, table, None), order, taken_ms or now, generation, id, not table.topics)


def problem_of(image: Image, table: CqlTable) -> str | None:
    """Why the lake can have no row for an image."""
    try:
        image.changes(table)
    except UnfitForLake as cause:
        return str(cause)
    except (ValueError, IndexError):
        return "a value is not valid for its type"
    return NULL_KEY if image.is_static(table) else None


class ImageLoad(Load):
    rows_take_load_time = False

    def __init__(self, config: Config, table: Table, raw: RawTable, place: LoadPlace, definition: CqlTable) -> None:
        columns = tuple(column.declared() for column in definition.columns)
        super().__init__(config, table, raw, place, Definition(columns, tuple(c.name for c in definition.key)))
        self._definition = definition

    def write_images(self, images: Sequence[Image]) -> list[RawFile]:
        """Stages them. Those that the lake cannot hold wait in the load's folder to become dead letters."""
        table, usable, unusable = self._definition, [], []
        for image in images:
            if problem := problem_of(image, table):
                unusable.append((image, problem))
            # Its static cells belong to the rows that the partition gets later.
            if not problem or (problem == NULL_KEY and image.is_static(table) and _decodes(image, table)):
                usable.append(image)
        if unusable and self.place.kind != "repair":
            self._raw.store.write_document(f"{self.folder}/unusable/{uuid.uuid4().hex}.json", unusable)
        files = []
        for op, part in (
            ("r", [i for i in usable if i.cells is not None]),
            ("d", [i for i in usable if i.cells is None]),
        ):
            if part:
                keys = pa.array([msgspec.json.encode(image.key) for image in part], pa.string())
                texts = pa.array([image.json() for image in part], pa.string())
                # No row replaces another by being later, so none is ever folded away.
                rows = pa.table({"row_key": keys, "json_record": texts, "partial": pa.repeat(True, len(part))})
                files.append(self._stage(rows, op, self._schema.id))
        return files

    def commit(self, files: Sequence[RawFile], complete: bool = True) -> None:
        raw, place = self._raw, self.place
        raw.refresh()
        if (shard := raw.state.shards.get(place.shard)) and any(
            order > place.order for order in (shard.expired, *(floor.order for floor in shard.floors))
        ):
            self.abandon()
            raise LakefeedError(
                f"The lake holds history of {raw.name} from after {clock.iso(place.taken_ms)}.", "Load newer rows."
            )
        if place.kind != "repair":
            self._replace_dead_letters()
        super().commit(files, complete)

    def _replace_dead_letters(self) -> None:
        raw, files, count = self._raw, [], 0
        for entry in raw.store.list(f"{self.folder}/unusable"):
            if entry.path.endswith(".json"):
                unusable = raw.store.read_document(entry.path, list[tuple[Image, str]]) or []
                files.append(write_letters(raw, [self._letter(count + at, *item) for at, item in enumerate(unusable)]))
                count += len(unusable)

        def replace(state: RawState) -> FileChanges | None:
            before, state.dead = state.dead, [file for file in state.dead if SOURCE not in file.offsets] + files
            return FileChanges() if before != state.dead else None

        raw.update(replace)

    def _letter(self, number: int, image: Image, cause: str) -> DeadLetter:
        position = {"topic": SOURCE, "partition": 0, "offset": number, "timestamp_ms": self.place.taken_ms}
        parts = {"key": msgspec.json.encode(image.key), "value": image.json(), "headers": [], "cause": cause}
        return DeadLetter(position | parts)


def _decodes(image: Image, table: CqlTable) -> bool:
    try:
        return bool(image.changes(table))
    except ValueError:
        return False
