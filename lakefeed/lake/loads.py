"""Puts rows that were read from an export or from the source into raw, at one place in the database's order.

Such a *load* has three steps: its place is noted, its rows are staged as files, and one commit adds them all. From
then on they are changes like any other: the current rows show them, and a rollback can rebuild from them.
"""

import threading
import uuid
from collections.abc import Sequence
from typing import ClassVar, Literal, Self

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from lakefeed import clock, sql
from lakefeed.config import Config, Table
from lakefeed.debezium.order import Log, order_bytes
from lakefeed.debezium.order.marks import Mark
from lakefeed.debezium.schemas import Schema
from lakefeed.errors import LakefeedError, UsageError
from lakefeed.lake import paths
from lakefeed.lake.applied_mask import require_applied_mask, require_not_being_masked, still_applied
from lakefeed.lake.erased.reach import LoadMoment
from lakefeed.lake.erased.record import ErasedKeys
from lakefeed.lake.erased.staged import StagedRows
from lakefeed.lake.plain_values import plain
from lakefeed.lake.raw import FILE_SCHEMA, FileChanges, RawFile, RawTable, numbered_orders
from lakefeed.lake.raw_state import Floor, RawState, SchemaSpan, Shard
from lakefeed.lake.written_under import record_config, require_same_identity
from lakefeed.model.position import LogPosition
from lakefeed.model.types import DOCUMENT_COLUMN, Definition, holds_documents
from lakefeed.transforms.mask import Mask

_SQL_MEMORY = 256 << 20
_CLOCK_SKEW_MS = 1000
_KEPT_SCANS = 100

LoadKind = Literal["export", "scan", "repair"]


class LoadPlace(Struct, frozen=True):
    """Where a load's rows go in a shard's order. It can be stored, to resume the load later."""

    kind: LoadKind  # an export or a scan replaces all earlier rows; a repair only those that it holds
    shard: str
    order: bytes  # a change above this beats the loaded row
    taken_ms: int  # the rows are the source's as of this time, or later
    generation: str  # of the raw table, which a reset changes; empty if there was none yet
    id: str
    guessed: bool = False  # no shard was named, and no event has shown the table's own yet
    erasures: int = 0  # how many the table had had

    @property
    def moment(self) -> LoadMoment:
        return LoadMoment(self.kind == "export", self.generation, self.order, self.taken_ms, self.erasures)

    def belongs_to(self, state: RawState) -> bool:
        """False if the table was reset after the place was noted."""
        return self.generation in ("", state.generation)


def new_place(raw: RawTable, kind: LoadKind, *, shard: str, order: bytes, taken_ms: int, guessed: bool) -> LoadPlace:
    generation = raw.state.generation if raw.exists else ""
    erasures = ErasedKeys(raw, raw.state).index.erasures
    return LoadPlace(kind, shard, order, taken_ms, generation, f"load{uuid.uuid4().hex[:12]}", guessed, erasures)


def shard_named(raw: RawTable, table: Table, name: str | None, index: int | None = None) -> str:
    """The lake's name for a shard. `name` is that name or its end, such as database.table, or None for the only shard.

    Several servers may hold tables of one name. `index` then tells them apart: it is the place of the source's URL in
    `source`, and `topics` must be in the same order.
    """
    # A retired shard is loaded again only under its whole name.
    shards = {own: shard for own, shard in raw.state.shards.items() if own == name or not shard.is_retired}
    topics = [topic for topic in table.topics if not topic.startswith("^") and not raw.state.is_retired(topic)]
    if name is None:
        if len(shards) > 1 or len(topics) > 1:
            raise UsageError(
                f"{table.name} has several shards.", f"Name one with --shard: {', '.join(shards or topics)}."
            )
        return next(iter(shards), None) or next(iter(topics), table.name)
    known = {own: [own, shard.source or ""] for own, shard in shards.items()}
    known |= {
        topic: [topic]
        for topic in topics
        if not any(shard.topic == topic for shard in shards.values()) and topic not in known
    }
    found = [own for own, names in known.items() if any(f".{full}".endswith(f".{name}") for full in names)]
    if len(found) > 1 and index is not None and len(topics) == len(table.source):
        found = [own for own in found if topics[index] in (own, own in shards and shards[own].topic)]
    if len(found) > 1:
        raise UsageError(
            f"{name} could be any of the shards {', '.join(found)}.",
            "Give the whole name, or list `source` and `topics` in the same order.",
        )
    if not found and len(shards) == 1 and index is not None and len(table.source) == 1 and "*" not in table.source[0]:
        return next(iter(shards))  # the one source is the one shard, whatever the connector calls it
    return found[0] if found else name


