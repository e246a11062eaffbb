"""In one partition a later record beats an earlier one, whatever clocks, positions and server ids say."""

import pyarrow as pa
import pytest

from lakefeed.connectors.mysql.binlog import binlog_position
from lakefeed.lake.loads import Load, place_read
from lakefeed.model.types import Column, Definition, Type
from tests.debezium.order.test_order import TRUNCATE, declare, edited, flat, in_any_batches, ingest, names
from tests.support.direct import Direct
from tests.support.events import Stream

MINUTE = 60_000
# Some converters and test tools stamp a record with the source's time in place of the connector's.
with_either_clock = pytest.mark.parametrize("own_clock", [True, False])


@pytest.fixture
def lake(tmp_path):
    return Direct(tmp_path)


class Items(Stream):
    """A row's partition is its id % 2."""

    def __init__(self, own_clock=True, **settings):
        super().__init__(**settings)
        self.own_clock = own_clock

    def write(self, op, id, name=None, earlier_ms=0, step=100, row=0, partition=None):
        def change(event):
            event["source"].update(ts_ms=self.now - earlier_ms, row=row)
            event["ts_ms"] = self.now + self.position % 7 if self.own_clock else self.now - earlier_ms

        record = edited(self.event(op, id and {"id": id, "name": name}, step=step), change)
        return record._replace(partition=(id or 0) % 2 if partition is None else partition)


def again(records, later_ms=30_000):
    return [edited(record, lambda event: event.update(ts_ms=event["ts_ms"] + later_ms)) for record in records]


@in_any_batches
@with_either_clock
def test_a_long_statement_wins_over_the_rows_before_it(lake, size, own_clock):
    items = Items(own_clock)
    records = [items.write("c", 1, "a"), items.write("c", 2, "a")]
    items.now += 6 * MINUTE
    records += [items.write("u", 1, "short"), items.write("c", 3, "a"), items.write("d", 3)]
    records += [items.write("u", 1, "long", 6 * MINUTE), items.write("u", 2, "long", 6 * MINUTE, step=0, row=1)]
    ingest(lake, records, size)
    assert names(lake) == {1: "long", 2: "long"}


@in_any_batches
@with_either_clock
def test_a_long_statement_stays_above_a_truncate_in_another_partition(lake, size, own_clock):
    items = Items(own_clock)
    records = [items.write("c", 2, "gone"), items.write("t", None), items.write("c", 1, "long", 6 * MINUTE)]
    ingest(lake, records, size)
    assert names(lake) == {1: "long"}


@in_any_batches
@with_either_clock
def test_another_writer_begins_no_new_log(lake, size, own_clock):
    items = Items(own_clock)
    records = [items.write("c", 1, "a"), items.write("u", 1, "b")]
    items.server = 2
    ingest(lake, [*records, items.write("c", 2, "other", 1000)], size)
    assert names(lake) == {1: "b", 2: "other"}


@in_any_batches
def test_the_offset_orders_a_compressed_transaction_and_its_repeat_undoes_nothing(lake, size):
    items = Items()
    steps = [("c", 1, "a", 0), ("c", 3, "a", 1), ("c", 5, "a", 2), ("u", 5, "b", 0), ("d", 3, None, 0)]
    transaction = [items.write(op, id, name, step=0, row=row) for op, id, name, row in steps]
    ingest(lake, [*transaction, items.write("u", 1, "c"), *again(transaction[:3])], size)
    assert names(lake) == {1: "c", 5: "b"}


@in_any_batches
@with_either_clock
@pytest.mark.parametrize("dialect", ["mysql", "postgres"])
@pytest.mark.parametrize("back", [250, 1 << 20])
def test_a_failover_to_a_server_whose_clock_is_behind(lake, size, own_clock, dialect, back):
    items = Items(own_clock, dialect=dialect)
    items.position = 1 << 21
    records = [items.write("c", id, "old") for id in (1, 2, 3, 4)]
    items.position, items.server, items.now = items.position - back, 2, items.now + 5000
    records += [items.write(op, id, "new", 2 * MINUTE) for op, id in (("u", 4), ("d", 3), ("u", 1))]
    ingest(lake, records, size)
    assert names(lake) == {1: "new", 2: "old", 4: "new"}


