"""The captured events in the lake, against the captured rows put back into a real database."""

from datetime import UTC, datetime

import pytest

from tests.real.connectors.shop import Shop
from tests.support.corpus import Case


def as_parameter(shop, name, kind, value):
    if isinstance(value, list):
        return [as_parameter(shop, name, kind[:-2], item) for item in value]
    if value is None or (shop.mysql and isinstance(value, bytes | bool)):
        return value
    if kind == "time":
        seconds, micros = divmod(abs(value), 1_000_000)
        return f"{'-' * (value < 0)}{seconds // 3600}:{seconds // 60 % 60}:{seconds % 60}.{micros:06}"
    if isinstance(value, bytes):
        return f"{int.from_bytes(value):012b}" if name == "c_bit_12" else value
    if isinstance(value, datetime) and value.tzinfo:
        return str(value.astimezone(UTC).replace(tzinfo=None))
    return str(int(value) if isinstance(value, bool) else value)


def restore(shop, case, rig):
    statements = (case.folder / "source.sql").read_text().split(";\n")
    shop.run(*filter(str.strip, statements))
    with shop.connect() as connection, connection.cursor() as cursor:
        for table, described in case.tables.items():
            kinds, rows = described["columns"], case.expected(table)
            # The corpus keeps what JSON means, and only the events keep its spacing.
            if spelled := [name for name, kind in kinds.items() if kind == "json"]:
                sent = rig.live(table)
                rows = [row | {name: sent[row["id"]][name] for name in spelled} for row in rows]
            values = [[as_parameter(shop, name, kind, row[name]) for name, kind in kinds.items()] for row in rows]
            cursor.executemany(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(kinds))})", values)


@pytest.mark.parametrize("variant", ["", *(pytest.param(name, marks=pytest.mark.long) for name in ("-avro", "-modes"))])
@pytest.mark.parametrize("server", ["mariadb", "postgres"])
def test_the_column_types_of_the_corpus_have_equal_checksums(servers, rig, server, variant):
    shop = Shop(servers(server))
    case = Case(f"{shop.server.dialect}-types{variant}").set_up(rig)
    rig.send(case.records)
    rig.run("ingest", "--drain")
    restore(shop, case, rig)
    for table in case.tables:
        rig.table(table, source=shop.url(table))
    rig.configure(kafka={})  # A single suspect would need Kafka.
    reports = rig.run("verify", "--json").json
    assert [(report["state"], report["rows"], report["notes"]) for report in reports] == [
        ("equal", len(case.expected(table)), []) for table in case.tables
    ]
