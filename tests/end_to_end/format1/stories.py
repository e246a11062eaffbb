"""What happened to each lake while format 1 wrote it. `old` is an `OldLakefeed`, and every table is named items."""

import json

from tests.cassandra.messages import Connector
from tests.end_to_end.format1.shop import DATETIME, PRICE, UNCHANGED, Shop, cents, micros
from tests.support.rig import Record

STORIES = {}
LAST_DAY, END_OF_LAST_DAY = "2026-03-05", "2026-03-06T00:00Z"


def story(function):
    STORIES[function.__name__] = function
    return function


def last_days(old, shop):
    """How every story ends: two dated merges, a compaction, and changes that are in raw alone."""
    shop.at("2026-03-04T10:00Z")
    for id in range(11, 17):
        shop.put(id, name=f"new {id}")
    shop.at("2026-03-05T00:05Z").put(11, name="after midnight")
    old.ingest()
    old.run("merge", "--date", "2026-03-04")
    shop.at("2026-03-05T10:00Z").put(12, name="changed")
    shop.delete(13)
    shop.at("2026-03-06T00:05Z").put(12, name="changed again")
    old.ingest()
    old.run("merge", "--date", LAST_DAY)
    old.run("compact")
    shop.at("2026-03-06T09:00Z").put(14, name="replaced")
    shop.put(17, name="gone at once")
    shop.delete(17)
    old.ingest()
    shop.delete(15)
    shop.put(14, name="unmerged")
    shop.put(18, name="last")
    old.ingest()


def first_rows(old, shop, **values):
    shop.at("2026-03-03T10:00Z").snapshot([{"id": id, "name": f"read {id}"} | values for id in range(1, 7)])
    shop.put(1, name="updated")
    shop.delete(2)
    old.ingest()


@story
def upsert(old):
    shop = old.begin(
        Shop(columns={"id": "int32", "name": "string", "due": DATETIME}, partitions=3), snapshot="required", retain="2d"
    )
    shop.stream.file = 40
    shop.at("2026-02-27T10:00Z").put(100, name="before the export")
    old.ingest()
    shop.at("2026-02-27T11:00Z").put_unseen(101, name="exported")
    old.export()
    shop.at("2026-02-28T00:05Z").put(102, name="before the truncate")
    old.ingest()
    old.run("merge", "--date", "2026-02-27")
    shop.at("2026-02-28T10:00Z").truncate()
    for id, due in enumerate(["9999-12-31T23:59:59.999999", "1000-01-01", "2026-03-01T12:00:00.000001"], 1):
        shop.put(id, name="dated", due=micros(due))
    old.ingest()
    shop.at("2026-02-28T11:00Z")
    for id in range(4, 9):
        shop.put_unseen(id, name=f"exported {id}", due=micros("2300-01-01"))
    old.export()
    shop.at("2026-02-28T12:00Z").put(5, name="on the first server")
    shop.fail_over(file=7, position=5000)
    shop.put(9, name="its delete expires")
    shop.delete(9)
    shop.delete(4)
    shop.at("2026-03-01T00:05Z").put(7, name="on the second server")
    old.ingest()
    old.run("merge", "--date", "2026-02-28")
    shop.at("2026-03-03T10:00Z").put(8, name="later")
    shop.delete(6)
    last_days(old, shop)


@story
def postgres(old):
    """Unchanged TOAST values, and a column of a type whose schema has another id in format 2."""
    scores = {"type": "array", "items": {"type": "double", "optional": True}}
    columns = {"id": "int32", "name": "string", "body": "string", "scores": scores}
    shop = old.begin(Shop(columns=columns, dialect="postgres", partitions=2), snapshot="required")
    first_rows(old, shop, body="long", scores=[0.5])
    shop.put(3, name="merged with its body", body=UNCHANGED)
    last_days(old, shop)
    shop.put(4, name="its body is in the merged table", body=UNCHANGED)
    shop.put(18, name="last again")
    old.ingest()


@story
def flattened(old):
    shop = old.begin(Shop("flattened", partitions=2))
    first_rows(old, shop)
    last_days(old, shop)


@story
def flattened_with_positions(old):
    shop = old.begin(Shop("placed", partitions=2))
    first_rows(old, shop)
    last_days(old, shop)


@story
def schemaless(old):
    """An export was loaded, and a column was added after it."""
    shop = Shop(columns={"id": "int32", "name": "string", "due": DATETIME, "price": PRICE}, schemas=False)
    columns = "id INT PRIMARY KEY, name TEXT, due DATETIME(6), price DECIMAL(8, 2)"
    old.write("items.sql", f"CREATE TABLE items ({columns});\n")
    old.begin(shop, ddl="items.sql")
    first_rows(old, shop, due=micros("9999-12-31"), price=cents(1234))
    shop.at("2026-03-03T11:00Z").put_unseen(7, name="exported", price=cents(5))
    old.export()
    shop.at("2026-03-03T12:00Z").put(3, price=cents(99))
    shop.stream.columns["note"] = "string"
    old.write("items.sql", f"CREATE TABLE items ({columns}, note TEXT);\n")
    shop.put(4, note="in the new column")
    last_days(old, shop)