def test_the_offset_orders_records_without_a_position_when_the_clock_is_set_back(lake):
    items = Stream()
    first = items.insert(id=1, name="a")
    items.now -= MINUTE
    ingest(lake, [flat(first), flat(items.update(id=1, name="b"))], 1)
    assert names(lake) == {1: "b"}


def test_a_repeat_is_known_after_thousands_of_records(lake):
    items = Items()
    records = [items.write("u", 1 + at % 7, str(at)) for at in range(3000)]
    ingest(lake, records, 1000)
    lake.ingest(again(records[100:200]))
    assert names(lake) == {1 + at % 7: str(at) for at in range(2993, 3000)}


def test_a_partition_that_is_read_late_still_shows_the_failover(lake):
    items = Items(dialect="postgres")
    early = [items.write("c", 1, "gone")]
    items.position = 90_000
    late = [items.write("t", None)]
    items.position, items.now = 5000, items.now + MINUTE
    late.append(items.write("c", 2, "new"))
    early.append(items.write("c", 3, "new"))
    lake.ingest(early)
    lake.ingest(late)
    assert names(lake) == {2: "new", 3: "new"}


def test_a_truncate_stays_between_the_tombstones_around_it(lake):
    items = Stream()
    records = [items.insert(id=1, name="a"), items.delete(id=1), items.insert(id=2, name="gone")]
    declare(lake, items.schema_change(TRUNCATE))
    records += [event for id in range(3, 60) for event in (items.insert(id=id, name="a"), items.delete(id=id))]
    ingest(lake, [flat(record, positions=True) for record in [*records, items.insert(id=1, name="b")]], 50)
    assert names(lake) == {1: "b"}


def load(lake, items, kind, rows):
    """As `snapshot` and `verify --repair` do, at the end of the server's log."""
    lake.raw.refresh()
    items.now += 1000
    end = binlog_position(f"binlog.{items.file:06}", items.position + 50)
    place = place_read(lake.raw, next(iter(lake.raw.state.shards)), kind, [end], items.now)
    definition = Definition((Column("id", Type("int32")), Column("name", Type("text"))), ("id",))
    own = Load(lake.config, lake.table, lake.raw, place, definition)
    own.commit(own.write(pa.table({"id": pa.array(rows, pa.int32()), "name": list(rows.values())})))


@pytest.mark.parametrize("kind", ["scan", "repair"])
def test_a_failover_after_a_load_loses_no_change(lake, kind):
    items = Items()
    lake.ingest([items.write("c", 1, "a")])
    items.file = 500
    load(lake, items, kind, {1: "loaded"})
    items.file, items.server, items.now = 200, 2, items.now + MINUTE
    lake.ingest([items.write("u", 1, "new")])
    assert names(lake) == {1: "new"}


def test_a_load_after_a_failover_replaces_what_the_old_server_alone_had(lake):
    items = Items()
    items.file = 500
    lake.ingest([items.write("c", 1, "lost"), items.write("c", 2, "lost")])
    items.file, items.server = 200, 2
    load(lake, items, "scan", {1: "loaded", 3: "loaded"})
    assert names(lake) == {1: "loaded", 3: "loaded"}
    lake.ingest([items.write("u", 3, "new")])
    assert names(lake) == {1: "loaded", 3: "new"}


@in_any_batches
@pytest.mark.parametrize("later_ms", [0, 30 * MINUTE])
@pytest.mark.parametrize("dialect", ["mysql", "postgres"])
def test_a_repeat_from_the_log_before_a_failover_undoes_nothing(lake, size, later_ms, dialect):
    items = Items(dialect=dialect)
    items.file, items.position = 9, 1 << (21 if dialect == "mysql" else 40)
    old = [items.write("c", id, "old") for id in (1, 3, 5)]
    items.file = 1
    items.position, items.server, items.now = 1000, 2, items.now + MINUTE
    new = [items.write("d", 1), items.write("u", 3, "new")]
    ingest(lake, [*old, *new, *again(old[:2], later_ms)], size)
    assert names(lake) == {3: "new", 5: "old"}


@in_any_batches
def test_a_copy_in_another_partition_undoes_nothing(lake, size):
    items = Items()
    first = items.write("c", 1, "a", partition=0)
    ingest(lake, [first, items.write("u", 1, "b", partition=1), first._replace(partition=1)], size)
    assert names(lake) == {1: "b"}
