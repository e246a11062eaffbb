"""A replica set, its connectors and lakefeed, with the faults that they are put through."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

import bson
from bson import CodecOptions, DatetimeConversion, json_util
from bson.raw_bson import RawBSONDocument
from pymongo import ReplaceOne

from tests.support.rig import eventually

PATIENCE = 240
MARKS = 12  # Enough ids to reach all three partitions.
JSON = json_util.JSONOptions(datetime_conversion=DatetimeConversion.DATETIME_MS)
DEPLOYED = json.loads((Path(__file__).parents[3] / "deploy/connectors/mongodb.json").read_text())["config"]
OF_THE_SITE = ("mongodb.", "topic.prefix", "database.", "collection.", "signal.")
SAFE = {name: value for name, value in DEPLOYED.items() if not name.startswith(OF_THE_SITE)}
FLATTEN = {
    "transforms": "unwrap",
    "transforms.unwrap.type": "io.debezium.connector.mongodb.transforms.ExtractNewDocumentState",
    "transforms.unwrap.delete.tombstone.handling.mode": "rewrite",
    "transforms.unwrap.add.fields": "op,ts_ms,source.ts_ms,source.ord,source.snapshot,db,collection",
}
CONNECTORS = {  # name: (collections, settings)
    "defaults": (["orders"], {}),
    "safe": (["orders", "accounts"], SAFE),
    "no_data": (["orders"], SAFE | {"snapshot.mode": "no_data"}),
    "flat": (["accounts"], SAFE | FLATTEN),
}
# A snapshot of `safe` marks its end in the signal collection, which is no table of the lake.
TABLES = {  # name: (connector, collection, settings)
    "orders": ("safe", "orders", {"snapshot": "none", "resnapshot": "full"}),
    "accounts": ("safe", "accounts", {"snapshot": "none", "resnapshot": "full", "mode": "history"}),
    "looked_up": ("defaults", "orders", {"snapshot": "none"}),
    "scanned": ("no_data", "orders", {}),
    "flattened": ("flat", "accounts", {"snapshot": "none"}),
}


class Pipeline:
    def __init__(self, rig, mongodb, connect, name, tables):
        self.rig, self.mongodb, self.connect, self.name = rig, mongodb, connect, name
        self.database = mongodb.client[name]
        self.tables = {table: TABLES[table] for table in tables}
        self.connectors = {f"{name}_{connector}": CONNECTORS[connector] for connector, _, _ in self.tables.values()}
        self.ingest = None
        self._saved_offsets = {}
        for collection in ("orders", "accounts", "signals"):
            mongodb.create_collection(name, collection)

    def start(self):
        rig, name = self.rig, self.name
        group = {"session.timeout.ms": 4000, "heartbeat.interval.ms": 500}
        rig.configure(kafka=rig.settings["kafka"] | group, ingest={"interval": "3s"})
        for table, (connector, collection, settings) in self.tables.items():
            topic = f"{name}_{connector}.{name}.{collection}"
            rig.create_topic(topic, 3)
            rig.table(table, topics=[topic], source=self.mongodb.url(f"{name}/{collection}"), live=True, **settings)
        for connector, (collections, settings) in self.connectors.items():
            own = {"collection.include.list": ",".join(f"{name}.{collection}" for collection in collections)}
            own["retriable.restart.connector.wait.ms"] = 1000
            if connector.endswith("_safe"):
                own["signal.data.collection"] = f"{name}.signals"
                own["incremental.snapshot.chunk.size"] = 20
            self.connect.add(connector, settings | self.mongodb.connector_settings(connector, name) | own)
            self.connect.wait_streaming(connector)
        if "scanned" in self.tables:
            self.scan()
        self._saved_offsets = {connector: self._streaming_offsets(connector) for connector in self.connectors}
        self.ingest = rig.start("ingest")

    def close(self):
        self.connect.start()
        for connector in set(self.connectors) & set(self.connect.request("GET", "/connectors").json()):
            self.connect.remove(connector)

    def restart_connectors(self):
        for connector in self.connectors:
            self._request("POST", f"/connectors/{connector}/tasks/0/restart")

    def repeat_changes(self):
        """Restarts the connectors from older offsets, as a crash before Connect has saved the latest does."""
        for connector in self.connectors:
            path = f"/connectors/{connector}"
            self._stop(path)
            latest = self._streaming_offsets(connector)
            assert latest != self._saved_offsets[connector]
            self._request("PATCH", f"{path}/offsets", self._saved_offsets[connector])
            self._saved_offsets[connector] = latest
            self._request("PUT", f"{path}/resume")

    def lose_offsets(self):
        """The connector never sends what was written meanwhile, and takes another snapshot."""
        connector = f"{self.name}_safe"
        path = f"/connectors/{connector}"
        self._stop(path)
        assert self.database.orders.delete_one({"step": {"$exists": True}}).deleted_count
        self._request("DELETE", f"{path}/offsets")
        self._request("PUT", f"{path}/resume")
        self._saved_offsets[connector] = self._streaming_offsets(connector)

    def scan(self):
        self.rig.run("snapshot", "scanned")

    def kill_connect(self):
        self.connect.kill()
        self.connect.start()

    def step_down(self):
        self.mongodb.step_down()

    def kill_primary(self):
        primary = self.mongodb.primary()
        primary.kill()
        primary.start()

    def kill_ingest(self):
        self._check_ingest()
        self.ingest.kill()
        self.ingest.wait()
        self.ingest = self.rig.start("ingest")

    def snapshot_incrementally(self):
        collections = [f"{self.name}.accounts"]  # Debezium refuses ids such as the dates and documents of `orders`.
        self.database.signals.insert_one({"type": "execute-snapshot", "data": {"data-collections": collections}})

    def merge(self):
        """A batch may end between a lookup that found nothing and its delete, and that table then refuses."""
        result = self.rig.run("merge", status=None)
        errors = [line for line in result.err.splitlines() if line.startswith("error")]
        assert result.status == len(errors), result
        assert all("An update of looked_up came without its row" in line for line in errors), result

    def documents(self, collection):
        """The BSON that the server holds."""
        raw = self.database.get_collection(collection, CodecOptions(RawBSONDocument))
        return sorted(document.raw for document in raw.find())

    def rows(self, layer, table):
        """Each document by its `_id` in the lake, as the BSON that pymongo makes of its text."""
        found = self.rig.delta(layer, table).select(["_id", "document"]).to_pylist()
        rows = {row["_id"]: bson.encode(json_util.loads(row["document"], json_options=JSON)) for row in found}
        assert len(rows) == len(found), "an id is repeated"
        return rows

    def differences(self, layer):
        """For each table that is not equal to its collection, the documents that only one of them has."""
        found = {}
        for table, (_, collection, _) in self.tables.items():
            documents, rows = self.documents(collection), sorted(self.rows(layer, table).values())
            if rows != documents:
                found[table] = {"lacks": _texts(set(documents) - set(rows)), "has": _texts(set(rows) - set(documents))}
        return found

    def catch_up(self):
        """Waits until the live tables have all that was written, by a last write to each partition of each topic."""
        mark = str(bson.ObjectId())
        for collection in ("orders", "accounts"):
            self.database[collection].bulk_write(
                [ReplaceOne({"_id": f"mark {number}"}, {"mark": mark}, upsert=True) for number in range(MARKS)]
            )

        def marked(table):
            if not (self.rig.folder / "lake/live" / table / "_delta_log").exists():
                return False
            return sum(mark in text for text in self.rig.delta("live", table)["document"].to_pylist()) == MARKS

        def caught_up():
            self._check_ingest()
            with suppress(subprocess.TimeoutExpired):
                self.ingest.wait(1)
            return all(marked(table) for table in self.tables)

        eventually(caught_up, "the live tables", PATIENCE)

    def _check_ingest(self):
        log = self.ingest.log.read_text()
        assert self.ingest.poll() is None and " ERROR " not in log.upper(), log[-4000:]

    def _stop(self, path):
        self._request("PUT", f"{path}/stop")
        eventually(lambda: not self._request("GET", f"{path}/status").json()["tasks"], "a stop", PATIENCE)

    def _streaming_offsets(self, connector):
        def saved():
            offsets = self._request("GET", f"/connectors/{connector}/offsets").json()
            return any("initsync" not in entry["offset"] for entry in offsets["offsets"]) and offsets

        return eventually(saved, f"the offsets of {connector}", PATIENCE)

    def _request(self, method, path, body=None):
        """Connect refuses requests while it rebalances."""

        def accepted():
            response = self.connect.request(method, path, body)
            return response.is_success and response

        return eventually(accepted, f"{method} {path}", PATIENCE)


def _texts(documents):
    return [json_util.dumps(bson.decode(document, JSON)) for document in sorted(documents)]
