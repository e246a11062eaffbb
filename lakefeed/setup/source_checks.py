"""What `check` asks a table's source: whether its key is unique, and what a sample of its rows holds."""

from collections.abc import Iterator

from lakefeed.config import Config
from lakefeed.connectors import closing_all, connector_for, open_sources
from lakefeed.connectors.decimals import fitting_decimals, is_left_as_text, lacks_scale
from lakefeed.connectors.facts import CheckFinding, TableFacts, listed
from lakefeed.connectors.sql_source import SqlSource
from lakefeed.lake.answers import with_answers
from lakefeed.lake.store import Store
from lakefeed.setup.config_text import flow

# Enough rows to find a kind of value that the application often writes, and few enough for a production server.
PROBED_ROWS = 100_000


def key_findings(facts: TableFacts, source: SqlSource) -> Iterator[CheckFinding]:
    """The key is `primary_key`, or else the messages', which `message.key.columns` can set to any columns."""
    sent = (facts.in_database(name) for sample in facts.samples[:1] for name in sample.message_key)
    key = facts.table.primary_key or [column.name for column in sent if column]
    if not key or facts.table.mode == "append" or not facts.declared.keys() >= set(key) or source.is_unique(key):
        return
    if source.repeats(key, PROBED_ROWS):
        cause = f"Several rows of the source have the same {listed(key)}, and the lake holds one row for each key."
        yield facts.found("failed", "key-not-unique", cause, "Name unique columns in `primary_key`.")
    else:
        cause = f"No unique index without nulls covers the key ({listed(key)}), so two rows may come to share it."
        yield facts.found(
            "warning", "key-not-unique", cause, "Add such an index, or name its columns in `primary_key`."
        )


def probe_values(facts: TableFacts, source: SqlSource) -> None:
    """Notes in `facts.held` the values that Debezium cannot carry."""
    checks = connector_for(source.dialect).checks
    tests = [
        (code, column.name, condition)
        for column in facts.declared.values()
        for code, condition in checks.value_probes(column, source.sql.quote(column.name))
    ]
    if tests:
        columns = ", ".join(source.sql.quote(name) for name in dict.fromkeys(name for _, name, _ in tests))
        table = source.quoted_name
        counts = ", ".join(f"COUNT(CASE WHEN {test} THEN 1 END)" for _, _, test in tests)
        [row] = source.query(f"SELECT {counts} FROM (SELECT {columns} FROM {table} LIMIT {PROBED_ROWS}) AS probed")
        for (code, name, _), count in zip(tests, row, strict=True):
            if count != "0" and name not in facts.held.setdefault(code, []):
                facts.held[code].append(name)


def numeric_findings(facts: TableFacts, config: Config) -> Iterator[CheckFinding]:
    """The NUMERIC columns with no scale that are published as text, though no setting asks for that."""
    columns = facts.declared or facts.sent()
    if not (names := [name for name, column in columns.items() if lacks_scale(column)]):
        return
    table = with_answers(Store(config.lake), facts.table)
    if not (names := [name for name in names if is_left_as_text(table, name)]):
        return
    if table.source:
        with closing_all(open_sources(table)) as sources:
            fitting = fitting_decimals(sources)
        types = {name: fitting.get(name) or columns[name].type for name in names}
        fix = f"Add `types: {flow({name: str(type) for name, type in types.items()})}`, which holds the sampled values."
    else:
        fix = f"Choose a decimal that holds the values, as in `types: {flow({names[0]: 'decimal(24,6)'})}`."
    cause = f"A NUMERIC with no scale is published as text, so max() and ORDER BY are wrong on {listed(names)}."
    yield facts.found("warning", "numeric-as-text", cause, f"{fix} The type `numeric` keeps a column as text.")
