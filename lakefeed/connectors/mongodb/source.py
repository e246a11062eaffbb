"""A collection in a replica set.

The primary says where the log ends. A read then waits until a majority has that cluster time, so no rollback takes its
documents back, and whichever member the URL's `readPreference` chooses may serve it.
"""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from bson import DatetimeConversion, MaxKey, Timestamp, encode, json_util
from bson.errors import BSONError
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.read_concern import ReadConcern

from lakefeed.config import Table
from lakefeed.connectors.address import Address, fits
from lakefeed.connectors.catalog import TableCatalog
from lakefeed.connectors.key_ranges import Key, KeyRange
from lakefeed.connectors.mongodb.bson_values import values_of
from lakefeed.connectors.mongodb.documents import DOCUMENT, ID, id_text, id_value, text_of
from lakefeed.connectors.mongodb.rows import DEFINITION, DocumentRows
from lakefeed.connectors.mongodb.session import Session, if_permitted, sharded
from lakefeed.connectors.mongodb.source_block import position_of, second_of
from lakefeed.connectors.mongodb.url import MongoAddress
from lakefeed.connectors.row_filters import transform_conditions
from lakefeed.connectors.source import ServerIdentity, Source, SourcePosition
from lakefeed.errors import NotReady, Unavailable, UsageError
from lakefeed.kafka.connector_settings import RunningConnector
from lakefeed.kafka.withholding import COLLECTION_FILTERS, PIPELINE
from lakefeed.model.position import LogPosition
from lakefeed.model.types import Definition

_LAST_INCREMENT = (1 << 32) - 1
_MARGIN_MS = 250  # for a write that has read the clock and not yet taken its cluster time
_MOST_CLOCK_LEAD = 600  # seconds by which a cluster time is taken to run ahead of its change's wall time, at most
_LOGS_CAPPED_REMOVALS = 13  # the wire version of MongoDB 5.0
_INDEX, _GREATEST_ID = [(ID, 1)], id_text({"$maxKey": 1})
_OWN_DATABASES = ("admin", "config", "local")
_JSON = json_util.JSONOptions(datetime_conversion=DatetimeConversion.DATETIME_MS)


