"""Reads the traces that TRUNCATE, a rewrite of a table and a renamed enum label leave in PostgreSQL's catalog."""

import json

from lakefeed.connectors.catalog import CatalogColumn, CatalogFile, TableCatalog
from lakefeed.connectors.source import Source
from lakefeed.connectors.sql_source import as_sql

# One statement, so that it sees all of a migration or none. A domain and an array are followed down to their enum.
#
# TRUNCATE gives a table a new file, then its TOAST table and its indexes the next numbers, and sets reltuples to -1
# until the next ANALYZE. Every rewrite builds a table of its own first, whose row types use up the numbers in between.
# A partition that was made as one has its row type and its place under the parent from the same transaction.
# A slot captures nothing until it has a confirmed position, and a standby does not show the primary's.
_CATALOG = """
WITH RECURSIVE typed(number, type) AS (
    SELECT attnum, atttypid FROM pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped
  UNION ALL
    SELECT number, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END
    FROM typed JOIN pg_type ON pg_type.oid = type WHERE typtype = 'd' OR typcategory = 'A' AND typelem <> 0
), family(member) AS (
    SELECT {table}::oid
  UNION
    SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = member JOIN pg_class c ON c.oid = inhrelid
    WHERE relispartition
)
SELECT {table}::oid, floor(extract(epoch from statement_timestamp()) * 1000), (
    SELECT json_agg(json_build_array(attnum::text, attname, format_type(atttypid, atttypmod), a.xmin::text,
        atthasmissing, (
            SELECT json_object_agg(e.oid, enumlabel ORDER BY e.oid) FROM typed JOIN pg_enum e ON enumtypid = type
            WHERE number = attnum
        )) ORDER BY attnum)
    FROM pg_attribute a WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped
), (
    SELECT json_agg(json_build_array(c.oid::text, concat(nspname, '.', relname), relfilenode::int8, reltoastrelid::int8,
        relfilenode <> c.oid AND (reltuples < 0 OR EXISTS (
            SELECT FROM pg_class part WHERE part.relfilenode::int8 = c.relfilenode::int8 + 1
            AND part.oid IN (SELECT c.reltoastrelid UNION SELECT indexrelid FROM pg_index WHERE indrelid = c.oid)
        )), relhasindex,
        EXISTS (SELECT FROM pg_inherits i, pg_type t WHERE inhrelid = c.oid AND t.oid = reltype AND NOT i.xmin = t.xmin)
    ) ORDER BY c.oid)
    FROM family JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r'
), pg_is_in_recovery(), EXISTS (
    SELECT FROM pg_replication_slots WHERE database = current_database() AND confirmed_flush_lsn IS NOT NULL
    AND {slot} IN ('', slot_name)
), EXISTS (SELECT FROM pg_publication WHERE puballtables) OR EXISTS (
    SELECT FROM pg_publication_tables JOIN pg_namespace n ON nspname = schemaname
    JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
    WHERE c.oid IN (SELECT member FROM family UNION SELECT relid FROM pg_partition_ancestors({table}))
)
"""


def read_catalog(source: Source) -> TableCatalog:
    source = as_sql(source)
    table = f"to_regclass({source.sql.string(source.quoted_name)})"
    slot = source.sql.string(source.table.debezium.get("slot.name", ""))
    [(id, read_ms, columns, files, is_standby, *has)] = source.query(_CATALOG.format(table=table, slot=slot))
    lacks = tuple(what for what, found in zip(("replication slot", "publication"), has, strict=True) if found != "t")
    return TableCatalog(
        name=source.name,
        index=source.index,
        read_ms=int(read_ms or 0) if id else 0,
        id=int(id or 0),
        columns={
            number: CatalogColumn(name, type, version, keeps_added_value, labels or {})
            for number, name, type, version, keeps_added_value, labels in json.loads(columns or "[]")
        },
        files={oid: CatalogFile(*members) for oid, *members in json.loads(files or "[]")},
        lacks=None if is_standby == "t" else lacks,
    )
