"""The CQL writer on a real Cassandra, alone and behind a stand-in for Cosmos DB."""

import subprocess
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from lakefeed.errors import TableStopped, Unavailable
from lakefeed.model.types import Column, Type
from lakefeed.replicate.targets.cql.session import CqlSession
from tests.replicate.faulty import LikeCosmos
from tests.replicate.stores import assert_scan_gives, delete, opened, write

TIMES = pa.map_(pa.string(), pa.int64())


@pytest.fixture(scope="module")
def cql(cassandra):
    session = cassandra.session()
    session.execute("CREATE KEYSPACE made WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}")
    return lambda text: [tuple(row) for row in session.execute(text)]


@pytest.fixture
def target(cassandra):
    return lambda table, **own: {
        "cql": {"hosts": "127.0.0.1", "port": cassandra.port, "keyspace": "made", "table": table} | own
    }


def test_nested_types_and_odd_names(target, cql):
    place = pa.struct([("city name", pa.string()), ("since", pa.date32())])
    batch = pa.record_batch(
        {
            "id": [1],
            'a"; DROP TABLE x; -- %s': [""],
            "homes": pa.array(
                [[(2, {"city name": "東京"}), (1, {"since": date(1, 1, 1)})]], pa.map_(pa.int32(), place)
            ),
            "list": [["b", "", "b"]],
            "tags": [[3, 1]],
            "micros": [datetime(9999, 12, 31, 23, 59, 59, 999999, UTC)],
            "millis": [datetime(9999, 12, 31, 23, 59, 59, 999000)],
            "wide": ["1" * 60 + ".50"],
        }
    )
    declared = {"millis": Column("millis", Type("datetime"), digits=3), "wide": Column("wide", Type("numeric"))}
    settings = target("nested", keyspace="Other", types={"tags": "set<int>"}, replication={"datacenter1": 1})
    with opened(settings, batch, key=("id", "millis"), declared=declared) as store:
        rows = write(store, batch)
        assert_scan_gives(store, rows)
        [(homes, *rest)] = cql('SELECT homes, list, tags, micros, toUnixTimestamp(millis), wide FROM "Other".nested')
        assert [(key, tuple(home)) for key, home in homes.items()] == [(1, (None, date(1, 1, 1))), (2, ("東京", None))]
        assert rest == [
            ["b", "", "b"],
            {1, 3},
            "9999-12-31T23:59:59.999999Z",
            253402300799999,
            Decimal("1" * 60 + ".50"),
        ]
        store.delete(rows, 2000)
        assert list(store.scan()) == []


def test_an_older_write_never_wins(target, cql):
    old, new = (pa.record_batch({"id": [1, 2], "name": [name] * 2}) for name in ("old", "new"))
    with opened(target("replays"), old) as store:
        store.delete(write(store, new, clock=2000)[1:], 3000)
        write(store, old, clock=1000)
    assert cql("SELECT id, name FROM made.replays") == [(1, "new")]


def test_an_existing_table_keeps_its_types_and_rounds_nothing(target, cql):
    cql("CREATE TABLE made.own (id uuid PRIMARY KEY, at timestamp, small int, list list<int>, theirs text)")
    at, ids = datetime(2024, 1, 1, 0, 0, 0, 1000), [str(UUID(int=number)) for number in range(5)]
    batch = pa.record_batch(
        {
            "id": [*ids, "no uuid"],
            "at": [at, at, at.replace(microsecond=1001), at, at, at],
            "small": [1, 1, 1, 2**31, 1, 1],
            "list": [[2, 1], [], [], [], [None], []],
            "added": [True] * 6,
        }
    )
    with opened(target("own"), batch) as store:
        write(store, batch)
        rows = write(store, batch, clock=2000)
        assert_scan_gives(store, rows)
    assert [row.error and row.error.split(":")[0] for row in rows] == [None, None, "at", "small", "list", "id"]
    assert cql(f"SELECT at, list, added FROM made.own WHERE id = {ids[0]}") == [(at, [2, 1], True)]
    with opened(target("own", truncate_timestamps=True), batch) as store:
        assert write(store, batch, clock=3000)[2].error is None


def test_tables_that_cannot_hold_the_rows_are_refused(target, cql):
    batch = pa.record_batch({"id": [1], "n": [1]})
    for table, columns, cause in [
        ("counted", "id bigint PRIMARY KEY, n counter", "the counter 'n'"),
        ("keyed", "id bigint, n bigint PRIMARY KEY", "partition key"),
        ("typed", "id bigint PRIMARY KEY, n boolean", "cannot hold it"),
    ]:
        cql(f"CREATE TABLE made.{table} ({columns})")
        with pytest.raises(TableStopped, match=cause), opened(target(table), batch):
            pass


