"""What `check` asks a table's source: its server's settings, its key, and a sample of its values."""

from collections.abc import Iterator

from lakefeed.connectors import Source
from lakefeed.debezium.placeholders import lacks_placeholder
from lakefeed.setup.findings import DATES, CheckFinding, TableFacts, listed

# Enough to find a habit, and little enough for a production server.
PROBED_ROWS = 100_000
# PostgreSQL moves values out of a row that passes 2 kB, the largest first, so a few of this size are enough.
_LARGE_BYTES = 500
# By variable: how its safe value starts, and what any other does. Only one of MySQL and MariaDB has the last two.
_BINLOG = {
    "binlog_format": ("ROW", "the binlog lacks rows"),
    "binlog_row_image": ("FULL", "the binlog lacks columns"),
    "binlog_row_value_options": ("", "Debezium sends no event for an update of a part of a JSON value"),
    "log_bin_compress": ("OFF", "Debezium cannot read the rows in the binlog"),
}


def binlog_findings(source: Source) -> Iterator[CheckFinding]:
    names = ", ".join(f"'{name}'" for name in _BINLOG)
    for name, value in source.query(f"SHOW GLOBAL VARIABLES WHERE variable_name IN ({names})"):
        safe, effect = _BINLOG[str(name)]
        if value and not (safe and value.startswith(safe)):
            fix = f"Set {name}={safe or repr('')} on the server. Then correct the rows with `lakefeed verify --repair`."
            yield CheckFinding("loss", "binlog", source.address.server, f"{name} is {value}, so {effect}.", fix)


def key_findings(facts: TableFacts, source: Source) -> Iterator[CheckFinding]:
    """The key is `primary_key`, or else the messages', which `message.key.columns` can set to any columns."""
    sent = (facts.in_database(name) for sample in facts.samples[:1] for name in sample.message_key)
    key = facts.table.primary_key or [column.name for column in sent if column]
    if not key or not facts.declared.keys() >= set(key) or source.is_unique(key):
        return
    if source.repeats(key, PROBED_ROWS):
        cause = f"Several rows of the source have the same {listed(key)}, and the lake holds one row for each key."
        yield facts.found("failed", "key-not-unique", cause, "Name unique columns in `primary_key`.")
    else:
        cause = f"No unique index without nulls covers the key ({listed(key)}), so two rows may come to share it."
        yield facts.found(
            "warning", "key-not-unique", cause, "Add such an index, or name its columns in `primary_key`."
        )


def probe_values(facts: TableFacts, source: Source) -> None:
    """Notes in `facts.held` the values that Debezium cannot carry."""
    tests = []
    for column in facts.declared.values():
        name = source.sql.quote(column.name)
        if source.dialect == "postgres" and lacks_placeholder(column):
            tests.append(("toast", column.name, f"pg_column_size({name}) > {_LARGE_BYTES}"))
        if column.type.item:
            tests.append(("nested-array", column.name, f"array_ndims({name}) > 1"))
        elif source.dialect == "postgres" and column.declared == "numeric":
            tests.append(("nan", column.name, f"{name}::text IN ('NaN', 'Infinity', '-Infinity')"))
        elif source.dialect == "mysql" and column.declared == "year":
            tests.append(("zero-year", column.name, f"{name} + 0 = 0"))
        elif source.dialect == "mysql" and column.type.kind in DATES:
            tests.append(("early-year", column.name, f"YEAR({name}) BETWEEN 1 AND 99"))
            if not column.nullable:
                tests.append(("zero-date", column.name, f"CAST({name} AS CHAR) REGEXP '^0000|^....-00|^....-..-00'"))
    if tests:
        columns = ", ".join(source.sql.quote(name) for name in dict.fromkeys(name for _, name, _ in tests))
        table = ".".join(map(source.sql.quote, (source.address.schema, source.address.table)))
        counts = ", ".join(f"COUNT(CASE WHEN {test} THEN 1 END)" for _, _, test in tests)
        [row] = source.query(f"SELECT {counts} FROM (SELECT {columns} FROM {table} LIMIT {PROBED_ROWS}) AS probed")
        for (code, name, _), count in zip(tests, row, strict=True):
            if count != "0" and name not in facts.held.setdefault(code, []):
                facts.held[code].append(name)