def place_export(config: Config, raw: RawTable, table: Table, shard_name: str | None, taken_ms: int) -> LoadPlace:
    """Just after the last event whose source time and connector time are both at or before `taken_ms`."""
    name = shard_named(raw, table, shard_name)
    shard = raw.state.shards.get(name, Shard())
    if taken_ms > clock.now_ms() + 60_000:
        raise UsageError(
            f"{clock.iso(taken_ms)} is in the future.", "Give --taken-at with its zone, as in 2026-01-31T02:00Z."
        )
    if taken_ms < max([shard.expired_ms, *(floor.source_ms for floor in shard.floors if floor.loaded)]):
        raise UsageError(
            f"The lake holds history of {table.name} from after {clock.iso(taken_ms)}.", "Load a newer export."
        )
    last = max([shard.expired, _events_around(config, raw, name, taken_ms)[0]])
    order = order_bytes.load_after(last, clock.now_ms())
    guessed = shard_name is None and shard.topic is None
    return new_place(raw, "export", shard=name, order=order, taken_ms=taken_ms, guessed=guessed)


def place_read(
    raw: RawTable,
    shard_name: str,
    kind: Literal["scan", "repair"],
    candidates: Sequence[LogPosition],
    time_ms: int,
    replica: bool = False,
) -> LoadPlace:
    """At the server's position in its log, which must be noted before the rows are read.

    A replica has `candidates` in several logs. `shard_name` comes from `shard_named`.
    `raw` must have been read before the position was noted.
    """
    shard = raw.state.shards.get(shard_name, Shard())
    log = raw.state.logs.get(shard.log, Log())
    position = log.safest(list(candidates)) if candidates else 0
    above = log.known_above(position, raw.state.last_load(shard.log)) if shard.log in raw.state.logs else None
    if candidates and not replica and above:
        log = _with_new_epoch(raw, shard.log, above, position, time_ms)
    # Without positions only time is left, and a replica's clock says nothing of its lag.
    sent_ms = 0 if replica else min(time_ms, clock.now_ms()) - _CLOCK_SKEW_MS
    if log.placed_ms > log.unplaced_ms:
        sent_ms = max(time_ms, log.placed_ms) if not replica else time_ms
    at = log.place_of_load(position, sent_ms, time_ms if replica else None)
    found = order_bytes.load_after(order_bytes.first_at(at), clock.now_ms())
    if found < max([shard.delete_horizon, *(max(floor.order, floor.last_covered_order) for floor in shard.floors)]):
        raise LakefeedError(
            f"The server is behind what the lake already holds of {raw.name}, or its log is not the connector's.",
            "Point `source` at the server that the connector reads, or wait for the replica.",
        )
    return new_place(raw, kind, shard=shard_name, order=found, taken_ms=time_ms, guessed=False)


def _with_new_epoch(raw: RawTable, log_name: str, above: Mark, position: int, time_ms: int) -> Log:
    """The server's log ends below changes that the lake holds, so it is another log, which no event has shown yet."""
    known = len(raw.state.logs[log_name].epochs)

    def begin(state: RawState) -> FileChanges | None:
        log = state.logs.get(log_name, Log())
        if len(log.epochs) != known:
            return None  # an event has shown it meanwhile
        log.begin_epoch(above, position, time_ms)
        return FileChanges()

    raw.update(begin)
    return raw.state.logs.get(log_name, Log())


def _events_around(config: Config, raw: RawTable, shard: str, taken_ms: int) -> tuple[bytes, bytes | None]:
    """The order of the shard's last event from up to `taken_ms`, and that of the next event."""
    with sql.connect(_SQL_MEMORY, temp_dir=config.merge.temp_dir) as connection:
        rows = f"FROM {raw.scan(connection, raw.files())} WHERE shard = ?"
        # A connector whose clock is behind gives later changes too early a time, which the source's own time shows.
        by_then = f"SELECT max(log_order) {rows} AND greatest(ts_ms, source_ts_ms) <= ?"
        ((last,),) = connection.execute(by_then, [shard, taken_ms]).fetchall()
        later = connection.execute(f"SELECT min(log_order) {rows} AND log_order > ?", [shard, last or b""]).fetchall()
        return last or b"", later[0][0]


