"""What a PostgreSQL server shows of the connector that reads it: publications and slots."""

import json

from lakefeed.config.model import Table
from lakefeed.connectors.postgres.columns import Query
from lakefeed.connectors.row_filters import Publication
from lakefeed.errors import UsageError
from lakefeed.kafka.withholding import PUBLICATION

_RELATIVES = """(SELECT {table} UNION SELECT relid FROM pg_partition_ancestors({table})
    UNION SELECT relid FROM pg_partition_tree({table}))"""
# Row filters and column lists came with PostgreSQL 15. Read as JSON, they are simply null before that.
_HAS_LIMITS = """
SELECT 1 FROM pg_publication_rel own WHERE prrelid IN {relatives}
  AND coalesce(to_jsonb(own) ->> 'prqual', to_jsonb(own) ->> 'prattrs') IS NOT NULL
"""
_PUBLISHED = """
SELECT pubname, rowfilter, to_json(ARRAY(
    SELECT attname FROM pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND attname <> ALL (attnames)))
FROM pg_publication_tables JOIN pg_namespace n ON nspname = schemaname
JOIN pg_class c ON relnamespace = n.oid AND relname = tablename WHERE c.oid IN {relatives} ORDER BY 1
"""
_SLOTS = "SELECT slot_name, active FROM pg_replication_slots WHERE database = current_database()"


def read_publication(query: Query, oid: str, table: Table) -> Publication:
    """`oid` is SQL for the oid of the table, which may be published under the name of its root or its partitions."""
    relatives = _RELATIVES.format(table=oid)
    if not table.topics or not query(_HAS_LIMITS.format(relatives=relatives)):
        return Publication()
    rows = query(_PUBLISHED.format(relatives=relatives))
    rows = [row for row in rows if row[0] == table.debezium.get(PUBLICATION)] or rows
    found = {Publication(condition, frozenset(json.loads(str(left_out)))) for _, condition, left_out in rows}
    if len(found) <= 1:
        return next(iter(found), Publication())
    names = list(dict.fromkeys(str(row[0]) for row in rows))
    fix = f"Copy the connector's `{PUBLICATION}` to the `debezium` settings of {table.name}."
    cause = f"The source of {table.name} is published with different row filters or columns, by {', '.join(names)}."
    return Publication(doubt=UsageError(cause, fix if len(names) > 1 else "Name the single partitions in `source`."))


def why_no_slot(query: Query, name: str | None, is_streaming: bool) -> str | None:
    """For a primary. A dump and a base backup leave the slots out, and nothing reads the slot in a copy of the disk."""
    slots = {slot: active == "t" for slot, active in query(_SLOTS) if name in (None, slot)}
    if not slots:
        return f"it has no replication slot {name}" if name else "it has no logical replication slot"
    if is_streaming and not any(slots.values()):
        return f"nothing reads its slot {name}, though Kafka Connect says that the connector runs"
    return None