class MongoSource(Source):
    dialect = "mongodb"
    read_privilege = "read"
    reads_absent_as_empty = True
    address: MongoAddress

    def __init__(self, address: Address, table: Table, index: int | None = None) -> None:
        super().__init__(address, table, index)
        self.session = Session(self.address)
        self._read_after = Timestamp(0, 0)  # the cluster time that every read must have reached

    def close(self) -> None:
        self.session.close()

    def copy(self) -> Self:
        other = super().copy()
        other._read_after = self._read_after
        return other

    def matches(self) -> list[Address]:
        address, databases = self.address, [self.address.database]
        if "*" in address.database:
            with self.session.client() as client:
                listed = client.list_databases(nameOnly=True, authorizedDatabases=True)
                databases = [own["name"] for own in listed if own["name"] not in _OWN_DATABASES]
        return [
            replace(address, database=database, schema=database, table=name)
            for database in databases
            if fits(address.database, database)
            for name in self.collections(database)
            if fits(address.table, name)
        ]

    def collections(self, database: str) -> list[str]:
        """Those that have a change stream, and that the user may read."""
        with self.session.client() as client:
            listed = client[database].list_collections(nameOnly=True, authorizedCollections=True)
            return [
                own["name"] for own in listed if own["type"] == "collection" and not own["name"].startswith("system.")
            ]

    def lacks(self, schema: str, table: str) -> bool:
        with self.session.client() as client, if_permitted():
            return not client[schema].list_collection_names(filter={"name": table})
        return False

    def entry(self) -> dict[str, Any]:
        """What the primary's catalog says of the collection. Empty if there is none."""
        with self.session.client() as client:
            return dict(next(client[self.address.database].list_collections(filter={"name": self.address.table}), {}))

    def size(self) -> tuple[int, int]:
        if not self.entry():
            return 0, 0
        with self.session.client() as client, if_permitted():
            collection = client[self.address.database][self.address.table]
            for found in collection.aggregate([{"$collStats": {"storageStats": {}}}]):
                return int(found["storageStats"].get("count", 0)), int(found["storageStats"].get("size", 0))
        return 0, 0

    def now(self) -> SourcePosition:
        """The end of the present second.

        Events tell their second by the primary's clock or by the cluster time, so only whole seconds compare safely.
        """
        hello = self.session.primary()
        wall_ms, last_write = int(hello["localTime"]), hello["lastWrite"]["opTime"]["ts"]
        self._read_after = max(self._read_after, last_write)
        position = position_of(max(wall_ms // 1000, last_write.time), _LAST_INCREMENT)
        return SourcePosition((LogPosition(position),), wall_ms, f"{hello['setName']}/{self._collection_id()}")

    def resume(self, noted: SourcePosition) -> bool:
        self._await_writes_under_way()
        return super().resume(noted)

    def identity(self) -> ServerIdentity:
        """A set whose id the user may not see is known by its members."""
        hello = self.session.primary()
        unique_id = ",".join([hello["setName"], *sorted(hello["hosts"])])
        with self.session.client() as client, if_permitted():
            unique_id = str(client.admin.command("replSetGetConfig")["config"]["settings"]["replicaSetId"])
        return ServerIdentity(self.address.database, unique_id)

    def why_not_captured(self, newest: int | None, connector: RunningConnector | None) -> str | None:
        name = self.session.primary()["setName"]
        url = connector.settings.get("mongodb.connection.string", "") if connector else ""
        if (wanted := re.search(r"[?&]replicaSet=([^&$]+)", url, re.IGNORECASE)) and wanted[1] != name:
            return f"its replica set is {name}, and the connector reads {wanted[1]}"
        if newest is None:
            return None
        second = second_of(newest)
        with self.session.client() as client, if_permitted():
            oplog = client.local["oplog.rs"]
            oldest = oplog.find_one(sort=[("$natural", 1)]) or {}
            if oldest and (oldest["ts"].time < second - 1 or _began_set(oldest)):
                times = {"$gte": Timestamp(second - 1, 0), "$lte": Timestamp(second + _MOST_CLOCK_LEAD, 0)}
                changes = oplog.find({"ts": times, "op": {"$ne": "n"}}, {"ts": 1})
                if not any(position_of(second, change["ts"].inc) == newest for change in changes):
                    return "its oplog lacks the last change that the lake has"
        return None

    def oplog_hours(self) -> float | None:
        """How far back the oplog reaches. None if it has lost nothing yet, or the user may not read it."""
        newest = self.session.primary()["lastWrite"]["opTime"]["ts"]
        with self.session.client() as client, if_permitted():
            if (oldest := client.local["oplog.rs"].find_one(sort=[("$natural", 1)])) and not _began_set(oldest):
                return float(newest.time - oldest["ts"].time) / 3600
        return None

    def catalog(self) -> TableCatalog:
        """No event says that a collection was dropped or renamed, but each one that is made has a new UUID."""
        id = self._collection_id()
        return TableCatalog(self.name, self.index, int(self.session.primary()["localTime"]), {}, id)

    def boundary(self, span: KeyRange, rows: int) -> Key | None:
        found = self._id_after(span, rows)
        return None if found in (None, _GREATEST_ID) else (found,)

    def read(self, span: KeyRange | None = None, *, as_snapshot: bool = True) -> Iterator[pa.RecordBatch]:
        span, filters = span or KeyRange(), self._filters(as_snapshot)
        if span.after and not span.upto:  # Whether an open end includes MaxKey depends on the kind of collection.
            yield from self._rows(self._find(KeyRange(span.columns, span.after, (_GREATEST_ID,)), filters))
            span, filters = KeyRange(), [{ID: {"$eq": MaxKey()}}, *filters]
        yield from self._rows(self._find(span, filters))

    def look_up(self, key: Sequence[str], keys: Sequence[Key]) -> Iterator[pa.RecordBatch]:
        texts = [text for (text,) in keys]
        if all(map(_can_be_sent, texts)):
            among = {ID: {"$in": list(map(_id_of, texts))}}
            return self._rows(self._find(KeyRange(), [among, *self._filters(as_snapshot=False)]))
        wanted = pa.array(texts, pa.string())
        return (rows.filter(pc.is_in(rows[ID], wanted)) for rows in self.read(as_snapshot=False))

    def holds_more(self, span: KeyRange, rows: int) -> bool:
        return self._id_after(span, rows) is not None

    def count(self, most: int) -> int:
        with self._reading() as (collection, session):
            query, timeout_ms = _all_of(self._filters(as_snapshot=True)), 1000 * self.address.query_timeout
            return collection.count_documents(query, session, limit=most, hint=_INDEX, maxTimeMS=timeout_ms)

    def _read_definition(self) -> Definition:
        hello, entry = self.session.primary(), self.entry()
        with self.session.client() as client, if_permitted():
            if client.admin["system.version"].find_one({ID: "shardIdentity"}):
                raise sharded(self.address.server)
        if entry.get("type", "collection") != "collection":
            what = "a view" if entry["type"] == "view" else "a time series collection"
            raise UsageError(
                f"{self.name} is {what}, and MongoDB has no change stream for one.",
                f"Take {self.table.name} out of the config, or point it at an ordinary collection.",
            )
        if entry.get("options", {}).get("capped") and hello["maxWireVersion"] < _LOGS_CAPPED_REMOVALS:
            raise UsageError(
                f"{self.name} is capped, and this server removes its oldest documents with no event.",
                "Upgrade to MongoDB 5.0 or later, or use a TTL index instead of the cap.",
            )
        if self.table.primary_key not in ([], [ID]):
            raise UsageError(f"The key of {self.name} is `_id`.", f"Take `primary_key` out of {self.table.name}.")
        self._unique_keys = [DEFINITION.key]
        self.withheld = tuple(".".join([DOCUMENT, *path]) for path in DocumentRows(self.table, self.name).excluded)
        return DEFINITION

    def _await_commits(self, noted: SourcePosition, timeout: float) -> None:
        """Once every member's clock has left the noted second, no change can claim it, not even after a step-down."""
        over_ms = 1000 * (second_of(noted.candidates[0].position) + 1) + _MARGIN_MS
        deadline = time.monotonic() + max(timeout, 3)
        while True:
            member, now_ms = min(self.session.clocks().items(), key=lambda clock: clock[1])
            if (left := (over_ms - now_ms) / 1000) <= 0:
                break
            if time.monotonic() + left > deadline:
                raise NotReady(
                    f"The clock of {member} is {left:.0f} s behind the cluster time of its replica set.",
                    "Synchronize the clocks of the replica set's members, then run the command again.",
                )
            time.sleep(left)
        self._await_writes_under_way()

    def _await_writes_under_way(self) -> None:
        """Has later reads wait for every write that has its cluster time, even if it is not in the oplog yet."""
        hello = self.session.primary()
        self._read_after = max(self._read_after, hello.get("$clusterTime", {}).get("clusterTime", self._read_after))

    def _collection_id(self) -> int:
        """63 bits of its UUID, or 0 if there is no such collection."""
        return int.from_bytes(self.entry().get("info", {}).get("uuid", b"")[:8]) >> 1

    @contextmanager
    def _reading(self) -> Iterator[tuple[Collection[dict[str, Any]], ClientSession]]:
        """For one read, which sees all that the primary has now, once a majority has it too."""
        before = self.now()
        if self._pinned and not before.reached(self._pinned):
            raise self._replaced()
        with self.session.client() as client, client.start_session(causal_consistency=True) as session:
            session.advance_operation_time(self._read_after)
            database = client.get_database(self.address.database, read_concern=ReadConcern("majority"))
            yield database[self.address.table], session
        if self.now().server != before.server:  # A collection that was dropped meanwhile reads as an empty one.
            raise self._replaced()

    def _find(self, span: KeyRange, filters: Sequence[Any] = (), **options: Any) -> Iterator[bytes]:
        """Batches of BSON, in the order of `_id`. The range includes its lower end, and not its upper one.

        A comparison such as $gt matches only ids of one type. Bounds on the index take all, under any collation.
        """
        options |= {bound: {ID: _id_of(key[0])} for bound, key in (("min", span.after), ("max", span.upto)) if key}
        options |= {"hint": _INDEX, "max_time_ms": 1000 * self.address.query_timeout}
        with (
            self._reading() as (collection, session),
            collection.find_raw_batches(_all_of(filters), session=session, **options) as batches,
        ):
            yield from filter(None, batches)

    def _id_after(self, span: KeyRange, rows: int) -> str | None:
        found = [own for data in self._find(span, projection={ID: 1}, skip=rows, limit=1) for own in values_of(data)]
        return id_text(found[0][ID]) if found else None

    def _rows(self, batches: Iterator[bytes]) -> Iterator[pa.RecordBatch]:
        rows = DocumentRows(self.table, self.name)
        for data in batches:
            batch = rows.batch(values_of(data))
            if self.is_flattened and any(text.startswith(('"', "{")) for text in batch[ID].to_pylist()):
                raise UsageError(
                    f"{self.name} has ids that flattening writes otherwise, so their changes would miss their rows.",
                    f"Remove ExtractNewDocumentState from the connector, or take `source` out of {self.table.name}.",
                )
            yield batch

    def _filters(self, as_snapshot: bool) -> list[Any]:
        """The queries that a document must match to be sent by the connector."""
        settings = self.table.debezium
        if settings.get(PIPELINE) and not settings.get(f"{PIPELINE}.where"):
            raise UsageError(
                f"The connector's {PIPELINE} may keep documents or members of {self.name} out of its topic, so a read "
                "of `source` could bring them in.",
                f"If it only chooses documents, write the query for them as `{PIPELINE}.where` under the table's "
                "`debezium`; {} stands for all.",
            )
        texts = [*transform_conditions(self.table), settings.get(f"{PIPELINE}.where")]
        texts += [settings.get(f"{COLLECTION_FILTERS}.{self.name}")] if as_snapshot else []
        with suppress(ValueError, TypeError, BSONError):
            filters = [json_util.loads(text, json_options=_JSON) for text in texts if text and text.upper() != "TRUE"]
            if all(isinstance(own, dict) for own in filters):
                return filters
        raise UsageError(
            f"A filter under `debezium` of {self.table.name} is not a MongoDB query in JSON.",
            'Write it with quoted names, as in {"deleted": false}.',
        )

    def _replaced(self) -> Unavailable:
        return Unavailable(
            f"{self.name} was dropped or replaced while it was read, or {self.address.server} now leads elsewhere.",
            "Run the command again.",
        )


def _began_set(oplog_entry: dict[str, Any]) -> bool:
    """Whether it is the first that its replica set ever had."""
    return bool(oplog_entry["op"] == "n" and oplog_entry["o"].get("msg") == "initiating set")


def _all_of(filters: Sequence[Any]) -> dict[str, Any]:
    return {"$and": filters} if filters else {}


def _can_be_sent(text: str | None) -> bool:
    """Whether the driver writes the id as it is. It would alter one that holds `undefined`, for example."""
    try:
        return id_text(next(values_of(encode({ID: _id_of(text)})))[ID]) == text
    except (ValueError, TypeError, LookupError, BSONError):
        return False


def _id_of(text: str | None) -> Any:
    return json_util.loads(text_of(id_value(text or "")), json_options=_JSON)
