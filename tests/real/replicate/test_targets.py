"""From the lake to a real Cassandra, and to a throttling DynamoDB beside it, through the command line."""

from datetime import datetime, timedelta

import pytest

from tests.replicate.corpus import assert_holds, replicate_through_kills
from tests.support.corpus import Case
from tests.support.events import Stream


@pytest.fixture(scope="module")
def session(cassandra):
    return cassandra.session()


@pytest.fixture
def target(cassandra):
    def settings(table, **own):
        return {"cql": {"hosts": "127.0.0.1", "port": cassandra.port, "keyspace": "replicated", "table": table} | own}

    return settings


def exact(value):
    """A CQL timestamp is whole milliseconds. The driver reads it through a float, which blurs those of far years."""
    if isinstance(value, datetime):
        return value.replace(microsecond=0) + timedelta(milliseconds=round(value.microsecond / 1000))
    return value


def rows_of(session, table):
    found = session.execute(f"SELECT * FROM replicated.{table}")
    return [dict(zip(found.column_names, map(exact, row), strict=True)) for row in found]


@pytest.mark.parametrize(
    "source",
    [
        "mysql-types",
        "postgres-types",
        *(pytest.param(n, marks=pytest.mark.long) for n in ("mysql-shop", "postgres-shop")),
    ],
)
def test_every_value_arrives_through_kills(rig, session, target, busy, scan, source):
    busy.share = 0.3
    case = Case(source).set_up(rig)
    names = {table: f"{source}_{table}".replace("-", "_") for table in case.tables}
    for table, name in names.items():
        rig.table(table, targets=[target(name), {"dynamodb": {"table": name, "endpoint_url": busy.url}}])
    replicate_through_kills(rig, case)
    for table, name in names.items():
        assert_holds(case, table, scan(name))
        assert_holds(case, table, rows_of(session, name))
    assert busy.counts["throttled"] and busy.counts["unprocessed"]
    rig.run("verify", "--target")


def test_chosen_keys_a_dropped_column_a_truncate_and_a_repair(rig, session, target):
    stream = Stream(columns={"id": "int32", "name": "string", "note": "string"})
    chosen = target("chosen", partition_key="name", ttl={"after": "4000d"})
    rig.table("items", topics=[stream.topic], snapshot="none", targets=[chosen])

    def replicate(*records):
        rig.send(records)
        rig.run("ingest", "--drain")
        rig.run("replicate", "--drain")
        return sorted((row["id"], row["name"], row["note"]) for row in rows_of(session, "chosen"))

    replicate(*(stream.insert(id=id, name="a", note="n") for id in range(3)))
    changes = [stream.update(id=0, name="b", note="n"), stream.update(id=1, name="a"), stream.delete(id=2)]
    assert replicate(*changes) == [(0, "b", "n"), (1, "a", None)]
    assert session.execute("SELECT ttl(note) FROM replicated.chosen WHERE name = 'b'").one()[0] > 0
    rig.table("items", targets=[chosen | {"transform": {"exclude": "note"}}])
    assert replicate() == [(0, "b", None), (1, "a", None)]

    session.execute("DELETE FROM replicated.chosen WHERE name = 'b'")
    session.execute("UPDATE replicated.chosen SET note = 'wrong' WHERE name = 'a' AND id IN (1, 9)")
    [report] = rig.run("verify", "--target", "--json", status=1).json
    assert [report[kind] for kind in ("missing", "extra", "changed")] == [1, 1, 1]
    rig.run("verify", "--target", "--repair")
    assert replicate() == [(0, "b", None), (1, "a", None)]
    assert replicate(stream.truncate(), stream.insert(id=5, name="c")) == [(5, "c", None)]


def test_a_write_of_the_application_beats_the_backfill_from_its_time_on(rig, session, target):
    stream = Stream()
    rig.send([stream.insert(id=id, name="lake") for id in (1, 2)])
    rig.table("items", topics=[stream.topic], targets=[target("dual") | {"changes_before": "2026-03-02T00:00Z"}])
    rig.run("ingest", "--drain")
    one_copy = {"class": "SimpleStrategy", "replication_factor": 1}
    session.execute(f"CREATE KEYSPACE IF NOT EXISTS replicated WITH replication = {one_copy}")
    session.execute("CREATE TABLE replicated.dual (id int PRIMARY KEY, name text)")
    session.execute("INSERT INTO replicated.dual (id, name) VALUES (1, 'application')")
    rig.run("replicate", "--drain")
    assert {row["id"]: row["name"] for row in rows_of(session, "dual")} == {1: "application", 2: "lake"}
