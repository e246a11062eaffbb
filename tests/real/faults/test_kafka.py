"""What only a real broker does: retention, transactions, compaction, new partitions, groups and TLS."""

import ssl
from contextlib import closing
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import NewPartitions

from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.lake.notes import TableNotes
from tests.servers.kafka import PASSWORD, Kafka
from tests.support.corpus import Case
from tests.support.events import Stream
from tests.support.faults.helpers import await_events, following, names, offsets
from tests.support.registry import Registry
from tests.support.rig import Rig, eventually


@pytest.fixture
def rig(real_rig):
    real_rig.configure(kafka=real_rig.settings["kafka"] | {"topic.metadata.refresh.interval.ms": 500})
    return real_rig


def expire(kafka, topic, before, partition=0):
    admin = kafka.admin()
    [done] = admin.delete_records([TopicPartition(topic, partition, before)]).values()
    done.result()


def add_partition(kafka, topic):
    admin = kafka.admin()
    admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    eventually(lambda: len(admin.list_topics(topic).topics[topic].partitions) == 2)


def load(rig, items, rows):
    export = rig.folder / "items.csv"
    export.write_text("id,name\n" + "".join(f"{id},{name}\n" for id, name in rows.items()))
    items.now += 5000
    rig.run("snapshot", "items", "--from", export, "--taken-at", datetime.fromtimestamp(items.now / 1000, UTC))
    items.now += 5000


def test_offsets_lost_to_retention_stop_the_table_until_a_snapshot(rig, kafka, items):
    other = Stream("other", connector=items.connector)
    rig.table("other", topics=[other.topic])
    rig.send([items.insert(id=1, name="a"), other.insert(id=1, name="z")])
    rig.sync()
    rig.send([items.delete(id=1), items.insert(id=2, name="b"), items.insert(id=3, name="c"), other.delete(id=1)])
    expire(kafka, items.topic, 3)

    error = rig.run("ingest", "--drain", status=1).err
    assert f"Offsets 1 to 2 of {items.topic}[0] were removed" in error and "lakefeed snapshot items" in error
    assert "Offsets 1 to 2" in rig.run("merge", status=1).err
    assert rig.merged("other") == {}
    with following(rig):
        load(rig, items, {2: "b", 3: "c"})
        rig.send([items.insert(id=4, name="d")])
        await_events(rig, 3)
    rig.run("merge")
    assert names(rig.merged("items")) == {2: "b", 3: "c", 4: "d"}
    assert TableNotes(rig.store, "items").stop() is None


def test_a_topic_with_no_beginning_is_ingested_but_not_merged(rig, kafka, items):
    rig.send([items.insert(id=1, name="a"), items.insert(id=2, name="b")])
    expire(kafka, items.topic, 1)
    rig.run("ingest", "--drain")
    assert offsets(rig) == [1]
    assert "lakefeed snapshot items" in rig.run("merge", status=75).err
    load(rig, items, {1: "a", 2: "b"})
    rig.run("merge")
    assert names(rig.merged("items")) == {1: "a", 2: "b"}


def test_a_new_partition_with_no_beginning_is_a_loss(rig, kafka, items):
    rig.send(items.snapshot([{"id": 1}, {"id": 2}]))
    rig.sync()
    add_partition(kafka, items.topic)
    with closing(Rig(rig.folder, kafka)) as later:  # whose producer knows the partition
        later.topics.add(items.topic)
        later.send(items.insert(id=id)._replace(partition=1) for id in (3, 4))
    expire(kafka, items.topic, 1, partition=1)
    assert f"Offsets 0 to 0 of {items.topic}[1]" in rig.run("ingest", "--drain", status=1).err


def test_a_topic_that_is_made_again_stops_the_table_even_if_it_is_longer(rig, kafka, items):
    rig.send([items.insert(id=1, name="a")])
    notes = TableNotes(rig.store, "items")
    with following(rig):
        await_events(rig, 1)
        kafka.delete_topic(items.topic)
        eventually(lambda: "no longer exist" in str(notes.stop()))
        with closing(Rig(rig.folder, kafka)) as later:
            later.send(items.snapshot([{"id": id, "name": "new"} for id in (2, 3, 4)]))
        eventually(lambda: "deleted and made again" in str(notes.stop()))
        assert offsets(rig) == [0]
        rig.run("reset", "items", "--yes")
        await_events(rig, 3)
    rig.run("merge")
    assert names(rig.merged("items")) == dict.fromkeys((2, 3, 4), "new")


