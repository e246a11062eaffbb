"""What applying a mask cannot do. It is refused before anything changes."""

from lakefeed import sql
from lakefeed.debezium.schemas import Schema, unescape
from lakefeed.erase.masking.change import MaskChange, names_by_column, stored_layouts
from lakefeed.erase.stored_table import StoredTable
from lakefeed.errors import TableStopped, UsageError
from lakefeed.lake.erased.record import ErasedKeys
from lakefeed.lake.merged import Manifest, MergedTable
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Floor
from lakefeed.model.types import holds_documents
from lakefeed.replicate.erasing import target_folders
from lakefeed.table.plan import floors_of, version_to_build_on
from lakefeed.table.schema.layouts import Layout
from lakefeed.table.schema.mask_edits import latest_schemas
from lakefeed.table.schema.statements import DISPLACED, read_statements
from lakefeed.transforms.mask import DROPPED, Mask, is_hashable_type
from lakefeed.transforms.typed_columns import DOCUMENT

_BATCH_ROWS = 1000


def require_possible(stored: StoredTable, change: MaskChange) -> None:
    table, raw, merged = stored.table, stored.raw(), MergedTable(stored.store, stored.name).whole()
    schemas = [raw.schema(id) for id in raw.state.schema_ids]
    if stored.holds_documents:
        _require_seen_paths(stored, raw, merged, schemas)
    elif any(not schema.key_only for schema in schemas):
        Mask(table).require_present(name for schema in schemas for name in (*schema.names, *dict(schema.hidden)))
    _require_all_names(stored, raw, change)
    version = version_to_build_on(merged, raw.state)
    manifest = merged.manifest(version) if version else None
    floors = _floors(raw, manifest)
    layouts = [layout for layout in stored_layouts(table, raw, floors) if layout.schema_id]
    for layout in layouts:
        _require_maskable(stored, raw, change, layout)
    if manifest and not all(name in floors and floors[name].order > last for name, last in manifest.through.items()):
        _require_values_as_sent(stored, change, manifest, layouts)
    clear = {name.lower() for schema in schemas for name in change.edits(schema)}
    if change.record.hashes_key or (table.mode == "append" and clear):
        _require_no_erased_keys(stored, raw, clear)
    _require_no_target_keys(stored, change, clear)


def _require_seen_paths(stored: StoredTable, raw: RawTable, merged: MergedTable, schemas: list[Schema]) -> None:
    """It reads the documents only until each path has been seen."""
    mask = Mask(stored.table)
    documents, queries = mask.of_documents(schemas), []
    documents.flattened = any(shard.flattened for shard in raw.state.shards.values())
    if files := raw.files():
        rows = raw.scan(stored.connection, files)
        queries.append(f"SELECT json_record ->> '{DOCUMENT}' FROM {rows} WHERE NOT coalesce(partial, false)")
    if merged.state and (manifest := merged.manifest(merged.state.current)).files:
        name = next(column.name for column in manifest.columns if column.source_name == DOCUMENT)
        queries.append(f"SELECT {sql.identifier(name)} FROM {stored.store.scan(merged.paths_of(manifest.files))}")
    for query in queries:
        for batch in stored.connection.sql(query).to_arrow_reader(_BATCH_ROWS):
            documents.column(batch[0])
            if documents.seen >= mask.hows.keys():
                return
    mask.require_seen(documents)


def _floors(raw: RawTable, manifest: Manifest | None) -> dict[str, Floor]:
    """By shard, the floor below which no row is current."""
    found = {}
    for name, shard in raw.state.shards.items():
        floors = floors_of(shard, read_statements(raw, name, None), None)
        floors += [Floor(manifest.resnapshots[name], 0)] if manifest and name in manifest.resnapshots else []
        if floors:
            found[name] = max(floors, key=lambda floor: max(floor.order, floor.last_covered_order))
    return found


def _require_all_names(stored: StoredTable, raw: RawTable, change: MaskChange) -> None:
    """A former name is masked unasked, unless another column has had it too, or the latest rows still have it."""
    mask = Mask(stored.table)
    latest = {
        unescape(name, stored.table.debezium).lower()
        for shard in raw.state.active_shards.values()
        for schema in latest_schemas(raw, shard)
        for name in schema.names
    }
    for published, names in names_by_column(stored.table, raw).items():
        names = [name for name in dict.fromkeys(names) if DISPLACED not in name]
        hows = {mask.how(name) if name in latest or name == names[-1] else change.how(name) for name in names}
        if len(hows) > 1 and DISPLACED not in published:
            raise UsageError(
                f"A column of {stored.name} has had the names {', '.join(names)}, which `mask` does not treat alike.",
                "Mask it under each of its names, and list those in `mask.optional`.",
            )


