"""The settings by which a running connector keeps columns or rows out of Kafka, in the form of a table's `debezium`."""

import re
from collections.abc import Iterator, Sequence

from lakefeed.config import Table
from lakefeed.kafka.connector_settings import WITHHOLDING, RunningConnector, connectors_of, without_salts

SNAPSHOT_OVERRIDES, PUBLICATION = "snapshot.select.statement.overrides", "publication.name"
COLLECTION_FILTERS, PIPELINE = "snapshot.collection.filter.overrides", "cursor.pipeline"
# The transforms that drop a record, or send it elsewhere, for what its row holds.
FILTER_TYPES = re.compile(r"\bFilter(\$\w+)?$|ContentBasedRouter$")
_KAFKA_FILTER = "org.apache.kafka.connect.transforms.Filter"
_KEEP_EVERY_COLUMN = re.compile(rf"(Router|ExtractNewRecordState|MaskField\$\w+)$|{FILTER_TYPES.pattern}")
# By transform: its settings that list the columns which it blanks or removes.
_HIDING = {"MaskField$Value": ("fields",), "ReplaceField$Value": ("exclude", "blacklist")}


def writers_of(connectors: Sequence[RunningConnector], table: Table) -> list[RunningConnector]:
    """The connectors that may write the table's topics. One that renames its topics may write any."""
    by_prefix = connectors_of(connectors, set(), [re.sub(r"[\\^]", "", topic) for topic in table.topics])
    return by_prefix or [connector for connector in connectors if table.topics and _renames_topics(connector)]


def withholding_settings(connectors: Sequence[RunningConnector], table: Table) -> dict[str, str]:
    """The table's `debezium`, completed. Lists of columns are joined; of the other settings, the config's win."""
    settings, writers = dict(table.debezium), writers_of(connectors, table)
    for writer in writers:
        lists = [item for item in without_salts(writer.settings).items() if WITHHOLDING.fullmatch(item[0])]
        for name, patterns in [*lists, *_hidden_by_transforms(writer, table)]:
            settings[name] = ",".join(dict.fromkeys(filter(None, [settings.get(name), patterns])))
        settings = dict(_row_filters(writer, table)) | settings
    if writers and all(_KEEP_EVERY_COLUMN.search(kind) for writer in writers for kind in _transforms(writer).values()):
        settings.setdefault("column.exclude.list", "")  # So a column that no event has carried is simply new.
    if len(publications := {writer.settings.get(PUBLICATION, "dbz_publication") for writer in writers}) == 1:
        settings.setdefault(PUBLICATION, *publications)
    return settings


def _transforms(connector: RunningConnector) -> dict[str, str]:
    """The type of each, by the prefix of its settings."""
    prefixes = [f"transforms.{alias}" for alias in _items(connector.settings.get("transforms", ""))]
    return {prefix: connector.settings.get(f"{prefix}.type", "").strip() for prefix in prefixes}


def _renames_topics(connector: RunningConnector) -> bool:
    return any(kind.endswith("Router") for kind in _transforms(connector).values())


def _hidden_by_transforms(connector: RunningConnector, table: Table) -> Iterator[tuple[str, str]]:
    for prefix, kind in _transforms(connector).items():
        for setting in _HIDING.get(kind.rpartition(".")[2], ()) if _may_apply(connector, prefix, table) else ():
            for column in _items(connector.settings.get(f"{prefix}.{setting}", "")):
                yield "column.mask.by.transform", rf".*\.{re.escape(column)}"


def _row_filters(connector: RunningConnector, table: Table) -> Iterator[tuple[str, str]]:
    settings = connector.settings
    for name in _items(settings.get(SNAPSHOT_OVERRIDES, "")):
        for key in {f"{SNAPSHOT_OVERRIDES}.{own}" for own in (name, re.sub('["`]', "", name))} & settings.keys():
            yield key, settings[key]
    for name in [PIPELINE, *(f"{COLLECTION_FILTERS}.{own}" for own in _items(settings.get(COLLECTION_FILTERS, "")))]:
        if settings.get(name, "").strip("[] "):
            yield name, settings[name]
    for prefix, kind in _transforms(connector).items():
        if FILTER_TYPES.search(kind) and _may_apply(connector, prefix, table):
            predicate, is_negated = _predicate(connector, prefix)
            test = settings.get(f"{predicate}.type", "").rpartition(".")[2]
            drops_no_single_row = test == "TopicNameMatches" or (test == "RecordIsTombstone" and not is_negated)
            if not (kind == _KAFKA_FILTER and drops_no_single_row):
                yield f"{prefix}.type", kind


def _may_apply(connector: RunningConnector, prefix: str, table: Table) -> bool:
    """False only if the transform is limited to other topics."""
    if _renames_topics(connector) or any(topic.startswith("^") for topic in table.topics):
        return True
    settings, topics = connector.settings, table.topics
    predicate, is_negated = _predicate(connector, prefix)
    try:
        if pattern := settings.get(f"{prefix}.topic.regex"):
            topics = [topic for topic in topics if re.fullmatch(pattern, topic)]
        if settings.get(f"{predicate}.type", "").endswith("TopicNameMatches"):
            pattern = settings.get(f"{predicate}.pattern", "")
            topics = [topic for topic in topics if bool(re.fullmatch(pattern, topic)) != is_negated]
    except re.error:  # Java has syntax that Python lacks.
        return True
    return bool(topics)


def _predicate(connector: RunningConnector, prefix: str) -> tuple[str, bool]:
    """The prefix of the settings of a transform's predicate, and whether it is negated."""
    is_negated = connector.settings.get(f"{prefix}.negate", "").strip().lower() == "true"
    return f"predicates.{connector.settings.get(f'{prefix}.predicate', '').strip()}", is_negated


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