def test_a_shard_whose_topic_was_deleted_is_retired_and_the_others_go_on(rig, kafka, items):
    gone = Stream(database="gone", connector=items.connector)
    rig.table("items", topics=[items.topic, gone.topic], assume_complete_after="1s")
    rig.send([items.insert(id=1, name="a"), gone.insert(id=2, name="b")])
    rig.run("ingest", "--drain")
    kafka.delete_topic(gone.topic)
    eventually(lambda: "lakefeed retire" in rig.run("merge", "--date", "2026-03-01", status=None).err)
    rig.run("retire", "items", "--shard", gone.topic, "--keep-rows", "--yes")
    rig.send([items.update(id=1, name="c")])
    rig.run("ingest", "--drain")
    rig.run("merge", "--date", "2026-03-01")
    assert names(rig.merged("items")) == {1: "c", 2: "b"}


def test_only_committed_transactions_are_read_and_their_markers_are_no_loss(rig, kafka, items):
    rig.create_topic(items.topic)
    producer = Producer({"bootstrap.servers": kafka.address, "transactional.id": items.topic, "log_level": 0})
    producer.init_transactions()

    def begin(record):
        producer.begin_transaction()
        producer.produce(record.topic, record.value, record.key)
        producer.flush()

    def drain_to(end):
        with closing(KafkaCluster(rig.config.kafka)) as cluster:  # markers are written after the answer
            eventually(lambda: cluster.ends([(items.topic, 0)]) == {(items.topic, 0): end})
        rig.sync()
        assert rig.raw("items").state.offset(items.topic, 0) == end

    begin(items.insert(id=1, name="kept"))
    producer.commit_transaction()
    begin(items.insert(id=2, name="aborted"))
    producer.abort_transaction()
    begin(items.insert(id=3, name="open"))
    drain_to(4)
    assert names(rig.merged("items")) == {1: "kept"}
    producer.commit_transaction()
    drain_to(6)
    expire(kafka, items.topic, 6)
    rig.sync()
    assert names(rig.merged("items")) == {1: "kept", 3: "open"}


def test_a_compacted_topic_is_no_loss(rig, kafka, items):
    eager = {
        "cleanup.policy": "compact",
        "segment.ms": 1,
        "min.cleanable.dirty.ratio": 0,
        "delete.retention.ms": 10**13,
    }
    rig.create_topic(items.topic, config=eager)
    rig.send([items.insert(id=1, name="a"), items.insert(id=2, name="b")])
    rig.sync()
    delete = items.delete(id=2)
    rig.send([items.update(id=1, name="c"), delete, delete._replace(value=None), items.update(id=1, name="d")])
    items.now += 60_000
    rig.send([items.insert(id=3, name="e")])
    with closing(KafkaCluster(rig.config.kafka)) as cluster:
        eventually(lambda: len(list(cluster.read((items.topic, 0), 0, 7))) == 3, "the log cleaner")
    rig.sync()
    assert names(rig.merged("items")) == {1: "d", 3: "e"}


def test_replicas_share_a_table_and_pick_up_new_topics_and_partitions(rig, kafka, items):
    rig.configure(kafka=rig.settings["kafka"] | {"heartbeat.interval.ms": 200})
    rig.table("items", topics=[f"^{items.connector}\\..*\\.items$"], mode="history")
    rig.send([items.insert(id=1, name="a")])
    with following(rig) as first:
        with following(rig) as second:
            await_events(rig, 1)
            add_partition(kafka, items.topic)
            eventually(
                lambda: len(first.runners[0].partitions) == len(second.runners[0].partitions) == 1, "a share each"
            )
            with closing(Rig(rig.folder, kafka)) as later:
                later.topics.add(items.topic)
                later.send(items.insert(id=id, name="b")._replace(partition=id % 2) for id in (2, 3))
            await_events(rig, 3)
        rig.send([Stream(connector=items.connector, database="shard2").insert(id=4, name="c")])
        await_events(rig, 4)
        eventually(lambda: len(first.runners[0].partitions) == 3, "all partitions")
    assert offsets(rig) == [0, 0, 0, 1]


def test_tls_and_passwords(tmp_path):
    with Kafka(tmp_path / "kafka", secure=True) as kafka, closing(Rig(tmp_path, kafka)) as rig:
        case = Case("postgres-toast-avro").set_up(rig)
        [name] = case.tables
        rig.send(case.records)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(kafka.folder / "keystore.pem")
        registry = {"url": Registry(case.registry.schemas, tls).url}

        rig.configure(kafka=kafka.secure_properties | {"sasl.password": "not-" + PASSWORD}, schema_registry=registry)
        with pytest.raises(Exception, match="Authentication failed") as refusal:
            KafkaCluster(rig.config.kafka, timeout=5).topics()
        assert PASSWORD not in str(refusal.value)

        rig.configure(kafka=kafka.secure_properties)
        with following(rig) as consumer:
            assert "CERTIFICATE_VERIFY_FAILED" in str(eventually(lambda: consumer.runners[0].error))
        rig.configure(schema_registry=registry | {"ca_file": str(kafka.folder / "ca.pem")})
        rig.sync()
        case.assert_equals(name, rig.delta("merged", name))