class Load:
    """Nothing shows until `commit`. `write` may be called from several threads.

    `folder` is the load's own, for savepoints. While it exists, compaction spares the staged files. A `with` block
    abandons the load unless it was committed; one that a later run is to resume is ended by `close` instead.
    """

    # The rows count as changed at the time of the load. If not, their values bring their own write times.
    rows_take_load_time: ClassVar[bool] = True

    def __init__(
        self,
        config: Config,
        table: Table,
        raw: RawTable,
        place: LoadPlace,
        definition: Definition,
        present: Sequence[str] = (),
    ) -> None:
        """`present` names the columns that the rows have, if not all. The others take their default."""
        self.place, self.folder = place, paths.load(table.name, place.id)
        self._config, self._table, self._raw = config, table, raw
        self._appends, self._numbered, self._numbering = table.mode == "append", 0, threading.Lock()
        require_same_identity(table, raw.state)
        require_not_being_masked(raw)
        if place.kind == "repair":
            require_applied_mask(table, raw.state)
        self._applied_mask = raw.state.applied_mask
        self._day = clock.day_of(place.taken_ms, config.timezone)
        key = () if self._appends else tuple(table.primary_key) or definition.key
        if not (key or self._appends):
            raise UsageError(
                f"{table.name} has no key.", "Name unique columns in `primary_key`, or set `mode: append`."
            )
        names = tuple(column.name for column in definition.columns if not present or column.name in present)
        self._schema = Schema(names, key, definition.columns, loaded=True)
        self._mask = Mask(table) if table.mask else None
        self._documents = None
        if self._mask:
            if holds_documents(definition.columns):
                self._documents = self._mask.of_documents(map(raw.schema, raw.state.schema_ids))
            elif place.kind != "repair":  # A repair has only the columns that the lake has.
                self._mask.require_present(column.name for column in definition.columns)
            self._schema = self._mask.schema(self._schema)
        self._connection = sql.connect(_SQL_MEMORY, 1, config.merge.temp_dir)
        self._staged = StagedRows(raw, self._connection, place.shard, place.moment, self._schema)
        self._latest, self._refreshing = RawTable(raw.store, raw.name), threading.Lock()  # `raw` stays as it was read
        raw.store_schema(self._schema)  # An erasure needs it to read what is staged.
        raw.store.write_document(paths.load_place(self.folder), place)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abandon()

    def write(self, rows: pa.Table, deleted: bool = False) -> list[RawFile]:
        """Stages typed rows. Those of a repair that are `deleted` need only their key."""
        if not len(rows):
            return []
        rows = self._masked(rows, deleted)
        types = {column.name: column.type for column in self._schema.columns}
        numbered = {name: f"c{at}" for at, name in enumerate(rows.column_names)}

        def as_json(names: Sequence[str]) -> str:
            pairs = (f"{sql.literal(name)}, {plain(numbered[name], types[name])}" for name in names)
            return f"CAST(json_object({', '.join(pairs)}) AS VARCHAR)"

        names = self._schema.key if deleted else self._schema.names
        with self._connection.cursor() as cursor:
            cursor.register("loaded", rows.rename_columns(list(numbered.values())))
            query = f"SELECT {as_json(self._schema.key)} AS row_key, {as_json(names)} AS json_record FROM loaded"
            texts = cursor.sql(query).to_arrow_table()
        op, state = "d" if deleted else "r", self._latest_state()
        if state.erased_keys:
            texts = texts.filter(self._staged.kept(state, texts.append_column("op", pa.repeat(op, len(texts)))))
        files = [self._stage(texts, op, self._schema.id)] if len(texts) else []
        # An erasure that came meanwhile may have missed the file.
        return files if self._latest_state().purges == state.purges else self.without_erased_rows(files)

    def without_erased_rows(self, files: Sequence[RawFile]) -> list[RawFile]:
        """The staged files as they are now, since an erasure may have replaced some."""
        return self._cleaned(self._latest_state(), files)

    @property
    def has_had_erasures(self) -> bool:
        return bool(self._latest_state().erased_keys)

    def is_erased(self, key: Sequence[str | None]) -> bool:
        """Whether a key, with its values as text, is of a row that this load must leave out."""
        state, text = self._latest_state(), msgspec.json.encode(dict(zip(self._schema.key, key, strict=False))).decode()
        row = pa.table({"op": ["r"], "row_key": [text], "json_record": [text]})
        return bool(state.erased_keys) and not self._staged.kept(state, row)[0]

    def commit(self, files: Sequence[RawFile], complete: bool = True) -> None:
        """`complete` says that the shard now equals its source, which makes up for records lost before the load."""
        raw, place, staged, ending = self._raw, self.place, self.without_erased_rows(files), []
        if self._documents and not files:
            self._schema = replace(self._schema, unproven=True)
            raw.store_schema(self._schema)
        if place.kind != "repair":  # For readers of raw, the history that is replaced ends in a truncate.
            nothing = pa.nulls(1, pa.string())
            ending = [self._stage(pa.table({"row_key": nothing, "json_record": nothing}), "t", None)]

        def add(state: RawState) -> FileChanges | None:
            if not place.belongs_to(state) or raw.store.read(paths.load_place(self.folder)) is None:
                raise LakefeedError(f"{raw.name} was reset, or the load was left too long.", "Start it again.")
            staged[:] = self._cleaned(state, staged)
            files = [*staged, *ending]
            if files and files[0].path in {file.path for file in raw.files()}:
                return None  # committed just before a kill
            require_same_identity(self._table, state)
            self._require_no_mask_since(state)
            state.applied_mask = still_applied(self._table, state)
            if self._appends:
                record_config(self._config, self._table, raw, state)
            name = next((own for own in state.shards if f".{own}".endswith(f".{place.shard}")), place.shard)
            if place.shard not in state.shards and (name != place.shard or (place.guessed and state.shards)):
                raise LakefeedError(f"The first events of {raw.name} came during the load.", "Start it again.")
            shard = state.shards.setdefault(place.shard, Shard())
            if files and place.order < shard.delete_horizon:  # its rows could bring back one that was deleted since
                raise LakefeedError(f"Changes of {raw.name} that follow the load have expired.", "Start it again.")
            self._record_in(shard, bool(files), complete)
            if place.kind != "export" and self.rows_take_load_time:
                state.scans = [*state.scans, (place.taken_ms, clock.now_ms())][-_KEPT_SCANS:]
            return FileChanges(files, new_paths=self._staged.note_new_rows(state, staged) if state.erased_keys else [])

        raw.update(add)
        self.abandon()

    def abandon(self) -> None:
        """Ends the load for good. The next compaction removes the staged files that no commit names."""
        self._raw.store.delete_folder(self.folder)
        self.close()

    def close(self) -> None:
        """Frees the memory, and keeps what is staged."""
        self._connection.close()

    def _masked(self, rows: pa.Table, deleted: bool) -> pa.Table:
        if self._mask and self._documents and not deleted:
            at = rows.column_names.index(DOCUMENT_COLUMN.name)
            rows = rows.set_column(at, DOCUMENT_COLUMN.name, self._documents.column(rows[at]))
            self._mask.require_seen(self._documents)
        return self._mask.rows(rows) if self._mask else rows

    def _latest_state(self) -> RawState:
        with self._refreshing:
            self._latest.refresh()
            self._require_no_mask_since(self._latest.state)
            return self._latest.state

    def _require_no_mask_since(self, state: RawState) -> None:
        if not state.applied_mask.items() <= self._applied_mask.items():
            raise LakefeedError(f"A mask was applied to {self._raw.name} during the load.", "Start it again.")

    def _cleaned(self, state: RawState, files: Sequence[RawFile]) -> list[RawFile]:
        if not state.erased_keys:
            return list(files)
        found = [self._staged.cleaned(state, file) for file in files]
        if None in found:
            self._raw.store.delete_folder(self.folder)
            raise LakefeedError(f"An erasure has removed rows that were staged for {self._raw.name}.", "Start again.")
        return [file for file in found if file and file.rows]

    def _record_in(self, shard: Shard, has_rows: bool, complete: bool) -> None:
        place = self.place
        if has_rows:
            span = shard.schemas.setdefault(self._schema.id, SchemaSpan(place.order, place.order, place.taken_ms))
            last = place.order + (self._numbered.to_bytes(8) if self._appends else b"")
            span.first, span.last = min(span.first, place.order), max(span.last, last)
        if place.kind != "repair":
            floor = Floor(place.order, place.taken_ms, loaded=True)
            if place.kind == "export":
                floor.taken_ms = place.taken_ms
                floor.last_covered_order, floor.later = _events_around(
                    self._config, self._raw, place.shard, place.taken_ms
                )
            shard.floors.append(floor)
            shard.guessed = place.guessed
        elif has_rows:
            shard.repaired = Floor(place.order, place.taken_ms)
        if complete:
            shard.loaded_ms = max(shard.loaded_ms, place.taken_ms)
            shard.full_load_times_ms = sorted({*shard.full_load_times_ms, place.taken_ms})[-100:]
            shard.first_loaded_ms = min(shard.first_loaded_ms or place.taken_ms, place.taken_ms)

    def _stage(self, texts: pa.Table, op: str, schema_id: str | None) -> RawFile:
        """`texts` has the columns of a raw file that differ from row to row."""
        place = self.place
        constants = {"op": op, "ts_ms": place.taken_ms, "source_ts_ms": place.taken_ms, "shard": place.shard}
        constants |= {"log_order": place.order, "schema_id": schema_id, "partial": False}
        repeat_first = np.zeros(len(texts), np.int32)
        columns = [
            texts[item.name]
            if item.name in texts.column_names
            else pa.array([constants.get(item.name)], item.type).take(repeat_first)
            for item in FILE_SCHEMA
        ]
        if self._appends and schema_id:
            with self._numbering:
                first, self._numbered = self._numbered, self._numbered + len(texts)
            at = FILE_SCHEMA.get_field_index("log_order")
            columns[at] = numbered_orders(columns[at], first)
        return self._raw.write(self._day, [pa.table(columns, FILE_SCHEMA)], place.id)
