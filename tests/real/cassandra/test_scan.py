"""`snapshot`, `poll`, `verify`, `init` and `check` against a real Cassandra."""

import datetime as dt
import math
import time

import pytest

from lakefeed.cassandra.access.load import ImageLoad
from lakefeed.cassandra.source.reader import CassandraReader
from lakefeed.lake.last_poll import last_poll
from tests.cassandra.messages import Connector
from tests.replicate.faulty import LikeCosmos
from tests.servers import packages
from tests.servers.base import HOST, free_port
from tests.support.rig import by_key, eventually

HUGE = "9" * 5000
EVERY_TYPE = f"""
    CREATE TYPE place (name text, "Zip Code" int, seen frozen<set<timestamp>>);
    CREATE TABLE kinds (
        id int PRIMARY KEY, a ascii, big bigint, bytes blob, flag boolean, day date, exact decimal, wide double,
        span duration, narrow float, ip inet, small smallint, "Mixed Case" text, clock time, moment timestamp,
        tid timeuuid, tiny tinyint, uid uuid, whole varint, items list<int>, tags set<text>, scores map<int, decimal>,
        pair tuple<int, text>, home place, places map<frozen<place>, frozen<list<blob>>>, embedding vector<float, 2>,
        words vector<text, 2>
    );
    INSERT INTO kinds (id, a, big, bytes, flag, day, exact, wide, span, narrow, ip, small, "Mixed Case", clock, moment,
        tid, tiny, uid, whole, items, tags, scores, pair, home, places, embedding, words)
    VALUES (1, 'a', -9223372036854775808, 0x00ff, true, '0001-01-01', 1234567890123456789012345678901234567890.1200,
        0.1, -1y2d3ms, 0.5, '2001:db8::1', -300, 'é''"', '23:59:59.999999999', '9999-12-31 23:59:59.999Z',
        d2177dd0-eaa2-11de-a572-001b779c76e3, -128, 00000000-0000-4000-8000-000000000001, -{HUGE}, [3, 1, 3],
        {{'b', 'a'}}, {{10: 1E+3, -1: 0.50}}, (1, null), {{name: 'x', seen: {{1500}}}}, {{{{"Zip Code": 7}}: [0x]}},
        [1.5, -2], ['a', 'bc']) USING TIMESTAMP 1234 AND TTL 9000;
    INSERT INTO kinds (id) VALUES (2);
    INSERT INTO kinds (id, wide, big, "Mixed Case") VALUES (3, Infinity, blobAsBigint(0x), '');
"""


def add(rig, keyspace, name, **settings):
    rig.table(name, source=f"{keyspace.url}/{name}", **settings)


def verified(rig, *options, status=0):
    [report] = rig.run("verify", "--json", "--settle", "0s", *options, status=status).json
    return report


def test_every_type_reaches_the_lake_and_a_second_keyspace(rig, keyspace):
    keyspace.run_script(EVERY_TYPE)
    copy = {"hosts": [HOST], "port": keyspace.port, "keyspace": f"{keyspace.name}_copy", "table": "kinds"}
    add(rig, keyspace, "kinds", targets=[{"cql": copy}])
    rig.run("snapshot", "kinds")
    rig.run("merge")

    rows = rig.merged("kinds")
    nowhere = {"name": None, "Zip Code": None, "seen": None}
    assert rows[1] == {
        "id": 1, "a": "a", "big": -(2**63), "bytes": b"\0\xff", "flag": True, "day": dt.date(1, 1, 1),
        "exact": "1234567890123456789012345678901234567890.1200", "wide": 0.1, "span": "-12mo2d3000000ns",
        "narrow": 0.5, "ip": "2001:db8::1", "small": -300, "Mixed Case": "é'\"", "clock": "23:59:59.999999999",
        "moment": dt.datetime(9999, 12, 31, 23, 59, 59, 999000, dt.UTC), "tid": "d2177dd0-eaa2-11de-a572-001b779c76e3",
        "tiny": -128, "uid": "00000000-0000-4000-8000-000000000001", "whole": f"-{HUGE}", "items": [3, 1, 3],
        "tags": ["a", "b"], "scores": [(-1, "0.50"), (10, "1E+3")], "pair": {"field_0": 1, "field_1": None},
        "home": nowhere | {"name": "x", "seen": [dt.datetime(1970, 1, 1, 0, 0, 1, 500000, dt.UTC)]},
        "places": [(nowhere | {"Zip Code": 7}, [b""])], "embedding": [1.5, -2], "words": ["a", "bc"],
    }  # fmt: skip
    assert rows[2] == dict.fromkeys(rows[1]) | {"id": 2}
    assert rows[3] == rows[2] | {"id": 3, "wide": math.inf, "Mixed Case": ""}
    assert rig.live("kinds") == rows
    assert verified(rig, "--write-times")["state"] == "equal"

    rig.run("replicate", "--drain")
    rig.run("verify", "--target")
    # Read as a source, the copy shows its values, write times and TTLs.
    rig.table("kinds", source=f"{keyspace.url}_copy/kinds", targets=None)
    assert verified(rig, "--write-times")["state"] == "equal"
    types = "SELECT column_name, type FROM system_schema.columns WHERE keyspace_name = %s"
    assert keyspace.run(types, copy["keyspace"]) == keyspace.run(types, keyspace.name)

    rig.table("kinds", cassandra={"as_json": ["pair"]})
    rig.run("merge")
    assert rig.merged("kinds")[1]["pair"] == '{"field_0":1,"field_1":null}'


