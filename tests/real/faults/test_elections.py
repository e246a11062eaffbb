"""A leader that lacks records that were read stops the table. Any other change of leader does not."""

from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka.admin import NewTopic

from lakefeed import clock
from lakefeed.lake.notes import TableNotes
from lakefeed.lake.raw import FileChanges
from tests.servers.kafka import Broker, Kafka
from tests.support.events import Stream
from tests.support.faults.helpers import await_events, following, names
from tests.support.rig import Rig, eventually


class Pipeline:
    """A lake of its own with one table, whose topic is on the given brokers."""

    def __init__(self, folder, cluster, name, replicas):
        (folder / name).mkdir()
        self.rig, self.items, self.rows = Rig(folder / name, cluster), Stream(connector=name), {}
        self.items.now = clock.now_ms()
        self.rig.configure(kafka=self.rig.settings["kafka"] | {"topic.metadata.refresh.interval.ms": 500})
        self.rig.table("items", topics=[self.items.topic])
        self._admin, self.topic = cluster.admin(), self.items.topic
        self.create(self.topic, replicas)

    def create(self, name, replicas):
        config = {"unclean.leader.election.enable": "true"}
        self._admin.create_topics([NewTopic(name, 1, replica_assignment=[replicas], config=config)])[name].result()
        self.rig.topics.add(name)

    def await_replicas(self, leader, in_sync):
        def reached():
            partition = self._admin.list_topics(timeout=30).topics[self.topic].partitions[0]
            return (partition.leader, sorted(partition.isrs)) == (leader, in_sync)

        eventually(reached, f"leader {leader} of {self.topic}")

    def insert(self, *ids):
        self.items.now = max(self.items.now, clock.now_ms())
        self.rig.send([self.items.insert(id=id, name=f"n{id}")._replace(timestamp=clock.now_ms()) for id in ids])
        self.rows |= {id: f"n{id}" for id in ids}

    def comment(self, text):
        statement = f"ALTER TABLE items COMMENT '{text}'"
        change = self.items.schema_change(statement, {"id": "INT", "name": "TEXT"})
        self.rig.send([change._replace(timestamp=clock.now_ms())])

    def load(self):
        export, taken_ms = self.rig.folder / "items.csv", max(self.items.now, clock.now_ms()) + 1000
        export.write_text("id,name\n" + "".join(f"{id},{name}\n" for id, name in self.rows.items()))
        eventually(lambda: clock.now_ms() > taken_ms + 1000)
        self.rig.run("snapshot", "items", "--from", export, "--taken-at", datetime.fromtimestamp(taken_ms / 1000, UTC))

    def stop_cause(self):
        return getattr(TableNotes(self.rig.store, "items").stop(), "cause", "")

    def assert_equals_the_source(self):
        self.rig.sync()
        assert names(self.rig.merged("items")) == self.rows
        assert self.rig.run("status", "--json").json["tables"][0]["state"] == "ok"


@pytest.fixture(scope="module")
def elected(tmp_path_factory):
    """Pipelines after broker 2 has died. Broker 3 leads in its place, without each topic's third and fourth record."""
    folder = tmp_path_factory.mktemp("elections")
    with ExitStack() as stack:
        first = stack.enter_context(Kafka(folder / "1"))
        first.create_topic("__consumer_offsets", 1)  # The groups must be on the broker that stays.
        old, stale = (stack.enter_context(Broker(folder / str(id), first, id)) for id in (2, 3))
        cut = ("running", "idle", "longer", "level", "dated", "shorter", "upgraded", "unharmed")
        replicas = {name: [2, 3] for name in cut} | {name: [2, 1] for name in ("clean_running", "clean_down", "ddl")}
        made = {name: Pipeline(folder, first, name, own) for name, own in replicas.items()}
        for name, pipeline in made.items():
            stack.enter_context(closing(pipeline.rig))
            pipeline.await_replicas(2, sorted(replicas[name]))
            pipeline.insert(1, 2)
        made["shorter"].rig.run("ingest", "--drain")
        made["shorter"].load()  # From before the loss, so it cannot make up for it.
        ddl = made["ddl"]
        ddl.create("ddl", [2, 3])
        ddl.comment("kept")
        stale.stop()
        ddl.comment("lost")
        for name, pipeline in made.items():
            if name != "unharmed":
                pipeline.insert(3, 4)
            if not name.endswith("running"):
                pipeline.rig.run("ingest", "--drain")
        made["upgraded"].rig.raw("items").update(lambda state: state.leader_epochs.clear() or FileChanges())
        made["upgraded"].rig.run("ingest", "--drain")

        with ExitStack() as running:
            for name in ("running", "idle", "clean_running"):
                running.enter_context(following(made[name].rig))
                await_events(made[name].rig, 4)
            old.stop()
            stale.start()
            for name, pipeline in made.items():
                pipeline.await_replicas(replicas[name][1], replicas[name][1:])
                pipeline.rig.close()  # Its producer would fail on the sequence numbers that the broker lost.
                pipeline.insert(*{"level": (5, 6), "dated": (5, 6), "shorter": (5,)}.get(name, (5, 6, 7)))
            ddl.comment("in the place of the lost one")
            await_events(made["clean_running"].rig, 7)
            eventually(lambda: made["running"].stop_cause() and made["idle"].stop_cause(), "the running tables' stop")
        yield made


def test_a_dated_merge_notices_a_truncation_before_ingest_does(elected):
    pipeline = elected["dated"]
    pipeline.rig.table("items", assume_complete_after="1s")
    yesterday = datetime.now(UTC).date() - timedelta(1)
    assert "was truncated at offset 2" in pipeline.rig.run("merge", "--date", yesterday, status=75).err


@pytest.mark.parametrize("name", ["running", "idle", "longer", "level", "shorter", "upgraded"])
def test_a_truncated_log_stops_the_table_until_it_is_loaded_again(elected, name):
    pipeline = elected[name]
    cause = f"The log of {pipeline.topic}[0] was truncated at offset 2"
    error = pipeline.rig.run("ingest", "--drain", status=1).err
    assert cause in error and "lakefeed snapshot items" in error
    assert cause in pipeline.rig.run("merge", status=1).err
    [status] = pipeline.rig.run("status", "--json", status=None).json["tables"]
    assert status["state"] == "stopped" and cause in status["cause"]

    pipeline.load()
    pipeline.insert(8)
    pipeline.rig.send([pipeline.items.update(id=4, name="changed"), pipeline.items.delete(id=3)])
    pipeline.rows[4] = "changed"
    del pipeline.rows[3]
    pipeline.assert_equals_the_source()


def test_a_truncated_schema_change_topic_stops_the_merges(elected):
    pipeline = elected["ddl"]
    pipeline.rig.run("ingest", "--drain")
    assert "ddl[0] was truncated at offset 1" in pipeline.rig.run("merge", status=1).err
    pipeline.load()
    pipeline.assert_equals_the_source()


@pytest.mark.parametrize("name", ["clean_running", "clean_down", "unharmed"])
def test_a_leader_that_has_all_that_was_read_stops_nothing(elected, name):
    assert elected[name].stop_cause() == ""
    elected[name].assert_equals_the_source()
