"""Makes this folder's streams again, on real servers: python -m tests.mongodb.captured.capture"""

import base64
import gzip
import json
import tempfile
from pathlib import Path

from bson import CodecOptions, DatetimeMS, Decimal128, Int64
from bson.raw_bson import RawBSONDocument
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from tests.servers.kafka import Kafka
from tests.servers.mongodb import MongoConnect, MongoDB

from . import FOLDER
from .samples import EQUAL_IDS, IDS, LOOKALIKES, OBJECT_ID, VALUES, documents

SAMPLES = ["values", "lookalikes", "ids", "ids_streamed", "ids_deleted", "ids_equal"]
CHANGED = ["orders", "no_images"]
MOVED = ["dropped", "renamed", "renamed_to"]

NO_SCHEMAS = {
    f"{part}.converter{name}": value
    for part in ("key", "value")
    for name, value in {"": "org.apache.kafka.connect.json.JsonConverter", ".schemas.enable": "false"}.items()
}
POST_IMAGE = {"capture.mode.full.update.type": "post_image"}
BOTH_IMAGES = {"capture.mode": "change_streams_update_full_with_pre_image"}
SIGNALS = {"signal.data.collection": "shop.signals", "incremental.snapshot.chunk.size": "4"}


def _flattened(options=None):
    # The transform fails on some documents, which are then missing from the stream.
    settings = {"transforms": "unwrap", "errors.tolerance": "all", "errors.log.enable": "true"}
    options = {"type": "io.debezium.connector.mongodb.transforms.ExtractNewDocumentState"} | (options or {})
    return settings | {f"transforms.unwrap.{name}": value for name, value in options.items()}


REWRITE = {"delete.tombstone.handling.mode": "rewrite", "add.fields": "op,ts_ms,source.ts_ms,source.ord,collection"}
STREAMS = {  # name: (collections, settings)
    "default": (SAMPLES + CHANGED + MOVED, {}),
    "schemaless": (CHANGED, NO_SCHEMAS),
    "post_image": (SAMPLES + CHANGED + MOVED, POST_IMAGE | NO_SCHEMAS),
    "changes_only": (CHANGED, {"capture.mode": "change_streams"} | NO_SCHEMAS),
    "pre_image": (CHANGED, {"capture.mode": "change_streams_with_pre_image"} | NO_SCHEMAS),
    "pre_image_lookup": (CHANGED, BOTH_IMAGES | NO_SCHEMAS),
    "both_images": (
        CHANGED,
        BOTH_IMAGES | POST_IMAGE | {"provide.transaction.metadata": "true", "heartbeat.interval.ms": "3000"},
    ),
    "repeats": (["orders"], POST_IMAGE | NO_SCHEMAS),
    "repeats_lookup": (["orders"], NO_SCHEMAS),
    "incremental": (["orders", "signals"], POST_IMAGE | NO_SCHEMAS | SIGNALS),
    "flat": (SAMPLES + CHANGED, _flattened()),
    "flat_schemaless": (SAMPLES + CHANGED, _flattened() | NO_SCHEMAS),
    "flat_rewrite": (CHANGED, _flattened(REWRITE | {"add.headers": "op,source.ts_ms,source.ord"}) | POST_IMAGE),
    "flat_rewrite_schemaless": (
        CHANGED,
        _flattened(REWRITE | {"delete.tombstone.handling.mode.rewrite-with-id": "true"}) | NO_SCHEMAS,
    ),
    "flat_struct": (["orders"], _flattened({"flatten.struct": "true", "array.encoding": "document"})),
    "flat_changes_only": (["orders"], _flattened(REWRITE) | {"capture.mode": "change_streams"} | NO_SCHEMAS),
}
REPEATED = ["repeats", "repeats_lookup"]


def _order(number):
    return {
        "_id": number,
        "status": "new",
        "total": Decimal128("19.90"),
        "visits": Int64(number),
        "weight": 1.0,
        "placed": DatetimeMS(1_700_000_000_120),
        "customer": {"id": OBJECT_ID, "email": f"c{number}@example.com", "address": {"city": "Zürich"}},
        "tags": ["a", "b", "c"],
        "lines": [{"sku": "x", "count": 1}, {"sku": "y", "count": 2}],
    }