@story
def unread_tombstone(old):
    """Format 1's last batch ended between a delete and its tombstone."""
    shop = old.begin(Shop())
    first_rows(old, shop)
    shop.at("2026-03-06T09:00Z").delete(3)
    tombstone = shop.records.pop()
    old.ingest()
    shop.records.append(tombstone)


@story
def keyless(old):
    """The config names the key, and format 1 folded the rows under it."""
    shop = old.begin(Shop(keyless=True), primary_key=["id"])
    first_rows(old, shop)
    shop.put(2, name="back")
    last_days(old, shop)


@story
def history(old):
    shop = old.begin(Shop(columns={"id": "int32", "name": "string", "due": DATETIME}, partitions=2), mode="history")
    first_rows(old, shop, due=micros("9999-12-31"))
    last_days(old, shop)


@story
def masked(old):
    mask = {"drop": ["card"], "hash": [{"column": "email", "algorithm": "hmac", "secret": "not-a-real-key"}]}
    shop = old.begin(Shop(columns={"id": "int32", "name": "string", "email": "string", "card": "string"}), mask=mask)
    first_rows(old, shop, email="clear@example.com", card="4111-clear")
    last_days(old, shop)


@story
def target(old):
    shop = old.begin(Shop(partitions=2), targets=[{"dynamodb": {"table": "items", "endpoint_url": "${DYNAMODB}"}}])
    first_rows(old, shop)
    old.run("replicate", "--drain")
    last_days(old, shop)
    old.run("replicate", "--drain")
    old.keep_target()


@story
def dead_letters(old):
    """Three changes were too large for the config of the time. A later change has replaced one of them."""
    shop = old.begin(Shop())
    first_rows(old, shop)
    last_days(old, shop)
    old.configure(ingest={"max_record_size": "2KiB"})
    for id in (1, 3, 30):
        shop.put(id, name="large " * 500)
    shop.records.append(Record(shop.stream.topic, b'{"id":4}', b"{broken", 0, shop.stream.now))
    shop.put(3, name="small again")
    old.ingest(status=None)


@story
def lagging(old):
    """A second snapshot is not read yet. The other partition has a statement that began before it."""
    shop = old.begin(Shop(partitions=2))
    shop.at("2026-03-06T08:00Z").snapshot([{"id": id, "name": "read"} for id in (1, 3)])
    old.ingest()
    shop.at("2026-03-06T09:00Z").snapshot([{"id": id, "name": "read again"} for id in (1, 3)])
    shop.stream.file += 2
    shop.at("2026-03-06T08:54Z").put(2, name="a long statement")
    shop.records[-1] = _sent_later(shop.records[-1], 7 * 60_000)
    shop.at("2026-03-06T09:02Z").put(4, name="a short one")
    old.ingest(partitions=[shop.records[-1].partition])


@story
def truncate_in_another_log(old):
    """The table has no row in the log of its TRUNCATE, which lies above the rows that follow it in one file."""
    shop = old.begin(Shop())
    first_rows(old, shop)
    shop.at("2026-03-03T12:00Z").fail_over(position=90_000)
    shop.truncate()
    shop.at("2026-03-03T14:00Z").fail_over(position=4000)
    last_days(old, shop)


@story
def cassandra(old):
    old.write("items.cql", "CREATE TABLE ks.items (p int, id int, name text, note text, PRIMARY KEY (p, id));\n")
    shop = old.begin(Shop(topic="app.ks.items"), ddl="items.cql", retain="0s")
    connector = Connector("debezium", shop.stream.topic, ["p", "id"], ["name", "note"])

    def send(*records):
        now = shop.stream.now
        shop.records += [_with(record, ts_ms=now)._replace(timestamp=now) for record in records]
        old.ingest()

    shop.at("2026-03-05T10:00Z")
    inserts = [connector.insert([1, id], 10, {"name": "a", "note": "a"}) for id in range(1, 7)]
    send(*inserts, connector.delete([1, 1], 11), connector.delete_range([1], 11, ([4], False), ([5], True)))
    old.run("merge")
    shop.at("2026-03-06T08:00Z")
    old.run("compact")
    shop.at("2026-03-06T09:00Z")
    send(connector.update([1, 2], 20, {"name": "b"}), connector.delete([1, 3], 20))


def _with(record, **members):
    return record._replace(value=json.dumps(json.loads(record.value) | members).encode())


def _sent_later(record, by_ms):
    message = json.loads(record.value)
    return _with(record, payload=message["payload"] | {"ts_ms": message["payload"]["ts_ms"] + by_ms})
