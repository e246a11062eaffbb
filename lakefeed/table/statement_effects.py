"""What the schema-change topic's statements did to a shard's rows: which emptied it, and which leave it unknown."""

from lakefeed import clock
from lakefeed.connectors import connector_for
from lakefeed.connectors.schema_changes import UnloggedChange
from lakefeed.debezium.order import order_bytes
from lakefeed.errors import TableStopped
from lakefeed.lake.raw_state import Floor, Shard
from lakefeed.remedies import WITHOUT_SOURCE, RepairShards
from lakefeed.table.schema.statements import Statement

_STATEMENT_TIME_STEP_MS = 1000  # a statement's source time is in whole seconds


class RowsUnknown(TableStopped):
    """Only the source can say what some rows are. A load mends them from its own time on, and for no earlier day."""


def emptying(shard: Shard, statements: list[Statement], cutoff_ms: int | None) -> list[Floor]:
    """A floor for each statement that emptied the table.

    A DROP alone may be the first half of a swap, so it is the CREATE after it that counts.
    """
    return [
        Floor(item.order, item.source_ms)
        for previous, item in zip([None, *statements], statements, strict=False)
        if (item.action == "truncate" or _makes_again(previous, item)) and not _is_exported(shard, item, cutoff_ms)
    ]


def unknown_rows(
    table: str, shard: Shard, statements: list[Statement], floor: Floor | None, cutoff_ms: int | None
) -> RowsUnknown | None:
    """The stop for the last statement that changed rows with no row event, unless a load has made up for it."""
    for item in reversed(statements):
        if floor and item.order <= floor.order:
            return None
        change = _unlogged(shard, item)
        if change and _matters(shard, item, change) and not _is_made_up_for(shard, item, cutoff_ms):
            source = ".".join(shard.captured[1:])
            database = connector_for(item.dialect).ddl.title
            return RowsUnknown(
                f"{change.statement} at {clock.iso(item.source_ms)} changed the rows of {source}, "
                f"and {database} does not log which. So {table} would differ from it.",
                f"Run `lakefeed heal`, `lakefeed verify --repair --table {table}` or `lakefeed snapshot {table}`, "
                f"which need the table's `source`. {WITHOUT_SOURCE} Then merge a day from then on.",
                remedy=RepairShards((shard.source,) if shard.source else (), explained=True),
            )
    if statements and _was_scanned_before_start(shard, statements[0], cutoff_ms):
        return RowsUnknown(
            f"{statements[0].change.table} was scanned before its connector started at "
            f"{clock.iso(statements[0].change.stamped_ms)}, and the database was written to in between. So {table} "
            "may lack those changes.",
            f"Run `lakefeed heal`, `lakefeed verify --repair --table {table}` or `lakefeed snapshot {table}`, then "
            "merge a day from then on.",
            remedy=RepairShards((shard.source,) if shard.source else (), explained=True),
        )
    return None


def _was_scanned_before_start(shard: Shard, first: Statement, cutoff_ms: int | None) -> bool:
    """A connector that starts reports each table's definition, at the position from which it sends changes."""
    scanned_ms = shard.rests_on_scan_ms(cutoff_ms)
    if first.action != "snapshot" or scanned_ms is None or scanned_ms > first.change.stamped_ms:
        return False
    loads = {own.order for own in (*shard.floors, shard.repaired) if own}
    # After retention, the topic's first record may be of a later start.
    if any(span.first < first.order and span.first not in loads for span in shard.schemas.values()):
        return False
    # A scan is placed just below the next event, so on an idle server one short of the connector's start.
    epoch, position, _ = order_bytes.place_of(max(loads, default=first.order))
    return (epoch, position + 1) < order_bytes.place_of(first.order)[:2]


def _makes_again(previous: Statement | None, item: Statement) -> bool:
    if previous is None or item.action != "create":
        return False
    # A table that is new for the second time was dropped in between, even if no statement shows it.
    is_new = item.change.is_new and previous.source_ms < item.source_ms
    return previous.action == "drop" or is_new


def _unlogged(shard: Shard, item: Statement) -> UnloggedChange | None:
    change, reader = item.change, connector_for(item.dialect).schema_changes
    assert reader, "it has read the statement"
    if change.renamed_from and not reader.is_online_copy(change.renamed_from.partition(".")[2], shard.captured[-1]):
        return UnloggedChange(f"RENAME TABLE {change.renamed_from}", only_removes=False)
    if change.is_new and any(
        span.first_ms + _STATEMENT_TIME_STEP_MS < item.source_ms for span in shard.schemas.values()
    ):
        return UnloggedChange("CREATE TABLE", only_removes=True)  # The rows are those of an earlier table.
    return reader.unlogged_change(change)


def _matters(shard: Shard, item: Statement, change: UnloggedChange) -> bool:
    """A statement from before the lake's first row has none to remove, and a first snapshot shows what it added."""
    first = min((span.first for span in shard.schemas.values()), default=item.order)
    if first < item.order:
        return True
    return not change.only_removes and not any(item.order <= own.order <= first for own in shard.snapshots)


def _is_made_up_for(shard: Shard, item: Statement, cutoff_ms: int | None) -> bool:
    """Whether the shard was loaded or repaired in full after the statement."""
    # The source stamps a statement's start, and the connector sees it only once it has ended.
    ended_ms = max(item.source_ms, item.change.stamped_ms)
    loads = (shard.first_loaded_ms or 0, *shard.full_load_times_ms, shard.loaded_ms)
    repaired = any(ended_ms < at and (cutoff_ms is None or at < cutoff_ms) for at in loads)
    return repaired or _is_exported(shard, item, cutoff_ms)


def _is_exported(shard: Shard, item: Statement, cutoff_ms: int | None) -> bool:
    """True if an export shows the statement's result, though its place after the last row event is below it."""
    return any(
        floor.order < item.order
        and item.source_ms < floor.taken_ms
        and (cutoff_ms is None or floor.taken_ms < cutoff_ms)
        for floor in shard.floors
        if floor.taken_ms is not None
    )