def test_a_source_s_write_times_and_expiries_are_kept(target, cql):
    later = int(time.time()) + 5000
    batch = pa.record_batch(
        {
            "id": [1],
            "a": ["a"],
            "b": ["b"],
            "_write_times": pa.array([[("a", 10), ("b", 20)]], TIMES),
            "_expiries": pa.array([[("b", later)]], TIMES),
        }
    )
    with opened(target("carried"), batch) as store:
        rows = write(store, batch)
        [(*times, no_ttl, ttl)] = cql("SELECT writetime(a), writetime(b), ttl(a), ttl(b) FROM made.carried")
        assert (times, no_ttl) == ([10, 20], None) and 0 < ttl <= 5000
        [gone] = delete(store, rows, 2000)
        assert cql("SELECT id FROM made.carried") == []
        write(store, batch, memo=gone.memo)
        assert cql("SELECT a, b FROM made.carried") == [("a", "b")]


@pytest.fixture
def cosmos(cassandra, tmp_path):
    pem, key = tmp_path / "server.pem", tmp_path / "server.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    names = ["-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*request.split(), *names, "-out", pem, "-keyout", key], check=True, capture_output=True)
    both = tmp_path / "both.pem"
    both.write_text(pem.read_text() + key.read_text())
    with LikeCosmos(cassandra.port, both, ("account", "the-key"), throttle_every=7) as server:
        server.settings = {"port": server.port, "username": "account", "password": "the-key", "cosmos": True}
        server.trusted = {"ca_file": pem, "server_name": "localhost"}
        yield server


def test_cosmos_throttling_throughput_and_row_timestamps(target, cql, cosmos):
    times = pa.array([[("a", 10), ("b", 20)]] * 100, TIMES)
    batch = pa.record_batch({"id": range(100), "a": range(100), "b": range(100), "_write_times": times})
    own = cosmos.settings | {"tls": cosmos.trusted, "cosmos": {"throughput": 4000}}
    with opened(target("hosted", **own), batch) as store:
        assert_scan_gives(store, write(store, batch))
    assert cosmos.counts["throttled"] > 10 and cosmos.counts["writes"] == 100 + cosmos.counts["throttled"]
    assert any(query.endswith("WITH cosmosdb_provisioned_throughput = 4000") for query in cosmos.queries)
    assert set(cql("SELECT writetime(a), writetime(b) FROM made.hosted")) == {(20, 20)}


def test_certificates_and_passwords_are_checked(target, cosmos):
    batch = pa.record_batch({"id": [1]})
    for own, cause in [
        ({}, "certificate verify failed"),
        ({"tls": cosmos.trusted | {"server_name": "other"}}, "Hostname mismatch"),
        ({"tls": cosmos.trusted, "password": "wrong"}, "Invalid Cosmos DB account"),
    ]:
        with pytest.raises(Unavailable, match=cause), opened(target("secured", **cosmos.settings | own), batch):
            pass
    with opened(target("secured", **cosmos.settings, tls={"verify": False}), batch) as store:
        assert_scan_gives(store, write(store, batch))


def test_a_late_cell_a_nulled_cell_and_a_list_under_carried_times(target, cql, monkeypatch):
    run_all = CqlSession.run_all

    def twice(session, count, request):  # as when the first answer is lost
        run_all(session, count, request)
        return run_all(session, count, lambda at, attempt: request(at, attempt + 1))

    monkeypatch.setattr(CqlSession, "run_all", twice)
    cql("CREATE TABLE made.late (id bigint PRIMARY KEY, a text, b text, items list<bigint>)")

    def row(a, b, /, **times):
        cells = {name: pa.array([value], pa.string()) for name, value in (("a", a), ("b", b))}
        return pa.record_batch(
            {"id": [1], **cells, "items": [[2, 1]], "_write_times": pa.array([{"items": 5, **times}], TIMES)}
        )

    with opened(target("late"), row("a", None)) as store:
        memo = None
        for batch in (row("a", None, a=50), row("a", None, a=50), row("a", "b", a=50, b=20), row(None, "b", b=20)):
            [written] = write(store, batch, memo=memo)
            assert_scan_gives(store, [written])
            memo = written.memo
    assert cql("SELECT a, b, writetime(b), items FROM made.late") == [(None, "b", 20, [2, 1])]
