"""Only ingest asks `source` for the definition, and it goes on whatever the database does."""

import socket
import threading
import time
from decimal import Decimal

import pytest

from lakefeed import clock
from lakefeed.ingest.source_copier import SourceCopier
from lakefeed.lake import paths
from lakefeed.lake.definitions import StoredDefinitions
from lakefeed.lake.raw import FileChanges
from lakefeed.maintain.reset import drop
from tests.support.direct import Direct
from tests.support.events import Stream
from tests.support.rig import eventually
from tests.table.schema.support import Database, postgres_column


class Listener:
    """A server on loopback that counts its connections. It closes each at once, or else never answers."""

    def __init__(self):
        self.connections, self.hangs = [], False
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            try:
                connection, _ = self._socket.accept()
            except OSError:
                return
            self.connections.append(connection)
            if not self.hangs:
                connection.close()

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)
        for connection in (self._socket, *self.connections):
            connection.close()


class SlowDatabase(Database):
    def __init__(self, *columns):
        super().__init__(*columns)
        self.asked, self.may_answer = 0, threading.Event()

    def ask(self, table):
        self.asked += 1
        assert self.may_answer.wait(60)
        return super().ask(table)


@pytest.fixture
def listener():
    yield (listener := Listener())
    listener.close()


@pytest.fixture
def lake(tmp_path):
    """It has one row, which cannot be read without the definition."""
    lake = Direct(tmp_path, {"source": "postgresql://127.0.0.1/app/public.items"})
    lake.items = Stream(dialect="postgres", schemas=False, columns={"id": "int32", "x": "bytes"})
    lake.ingest([lake.items.insert(id=1, x="BNI=")])
    return lake


@pytest.fixture
def database():
    yield (database := SlowDatabase(postgres_column("x", "numeric(6,2)")))
    database.may_answer.set()


@pytest.mark.parametrize(("dialect", "scheme"), [("mysql", "mysql"), ("postgres", "postgresql")])
def test_query_and_merge_open_no_connection_to_the_source(rig, listener, dialect, scheme):
    items = Stream(dialect=dialect)
    rig.table("items", topics=[items.topic], source=f"{scheme}://127.0.0.1:{listener.port}/shop/items", snapshot="none")
    rig.send([items.insert(id=1, name="a")])
    assert "was not copied" in rig.run("ingest", "--drain").err
    by_ingest = len(listener.connections)
    assert by_ingest

    assert rig.live("items") == {1: {"id": 1, "name": "a"}}
    rig.run("merge")
    assert rig.merged("items") == rig.live("items")
    assert len(listener.connections) == by_ingest


def test_a_merge_that_needs_the_source_says_why_ingest_could_not_copy_it(rig, listener):
    items = Stream(schemas=False)
    rig.table("items", topics=[items.topic], source=f"mysql://127.0.0.1:{listener.port}/shop/items", snapshot="none")
    rig.send([items.insert(id=1, name="a")])
    rig.run("ingest", "--drain")
    by_ingest = len(listener.connections)
    message = rig.run("merge", status=75).err
    assert str(listener.port) in message and "ingest --drain" in message
    assert len(listener.connections) == by_ingest


def test_an_export_that_needs_the_source_fails_with_its_outage(rig, listener):
    rig.table("items", topics=["db.shop.items"], source=f"mysql://127.0.0.1:{listener.port}/shop/items")
    (export := rig.folder / "items.csv").write_text("id,name\n1,a\n")
    result = rig.run("snapshot", "items", "--from", str(export), "--taken-at", "2026-03-01T00:00Z", status=1)
    assert str(listener.port) in result.err.partition("error:")[2]


def test_ingest_commits_batch_after_batch_while_the_source_hangs(rig, listener):
    items, listener.hangs = Stream(), True
    source = f"mysql://127.0.0.1:{listener.port}/shop/items?connect_timeout=600"
    rig.configure(ingest={"interval": "1s"})
    rig.table("items", topics=[items.topic], source=source, snapshot="none")
    rig.create_topic(items.topic)
    rig.start("ingest")
    eventually(lambda: listener.connections, "ingest to ask the source")
    for id in (1, 2):
        rig.send([items.insert(id=id, name="a")])
        eventually(lambda id=id: rig.raw("items").state.events == id, "the batch")
    assert len(listener.connections) == 1


def test_a_batch_that_comes_during_a_copy_gets_another_and_an_idle_table_gets_none(lake, database):
    copier = SourceCopier(lake.store, database.ask, identify=lambda *_: None)
    copier.note(lake.table, lake.raw)
    eventually(lambda: database.asked)
    lake.ingest([lake.items.insert(id=2, x="BNI=")])
    copier.note(lake.table, lake.raw)
    database.may_answer.set()
    eventually(lambda: database.asked == 2)
    copier.finish([lake.table])
    assert database.asked == 2
    assert set(lake.live()) == {1, 2}


def test_a_query_waits_for_the_copy_that_follows_a_batch(lake, database):
    def just_ingested(state):
        state.ingested_ms = clock.now_ms()
        return FileChanges()

    lake.raw.update(just_ingested)
    SourceCopier(lake.store, database.ask, identify=lambda *_: None).note(lake.table, lake.raw)
    threading.Timer(0.3, database.may_answer.set).start()
    assert lake.live() == {1: {"id": 1, "x": Decimal("12.34")}}


def test_a_drain_gives_up_on_a_slow_source_that_its_rows_can_do_without(tmp_path, database):
    lake = Direct(tmp_path, {"source": "postgresql://127.0.0.1/app/public.items"})
    lake.ingest([Stream(dialect="postgres").insert(id=1, name="a")])
    SourceCopier(lake.store, database.ask, identify=lambda *_: None, patience=0.05).finish([lake.table])
    assert "did not answer" in StoredDefinitions(lake.store, lake.table).source_outage().cause
    assert lake.merge().rows == 1


def test_a_drain_waits_longer_for_a_source_that_its_rows_need(lake, database):
    threading.Timer(0.3, database.may_answer.set).start()
    SourceCopier(lake.store, database.ask, identify=lambda *_: None, patience=0.05).finish([lake.table])
    assert lake.merge().rows == 1


def test_a_service_that_stops_does_not_wait_long_for_the_source(lake, database):
    copier = SourceCopier(lake.store, database.ask, identify=lambda *_: None, patience=0.05)
    copier.note(lake.table, lake.raw)
    began = time.monotonic()
    copier.finish()
    copier.finish([lake.table])
    assert time.monotonic() - began < 30  # a drain would wait for 60 seconds
    assert "did not answer" in StoredDefinitions(lake.store, lake.table).source_outage().cause


def test_a_late_answer_leaves_no_file_of_a_dropped_table(lake, database):
    copier = SourceCopier(lake.store, database.ask, identify=lambda *_: None)
    copier.note(lake.table, lake.raw)
    drop(lake.store, "items")
    database.may_answer.set()
    copier.finish()
    assert [file.path for file in lake.store.list(paths.state("items"))] == [paths.drop_note("items")]