def test_a_scan_resumes_with_another_number_of_readers(rig, keyspace, monkeypatch):
    keyspace.run("CREATE TABLE wide (p int, c int, s text static, v int, PRIMARY KEY (p, c))")
    keys = [(p, c) for p in range(200) for c in range(2)] + [(-1, c) for c in range(500)]
    keyspace.run_many("INSERT INTO wide (p, c, v, s) VALUES (?, ?, 1, 'shared')", keys)
    add(rig, keyspace, "wide", cassandra={"page_rows": 30})
    write_images = ImageLoad.write_images

    def write_until_cut_off(load, images):
        if len(list(rig.folder.glob("lake/state/wide/loads/*/done/*.json"))) > 5:
            raise OSError("cut off")
        return write_images(load, images)

    with monkeypatch.context() as patch:
        patch.setattr(ImageLoad, "write_images", write_until_cut_off)
        rig.run("snapshot", "wide", "--connections", 3, "--chunk-rows", 20, status=1)
    rig.run("query", "FROM wide", status=75)
    result = rig.run("snapshot", "wide", "--connections", 2, "--chunk-rows", 50)
    assert "loaded 900 rows" in result.out and "read by an earlier run" in result.out
    found = rig.query("SELECT p, c, s, v FROM wide").to_pylist()
    assert sorted(tuple(row.values()) for row in found) == sorted((p, c, "shared", 1) for p, c in keys)


def test_a_cluster_with_tls_and_a_login_that_refuses_some_reads(rig, keyspace, tmp_path):
    keyspace.run("CREATE TABLE guarded (id int PRIMARY KEY, v int)")
    keyspace.run_many("INSERT INTO guarded (id, v) VALUES (?, 1)", [[n] for n in range(40)])
    pem, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=node -addext subjectAltName=DNS:node"
    packages.run(packages.program("openssl", "openssl"), *request.split(), "-keyout", key, "-out", pem)
    key.write_text(key.read_text() + pem.read_text())
    with LikeCosmos(keyspace.port, key, ("reader", "p@ss/word"), throttle_every=7) as proxy:
        source = f"cassandra://reader:p%40ss%2Fword@{HOST}:{proxy.port}/{keyspace.name}/guarded"
        rig.table("guarded", source=source, cassandra={"tls": True})
        assert "certificate verify failed" in rig.run("snapshot", "guarded", status=1).err
        settings = {"tls": {"ca_file": "ca.pem", "server_name": "node"}, "page_rows": 5, "consistency": "all"}
        rig.table("guarded", cassandra=settings | {"poll": True})
        rig.run("snapshot", "guarded")
        keyspace.run_many("UPDATE guarded SET v = 2 WHERE id = ?", [[n] for n in range(40)])
        rig.run("poll")
    assert proxy.counts["throttled"] > 5
    assert rig.live("guarded") == {n: {"id": n, "v": 2} for n in range(40)}


