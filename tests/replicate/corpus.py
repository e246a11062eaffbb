"""Takes captured cases to a target through kills, and reads them back without lakefeed's own code."""

from datetime import UTC, date, datetime
from decimal import Decimal

from lakefeed.replicate.progress import target_statuses
from tests.support.rig import eventually

_READERS = {
    "float": float,
    "double": float,
    "date": lambda value: date.fromisoformat(str(value)),
    "datetime": lambda value: datetime.fromisoformat(str(value)),
    "instant": lambda value: datetime.fromisoformat(str(value)).replace(tzinfo=UTC),
    "time": int,
    "binary": bytes,
    "text": str,
    "decimal": Decimal,
}


def as_source(kind, value):
    """What a store gave, as the Python value that the corpus has for a column of that kind."""
    if value is not None and kind.endswith("[]"):
        return [as_source(kind[:-2], item) for item in value]
    return value if value is None or kind not in _READERS else _READERS[kind](value)


def assert_holds(case, table, rows):
    kinds = case.tables[table]["columns"]
    found = [{column: as_source(kind, row.get(column)) for column, kind in kinds.items()} for row in rows]
    assert case.comparable(table, found) == case.comparable(table, case.expected(table))


def statuses(rig):
    config = rig.config
    return [status for table in config.tables.values() for status in target_statuses(rig.store, table)]


def replicate_through_kills(rig, case):
    """A kill in the backfill, a stop while it follows, and a last run. Each has another number of workers."""

    def written():
        return sum(status.written for status in statuses(rig))

    def ingest(records):
        rig.send(records)
        rig.run("ingest", "--drain")

    first, second, third = case.slices(3)
    ingest(first)
    process = rig.start("replicate", "--workers", 1, "--rate", 1)
    eventually(lambda: any(status.written and status.pending for status in statuses(rig)), "half a backfill")
    process.kill()
    process.wait()
    killed_at = written()
    process = rig.start("replicate", "--workers", 5)
    eventually(lambda: written() > killed_at, "the resumed backfill")
    ingest(second)
    eventually(lambda: not any(status.behind for status in statuses(rig)), "the changes")
    process.terminate()
    assert process.wait(120) == 0, process.log.read_text()
    rig.run("merge")
    ingest(third)
    rig.run("replicate", "--drain", "--workers", 3)