def write_before_the_snapshot(shop):
    shop["values"].insert_many(documents(VALUES, "snapshot"))
    shop.lookalikes.insert_many(documents(LOOKALIKES, "snapshot"))
    shop.ids.insert_many({"_id": id_, "n": number} for number, id_ in enumerate(IDS))
    shop.orders.insert_many(_order(number) for number in range(1, 11))
    for name in ("no_images", "dropped", "renamed", "renamed_to"):
        shop[name].insert_many({"_id": f"{name} {number}", "n": 0} for number in range(3))


def write_samples(shop):
    shop["values"].insert_many(documents(VALUES, "insert") + documents(VALUES, "update"))
    shop["values"].update_many({"_id": {"$regex": "^update"}}, {"$set": {"updated": True}})
    shop.lookalikes.insert_many(documents(LOOKALIKES, "insert"))
    for name in ("ids_streamed", "ids_deleted"):
        shop[name].insert_many({"_id": id_, "n": number} for number, id_ in enumerate(IDS))
    shop.ids_streamed.update_many({}, {"$inc": {"n": 100}})
    shop.ids_deleted.delete_many({})
    for first, second in EQUAL_IDS:
        shop.ids_equal.insert_one({"_id": first, "spelling": "first"})
        shop.ids_equal.delete_one({"_id": second})
        shop.ids_equal.insert_one({"_id": second, "spelling": "second"})


def write_each_operation(shop):
    orders = shop.orders
    orders.insert_many(_order(number) for number in range(11, 15))
    orders.update_one({"_id": 1}, {"$set": {"status": "paid", "customer.address.zip": "8001", "note": None}})
    orders.update_one({"_id": 2}, {"$unset": {"weight": "", "customer.email": ""}})
    orders.update_one({"_id": 3}, {"$push": {"tags": "d"}, "$inc": {"lines.1.count": 1}})
    orders.update_one({"_id": 4}, {"$pull": {"tags": "a"}, "$pop": {"lines": 1}, "$rename": {"status": "state"}})
    orders.update_one({"_id": 5}, [{"$set": {"tags": {"$slice": ["$tags", 1]}}}])
    orders.replace_one({"_id": 6}, {"status": "replaced"})
    orders.delete_one({"_id": 7})
    orders.update_one({"_id": 15}, {"$set": {"status": "upserted"}}, upsert=True)
    shop.no_images.update_one({"_id": "no_images 0"}, {"$inc": {"n": 1}})
    shop.no_images.delete_one({"_id": "no_images 1"})


def write_transactions(shop):
    orders = shop.orders
    with shop.client.start_session() as session:
        with session.start_transaction():
            orders.insert_one(_order(20), session=session)
            for status in ("first", "second", "third"):
                orders.update_one({"_id": 20}, {"$set": {"status": status}}, session=session)
            orders.insert_one(_order(21), session=session)
            orders.delete_one({"_id": 21}, session=session)
            orders.delete_one({"_id": 8}, session=session)
            orders.insert_one({"_id": 8, "status": "inserted again"}, session=session)
        with session.start_transaction():
            orders.delete_one({"_id": 9}, session=session)
            session.abort_transaction()


def write_while_stopped(shop):
    """A connector that looks documents up finds them as they are after all of this."""
    orders = shop.orders
    for status in ("packed", "shipped", "delivered"):
        orders.update_one({"_id": 11}, {"$set": {"status": status}})
    orders.update_one({"_id": 12}, {"$set": {"status": "about to go"}})
    orders.delete_one({"_id": 12})
    orders.update_one({"_id": 13}, {"$set": {"status": "about to go"}})
    orders.delete_one({"_id": 13})
    orders.insert_one({"_id": 13, "status": "inserted again"})
    orders.delete_many({"_id": {"$in": [10, 14]}})


def drop_and_rename(shop):
    shop.dropped.update_one({"_id": "dropped 0"}, {"$inc": {"n": 1}})
    shop.dropped.drop()
    shop.dropped.insert_one({"_id": "after the drop"})
    shop.renamed.rename("renamed_to", dropTarget=True)
    shop.renamed_to.update_one({"_id": "renamed 0"}, {"$inc": {"n": 1}})