def test_rows_that_the_lake_cannot_hold_become_dead_letters(rig, keyspace):
    keyspace.run_script("""
        CREATE TABLE odd (p int, c int, s text static, t timestamp, PRIMARY KEY (p, c));
        INSERT INTO odd (p, s) VALUES (1, 'no rows');
        INSERT INTO odd (p, c) VALUES (2, blobAsInt(0x));
        INSERT INTO odd (p, c, t) VALUES (3, 1, 9000000000000000000);
        INSERT INTO odd (p, c) VALUES (4, 1);
    """)
    add(rig, keyspace, "odd")
    for _ in range(2):  # the second scan's take the place of the first's
        assert "3 of them went to dead letters" in rig.run("snapshot", "odd").err
    rig.run("dlq", "replay")
    causes = {cause["cause"]: cause["count"] for cause in rig.run("dlq", "list", "--json").json}
    assert causes == {"a clustering key is null or empty": 2, "a date or timestamp is outside the years 1 to 9999": 1}
    assert list(rig.live("odd", "p")) == [4]
    report = verified(rig, "--repair", status=1)
    assert (report["missing"], report["repaired"], report["uncompared"]) == (2, 0, 1)


def test_polling_finds_changes_nulls_deletes_and_new_columns(rig, keyspace):
    keyspace.run("CREATE TABLE notes (id int PRIMARY KEY, body text, hits int, tags set<int>)")
    keyspace.run_many("INSERT INTO notes (id, body, hits, tags) VALUES (?, 'a', 0, {1, 2})", [[n] for n in range(8)])
    add(rig, keyspace, "notes", cassandra={"poll": {"columns": ["body", "tags"]}})

    def polled():
        [result] = rig.run("poll", "--json").json
        return result["changed"], result["deleted"]

    assert polled() == (8, 0)
    rig.run("merge")
    assert polled() == (0, 0)
    keyspace.run_script("""
        ALTER TABLE notes ADD extra int;
        UPDATE notes SET body = 'b', extra = 5 WHERE id = 0;
        UPDATE notes SET body = null WHERE id = 1;
        UPDATE notes SET tags = tags - {2} WHERE id = 2;
        DELETE FROM notes WHERE id = 3;
        UPDATE notes SET hits = 1 WHERE id = 4;
        INSERT INTO notes (id) VALUES (8);
    """)
    assert polled() == (4, 1)
    rig.run("merge")
    rows = rig.merged("notes")
    assert (rows[0]["extra"], rows[1]["body"], rows[2]["tags"], 3 in rows, 8 in rows) == (5, None, [1], False, True)
    assert "unpolled-columns" in rig.run("check").out
    report = verified(rig, "--repair")
    assert report["differences"] == [{"kind": "changed", "key": {"id": "4"}, "columns": ["hits"], "shard": None}]
    assert verified(rig, "--write-times")["state"] == "equal"

    keyspace.run("UPDATE notes USING TTL 5000 SET hits = 0 WHERE id = 5")
    assert verified(rig)["state"] == "equal"
    assert verified(rig, "--write-times", status=1)["differences"][0]["columns"] == ["writetime(hits)", "ttl(hits)"]


def test_a_target_loses_elements_whose_removal_left_no_write_time(rig, keyspace):
    keyspace.run_script("""
        CREATE TYPE pair (a int, b int);
        CREATE TABLE loose (id int PRIMARY KEY, tags set<int>, scores map<int, int>, both pair);
        INSERT INTO loose (id, tags, scores, both) VALUES (1, {1, 2}, {1: 1, 2: 2}, {a: 1, b: 2});
        INSERT INTO loose (id, tags, scores, both) VALUES (2, {1, 2}, {1: 1, 2: 2}, {a: 1, b: 2});
    """)
    copy = {"hosts": [HOST], "port": keyspace.port, "keyspace": keyspace.name, "table": "copy"}
    add(rig, keyspace, "loose", cassandra={"poll": True}, targets=[{"cql": copy}])
    removals = """
        UPDATE loose SET tags = tags - {1}, scores[1] = null, both.a = null WHERE id = 1;
        DELETE tags, scores, both FROM loose WHERE id = 2;
    """
    for changes in ("", removals):
        keyspace.run_script(changes)
        rig.run("poll")
        rig.run("replicate", "--drain")
        assert keyspace.run("SELECT * FROM copy") == keyspace.run("SELECT * FROM loose")


def test_counters_are_polled_and_never_streamed(rig, keyspace):
    keyspace.run("CREATE TABLE hits (id int PRIMARY KEY, n counter)")
    add(rig, keyspace, "hits", cassandra={"poll": True})
    for step, total in ((5, 5), (-7, -2)):
        keyspace.run("UPDATE hits SET n = n + %s WHERE id = 1", step)
        rig.run("poll")
        assert rig.live("hits") == {1: {"id": 1, "n": total}}
    rig.table("hits", topics=["app.ks.hits"])
    assert "the counter n" in rig.run("merge", status=1).err


