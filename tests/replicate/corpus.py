"""Takes captured cases to a target through kills, and reads them back without lakefeed's own code."""

import json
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
    "binary": lambda value: bytes.fromhex(value) if isinstance(value, str) else bytes(value),
    "text": str,
    "decimal": Decimal,
    "wide decimal": lambda value: format(Decimal(value), "f"),
}


def as_source(kind, value):
    """What a store gave, as the Python value that the corpus has for a column of that kind."""
    if value is not None and kind.endswith("[]"):
        items = json.loads(value, parse_float=Decimal) if isinstance(value, str) else value  # CQL's lists hold no null
        return [as_source(kind[:-2], item) for item in items]
    return value if value is None or kind not in _READERS else _READERS[kind](value)


def assert_holds(case, table, rows):
    kinds = case.tables[table]["columns"]
    found = [{column: as_source(kind, row.get(column)) for column, kind in kinds.items()} for row in rows]
    for got, expected in zip(case.comparable(table, found), case.comparable(table, case.expected(table)), strict=True):
        assert got == expected, (
            table,
            {name: (got[name], expected[name]) for name in got if got[name] != expected[name]},
        )


def statuses(rig):
    store = rig.store
    return [status for table in rig.config.tables.values() for status in target_statuses(store, table)]


def replicate_through_kills(rig, case):
    """A kill in the backfill, a stop while it follows, and a last run. Each has another number of workers."""

    store, tables, stamps = rig.store, rig.config.tables, {}

    def now():
        return [status for name, table in tables.items() for status in target_statuses(store, table, stamps[name])]

    def written():
        return sum(status.written for status in now())

    def ingest(records):
        rig.send(records)
        rig.run("ingest", "--drain")
        stamps.update({name: rig.raw(name).state.stamp for name in tables})

    def wait_for(condition, what):
        def reached():
            assert process.poll() is None and "warning trying" not in process.log.read_text(), process.log.read_text()
            return condition()

        eventually(reached, what)

    first, second, third = case.slices(3)
    ingest(first)
    process = rig.start("replicate", "--workers", 1, "--rate", 1)
    wait_for(lambda: any(status.written and status.pending for status in now()), "half a backfill")
    process.kill()
    process.wait()
    killed_at = written()
    process = rig.start("replicate", "--workers", 5)
    wait_for(lambda: written() > killed_at, "the resumed backfill")
    ingest(second)
    wait_for(lambda: not any(status.behind for status in now()), "the changes")
    process.terminate()
    assert process.wait(120) == 0, process.log.read_text()
    rig.run("merge")
    ingest(third)
    rig.run("replicate", "--drain", "--workers", 3)
