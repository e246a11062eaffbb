"""A collection on a real server, and a lake that follows it."""

import json
import time
import uuid

from bson import json_util

from tests.mongodb.streams import compact
from tests.support.rig import Record


class Site:
    """Stands in for the connector: `relay` turns the collection's real change stream into its records."""

    def __init__(self, rig, server, **options):
        self.rig, self.server, self.database = rig, server, f"shop{uuid.uuid4().hex[:8]}"
        self.items = server.create_collection(self.database, "items", **options)
        self.topic = f"prod.{self.database}.items"
        self._stream = self.items.database.watch(full_document="whenAvailable", max_await_time_ms=20)
        rig.create_topic(self.topic)
        rig.configure(monitor={"interval": "1s"})  # which `heal` takes for the silence of an idle connector
        rig.table("items", topics=[self.topic], source=self.url())

    def url(self, collection="items"):
        return self.server.url(f"{self.database}/{collection}")

    def relay(self, lose=False):
        """Sends and ingests the changes so far, or loses them. It returns them."""
        marks = self.items.database["marks"]
        mark, changes = marks.insert_one({}).inserted_id, []
        while (change := self._stream.next()).get("documentKey") != {"_id": mark}:
            if change["ns"].get("coll") == "items" and "documentKey" in change:
                changes.append(change)
        if changes and not lose:
            self.rig.send(map(self._record, changes))
            self.rig.run("ingest", "--drain")
        return changes

    def verify(self, *options, status=0):
        [report] = self.rig.run("verify", "--json", "--rate", 0, "--settle", 0, *options, status=status).json
        return report

    def in_lake(self):
        """Each document as the driver reads it, with integer ids."""
        rows = self.rig.live("items", "_id")
        return {int(id): json_util.loads(row["document"]) for id, row in rows.items()}

    def in_source(self):
        return {document["_id"]: document for document in self.items.find()}

    def _record(self, change):
        op = {"insert": "c", "delete": "d"}.get(change["operationType"], "u")
        wall_ms = int(json.loads(_canonical(change["wallTime"]))["$date"]["$numberLong"])
        source = {"connector": "mongodb", "name": "prod", "ts_ms": wall_ms, "snapshot": "false", "db": self.database}
        source |= {"collection": "items", "ord": change["clusterTime"].inc, "wallTime": wall_ms}
        after = change.get("fullDocument") and _canonical(change["fullDocument"])
        value = {"before": None, "after": after, "source": source, "op": op, "ts_ms": int(time.time() * 1000)}
        return Record(self.topic, compact({"id": json_util.dumps(change["documentKey"]["_id"])}), compact(value))


def _canonical(value):
    return json_util.dumps(value, json_options=json_util.CANONICAL_JSON_OPTIONS)