def test_a_repair_mends_what_the_stream_leaves_out(rig, keyspace):
    keyspace.run("CREATE TABLE log (p int, c int, v int, PRIMARY KEY (p, c))")
    connector = Connector("legacy", f"app.{keyspace.name}.log", ["p", "c"], ["v"])
    add(rig, keyspace, "log", topics=[connector.topic])
    rig.run("snapshot", "log")
    now = int(time.time() * 1e6)

    def insert(c, at):
        keyspace.run(f"INSERT INTO log (p, c, v) VALUES (1, {c}, {at % 100}) USING TIMESTAMP {at}")
        rig.send([connector.insert([1, c], at, {"v": at % 100})])

    for c in range(4):
        insert(c, now)
    rig.sync()
    keyspace.run(f"DELETE FROM log USING TIMESTAMP {now + 1} WHERE p = 1 AND c < 2")
    assert "deletes of a range" in rig.run("check").out
    assert verified(rig, status=1)["extra"] == 2
    assert verified(rig, "--repair")["repaired"] == 2
    rig.send([connector.insert([1, 0], now, {"v": now % 100})])  # the connector restarts
    insert(1, now + 2)
    rig.sync()
    assert sorted(rig.merged("log", "c")) == [1, 2, 3]
    assert verified(rig, "--write-times")["state"] == "equal"

    keyspace.run("TRUNCATE log")
    insert(9, now + 3)
    rig.run("snapshot", "log")
    rig.sync()
    assert list(rig.merged("log", "c")) == [9]


def test_run_polls_a_keyspace_that_init_set_up_without_kafka(rig, keyspace, monkeypatch):
    keyspace.run_script('CREATE TABLE one (id int PRIMARY KEY);\nCREATE TABLE "Two" (id int PRIMARY KEY, v int)')
    monkeypatch.setenv("CLUSTER", f"{HOST}:{keyspace.port}")
    source = f"cassandra://${{CLUSTER}}/{keyspace.name}"
    assert list(rig.run("init", "--source", source, "--json").json["added"]) == ["Two", "one"]
    assert rig.run("init", "--source", source, "--json").json["added"] == {}
    assert "${CLUSTER}" in rig.path.read_text()
    rig.run("check")
    keyspace.run("INSERT INTO one (id) VALUES (1)")
    rig.start("run")
    eventually(lambda: last_poll(rig.store, rig.config.table("one")), "the first poll")
    assert by_key(rig.query("FROM one")) == {1: {"id": 1}}

    def has_settled():
        """Both tables are polled, and the nightly merge has looked at yesterday, of which they have no history."""
        polled = all(last_poll(rig.store, table) for table in rig.config.tables.values())
        return polled and all(table["merges"] for table in rig.run("status", "--json").json["tables"])

    eventually(has_settled, "the polls and the merges")
    status = rig.run("status", "--json").json
    assert status["kafka_error"] is None
    assert [(table["table"], table["state"], table["lag"], table["dead_letters"]) for table in status["tables"]] == [
        ("Two", "ok", None, 0),
        ("one", "ok", None, 0),
    ]
    assert all("waits for its history" in table["merges"][-1]["message"] for table in status["tables"])


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [
        ("{url}/absent", 1, "has no table"),
        ("cassandra://me:hunter2@{closed}/ks/t", 1, "Cannot connect"),
        ("{url}", 2, "not the URL"),
    ],
)
def test_a_wrong_source_is_explained(rig, keyspace, source, status, message):
    rig.table("t", source=source.format(url=keyspace.url, closed=f"{HOST}:{free_port()}"))
    result = rig.run("snapshot", "t", status=status)
    assert message in result.err and "hunter2" not in result.err


def test_a_wrong_cell_is_found_in_a_row_that_never_rests(rig, keyspace, monkeypatch):
    keyspace.run("CREATE TABLE busy (id int PRIMARY KEY, body text, seen timeuuid)")
    keyspace.run("INSERT INTO busy (id, body) VALUES (1, 'old')")
    add(rig, keyspace, "busy")
    rig.run("snapshot", "busy")
    keyspace.run("UPDATE busy SET body = 'new' WHERE id = 1")
    look_up = CassandraReader.look_up

    def change_and_look_up(reader, keys):
        keyspace.run("UPDATE busy SET seen = now() WHERE id = 1")
        return look_up(reader, keys)

    monkeypatch.setattr(CassandraReader, "look_up", change_and_look_up)
    assert "body" in verified(rig, status=1)["differences"][0]["columns"]
