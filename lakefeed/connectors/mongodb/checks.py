"""The ways in which MongoDB's data is lost or changed before it reaches Kafka."""

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from lakefeed.connectors.checks import THEN_REPAIR, ConnectorChecks, PositionFields
from lakefeed.connectors.facts import CheckFinding, TableFacts, listed
from lakefeed.connectors.mongodb.documents import DOCUMENT
from lakefeed.connectors.mongodb.events import POST_IMAGES_FIX
from lakefeed.connectors.source import Source
from lakefeed.kafka.connector_settings import RunningConnector

if TYPE_CHECKING:
    from lakefeed.connectors.mongodb.source import MongoSource

_LEAST_OPLOG_HOURS = 24
_NO_IMAGES = "no-images"
_INT32 = range(-(1 << 31), 1 << 31)


class MongoChecks(ConnectorChecks):
    skipping_settings = {"cursor.oversize.handling.mode": ("skip",)}
    position_fields = PositionFields(all=("ord",), position="ord", failover="ord")
    table_level = "collection"
    sends_truncates = False

    def published_tables(self, source: Source, connector: RunningConnector) -> set[str] | None:
        scope, target = (connector.settings.get(f"capture.{name}", "").strip() for name in ("scope", "target"))
        if scope.lower() == "database":
            return {f"{target}.{name}" for name in cast("MongoSource", source).collections(target)}
        return {target} if scope.lower() == "collection" else None

    def server_findings(self, source: Source) -> Iterator[CheckFinding]:
        hours = cast("MongoSource", source).oplog_hours()
        if hours is not None and hours < _LEAST_OPLOG_HOURS:
            cause = f"The oplog reaches back only {hours:.1f} hours. A connector that is down for longer loses changes."
            fix = f"Run replSetResizeOplog with minRetentionHours: {_LEAST_OPLOG_HOURS} or more on each member."
            yield CheckFinding("warning", "oplog", source.address.server, cause, fix)

    def inspect_table(self, facts: TableFacts, source: Source) -> None:
        if not (entry := cast("MongoSource", source).entry()):
            raise source.no_such_table()
        source.count(1)  # A user who may list a collection need not be allowed to read it.
        if not entry["options"].get("changeStreamPreAndPostImages", {}).get("enabled"):
            facts.held.setdefault(_NO_IMAGES, []).append(source.name)

    def table_findings(self, facts: TableFacts) -> Iterator[CheckFinding]:
        if not (facts.samples or facts.connectors):
            return
        yield from _capture_mode(facts)
        yield from _lost_types(facts)
        yield from _left_out(facts)
        yield from _unseen_without_source(facts)
        if facts.connectors and facts.setting("cursor.oversize.handling.mode") in (None, "fail"):
            cause = "The connector fails at the first change event over 16 MB, which a document of 8 MB can make."
            yield facts.found("warning", "oversize", cause, "Set cursor.oversize.handling.mode=split.")


def _capture_mode(facts: TableFacts) -> Iterator[CheckFinding]:
    mode = facts.setting("capture.mode") or "change_streams_update_full"
    has_post_images = facts.setting("capture.mode.full.update.type") == "post_image"
    lacking = sum(not str(text).startswith("{") for text in facts.values(DOCUMENT))
    if "update_full" not in mode:
        cause = f"With capture.mode={mode}, an update comes without its document, which stops the table."
        yield facts.found("failed", "capture-mode", cause, POST_IMAGES_FIX)
    elif has_post_images and (names := facts.held.get(_NO_IMAGES)):
        cause = f"{listed(names)} keeps no post-images, so an update comes without its document, which stops the table."
        yield facts.found("failed", "capture-mode", cause, POST_IMAGES_FIX)
    elif lacking and (has_post_images or not facts.connectors):
        why = "The collection keeps no post-images, or they expired before the connector read them."
        if not has_post_images:
            why = "Each stops the table, unless a later change of its document follows."
        cause = f"{lacking} of the sampled updates came without their document. {why}"
        yield facts.found("failed" if has_post_images else "warning", "capture-mode", cause, POST_IMAGES_FIX)
    elif not has_post_images:
        cause = (
            "Unless told otherwise, the connector looks each updated document up when it reads the change. "
            "So a dated merge or a version in history may hold later values than the document had at that time."
        )
        fix = POST_IMAGES_FIX + ("" if facts.connectors else " If that is so already, repeat it under `debezium`.")
        is_lost = facts.table.mode == "history" and facts.connectors
        yield facts.found("loss" if is_lost else "warning", "lookup", cause, fix)


def _lost_types(facts: TableFacts) -> Iterator[CheckFinding]:
    if any(origin.flattened for sample in facts.samples for origin in sample.origins):
        cause = (
            "ExtractNewDocumentState writes ObjectIds and decimals as strings, adds nulls to the documents in an "
            "array, and gives an ObjectId the same key as the string of its digits."
        )
        yield facts.found("loss", "flattened", cause, "Remove the transform, and load the table anew.")
    elif facts.setting("json.serialization.mode") == "relaxed" or any(map(_has_bare_int64, facts.values(DOCUMENT))):
        cause = "json.serialization.mode=relaxed writes int64 as it does int32, so the documents lose that type."
        yield facts.found("loss", "relaxed-json", cause, f"Remove the setting from the connector. {THEN_REPAIR}")


def _has_bare_int64(document: Any) -> bool:
    """Dates and the parts of a timestamp are bare in every mode."""
    without_times = re.sub(r'\{"\$date":-?\d+\}|\{"\$timestamp":\{[^{}]*\}\}', "0", str(document))
    integers: list[str] = []
    if without_times.startswith("{"):
        json.loads(without_times, parse_int=integers.append)
    return any(int(digits) not in _INT32 for digits in integers)


def _left_out(facts: TableFacts) -> Iterator[CheckFinding]:
    if re.sub(r"[\s\[\]]", "", facts.setting("cursor.pipeline") or ""):
        cause = (
            "cursor.pipeline can drop changes or alter their documents, and no snapshot applies it. "
            "A document whose change it drops stays in the lake as it was."
        )
        yield facts.found("loss", "skipped-changes", cause, "Remove it, and use `transform` or `mask` instead.")
    filtered = (facts.setting("snapshot.collection.filter.overrides") or "").replace(" ", "").split(",")
    if facts.table.resnapshot != "partial" and any(name.lower() in filtered for name in facts.captured()):
        cause = (
            "snapshot.collection.filter.overrides may keep documents out of the connector's snapshots, "
            "and a second snapshot would then remove them from the lake."
        )
        yield facts.found("warning", "partial-snapshot", cause, "Set `resnapshot: partial` on the table.")


def _unseen_without_source(facts: TableFacts) -> Iterator[CheckFinding]:
    if facts.table.source:
        return
    fix = "Give the table a `source`."
    cause = "The connector sends nothing when a collection is dropped or renamed, so the lake would keep its documents."
    yield facts.found("warning", "truncate", cause, f"{fix} Or empty a collection with deleteMany before you drop it.")
    address = facts.setting("mongodb.connection.string") or ""
    if address.startswith("mongodb") and "replicaset=" not in address:
        cause = (
            "The connector's address names no replica set, so the collection may be sharded. Two documents on "
            "different shards can share an `_id` unless that is the shard key, and would be one row."
        )
        yield facts.found("warning", "key-not-unique", cause, fix)