class Capture:
    def __init__(self, mongodb, kafka, connect):
        self.mongodb, self.kafka, self.connect = mongodb, kafka, connect
        self.shop = mongodb.client.shop

    def run(self):
        for name in SAMPLES + CHANGED + MOVED + ["marks", "signals"]:
            self.mongodb.create_collection("shop", name, images=name != "no_images")
        write_before_the_snapshot(self.shop)
        settings = {stream: self._settings(stream) for stream in STREAMS}
        for stream in STREAMS:
            self.connect.add(stream, self.mongodb.connector_settings(stream, "shop") | settings[stream])
            self.connect.wait_streaming(stream)
        write_samples(self.shop)
        self._catch_up("samples")
        early = {stream: self._stop(stream) for stream in REPEATED}
        self._resume(REPEATED)

        write_each_operation(self.shop)
        self._catch_up("operations")
        signal = {"data-collections": ["shop.orders"], "type": "incremental"}
        self.shop.signals.insert_one({"type": "execute-snapshot", "data": signal})
        write_transactions(self.shop)
        self._catch_up("transactions")
        self.connect.wait(lambda: "incremental snapshotting of table" in self._log(), "take the incremental snapshot")

        for stream in STREAMS:
            self._stop(stream)
        write_while_stopped(self.shop)
        drop_and_rename(self.shop)
        for stream, offsets in early.items():  # As after a crash that came before Connect had saved later ones.
            self.connect.request("PATCH", f"/connectors/{stream}/offsets", offsets).raise_for_status()
        self._resume(STREAMS)
        self._catch_up("end")
        for stream in STREAMS:
            self._stop(stream)
        self._save(settings)

    @staticmethod
    def _settings(stream):
        collections, own = STREAMS[stream]
        return own | {
            "collection.include.list": ",".join(f"shop.{name}" for name in [*collections, "marks"]),
            "topic.creation.default.partitions": "2",
            "topic.creation.default.replication.factor": "1",
        }

    def _log(self):
        return self.connect.log.read_text(errors="replace").lower()

    def _stop(self, stream):
        """Returns the connector's offsets."""
        path = f"/connectors/{stream}"
        self.connect.request("PUT", f"{path}/stop").raise_for_status()
        self.connect.wait(lambda: not self.connect.request("GET", f"{path}/status").json()["tasks"], f"stop {stream}")
        return self.connect.request("GET", f"{path}/offsets").json()

    def _resume(self, streams):
        for stream in streams:
            self.connect.request("PUT", f"/connectors/{stream}/resume").raise_for_status()

    def _catch_up(self, mark):
        self.shop.marks.insert_one({"_id": mark})

        def arrived():
            marks = self._read(lambda topic: topic.endswith(".marks"))
            return len({record["topic"] for record in marks if mark in record["key"]}) == len(STREAMS)

        self.connect.wait(arrived, f"send the mark {mark}", timeout=90)

    def _read(self, wanted):
        settings = {"group.id": "capture", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
        consumer = Consumer({"bootstrap.servers": self.kafka.address} | settings)
        topics = [topic for name, topic in consumer.list_topics(timeout=60).topics.items() if wanted(name)]
        unread = {(topic.topic, partition) for topic in topics for partition in topic.partitions}
        consumer.assign([TopicPartition(*partition, OFFSET_BEGINNING) for partition in unread])
        found = []
        while unread:
            message = consumer.poll(60)
            if not message.error():
                found.append(_record(message))
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unread.discard((message.topic(), message.partition()))
        consumer.close()
        return sorted(found, key=lambda record: (record["topic"], record["partition"], record["offset"]))

    def _save(self, settings):
        (FOLDER / "settings.json").write_text(json.dumps(settings, indent=2) + "\n")
        records = self._read(lambda topic: not topic.startswith("_connect") and topic != "__consumer_offsets")
        for stream in STREAMS:
            own = [record for record in records if stream in record["topic"].split(".")[:2]]
            _write(f"{stream}.jsonl.gz", "".join(json.dumps(record) + "\n" for record in own))
        raw = self.shop.with_options(CodecOptions(RawBSONDocument))
        final = {
            name: [base64.b64encode(document.raw).decode() for document in raw[name].find()]
            for name in SAMPLES + CHANGED + MOVED
        }
        _write("final.json.gz", json.dumps(final))


def _record(message):
    return {
        "topic": message.topic(),
        "partition": message.partition(),
        "offset": message.offset(),
        "timestamp": message.timestamp()[1],
        "headers": [(name, _text(value)) for name, value in message.headers() or []],
        "key": _text(message.key()),
        "value": _text(message.value()),
    }


def _text(data):
    return None if data is None else data.decode()


def _write(name, text):
    (FOLDER / name).write_bytes(gzip.compress(text.encode(), mtime=0))


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        MongoDB(Path(folder, "mongodb")) as mongodb,
        Kafka(Path(folder, "kafka")) as kafka,
        MongoConnect(Path(folder, "connect"), kafka) as connect,
    ):
        Capture(mongodb, kafka, connect).run()


if __name__ == "__main__":
    main()