def _require_maskable(stored: StoredTable, raw: RawTable, change: MaskChange, layout: Layout) -> None:
    """For rows that may be current."""
    mask = Mask(change.table)
    for name, done in layout.hidden.items():
        if change.how(name) not in (done, DROPPED):
            was = "dropped" if done == DROPPED else "hashed"
            raise TableStopped(
                f"{name!r} of {stored.name} was stored {was}, so the lake lacks the values that its `mask` now needs.",
                f"Put the setting back. Or load the table anew with `lakefeed snapshot {stored.name}`, merge it, and "
                "then apply the mask, which empties the column in the older rows.",
            )
    mask.require_usable_key(schema := raw.schema(layout.schema_id or ""))
    for name in change.columns_made_of(change.edits(schema)) if holds_documents(schema.columns) else ():
        raise UsageError(
            f"The column {name!r} of {stored.name} is made of documents whose members `mask` now hides.",
            "Take it out of `columns` or `transform` and apply the mask, which empties it. Then put it back and merge.",
        )
    for column in layout.columns.values():
        if mask.rule(column.name):
            mask.require_hashable(column)


def _require_values_as_sent(stored: StoredTable, change: MaskChange, manifest: Manifest, layouts: list[Layout]) -> None:
    """The merged table may alone hold a row. If `types` has made 7 of "007", the hash would not be ingest's."""
    for column in manifest.columns:
        may_be_hashed = column.type.kind == "text" and column.name in (manifest.derived or ())
        if may_be_hashed or change.record.columns.get(column.name.lower(), DROPPED) == DROPPED:
            continue
        sent = {layout.columns[column.name].type.kind for layout in layouts if column.name in layout.columns}
        is_respelt = "uint64" in sent if column.type.kind == "text" else "text" in sent
        if is_respelt or not is_hashable_type(column.type):
            raise TableStopped(
                f"The merged table holds {column.name!r} of {stored.name} as {column.type}, which is not how the "
                "source spells it, so its hashes would not be those of ingest.",
                f"Load the table anew with `lakefeed snapshot {stored.name}`, merge it, and then apply the mask.",
            )


def _require_no_erased_keys(stored: StoredTable, raw: RawTable, clear: set[str]) -> None:
    """They are known by a hash of the values as they were stored."""
    columns = (column for key in ErasedKeys(raw, raw.state).index.keys for column in key.columns)
    if name := next((name for column in columns for name in column.names if name.lower() in clear), None):
        raise TableStopped(
            f"The erased rows of {stored.name} are recognised by {name!r}. Once that is masked, they could come back.",
            f"Leave the column out of `mask`, or start anew with `lakefeed drop {stored.name}` once Kafka no longer "
            "holds the erased rows.",
        )


def _require_no_target_keys(stored: StoredTable, change: MaskChange, clear: set[str]) -> None:
    """A ledger names each row by the source's key and the target's, and needs those to delete it there."""
    settings = {target.label: target for target in stored.table.targets}
    names = names_by_column(stored.table, stored.raw())
    clear = clear | {published.lower() for published, own in names.items() if clear.intersection(own)}
    for folder in target_folders(stored.store, stored.table):
        progress, target = folder.read(), settings.get(folder.label)
        key = [*target.store.partition_key, *(target.sort_key or ())] if target else progress.columns
        # A typed column that was made of a masked member has left the config by now.
        is_gone = stored.holds_documents and not {*names, *stored.table.columns}.issuperset(key)
        if progress.segments and (change.record.hashes_key or is_gone or clear.intersection(map(str.lower, key))):
            raise TableStopped(
                f"The target {folder.label} {'knows' if target else 'may know'} the rows of {stored.name} by a column "
                "that `mask` now hides, and so does its ledger.",
                f"Stop replicating to it, delete its table and {stored.store.url(folder.path)}, and apply the mask. "
                "`lakefeed replicate` then fills it anew.",
            )
