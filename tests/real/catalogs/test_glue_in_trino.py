"""Trino, on which Athena is built, reads a lake on S3 through Glue's entries and gets the database's values."""

import pytest

from tests.real.catalogs.test_glue import glue, merge_two_days, on_s3  # noqa: F401
from tests.real.engines.readers import Readers
from tests.servers.glue import strict_glue
from tests.servers.trino import TrinoOnGlue
from tests.support.corpus import Case

pytestmark = [pytest.mark.platform, pytest.mark.usefixtures("on_s3")]


class TrinoReaders(Readers):
    def __init__(self, trino, database):
        self.trino, self.database = trino, database


@pytest.fixture(scope="module")
def trino(tmp_path_factory, moto):
    with strict_glue(moto) as proxy, TrinoOnGlue(tmp_path_factory.mktemp("trino"), moto, proxy.url) as server:
        yield server


@pytest.fixture
def readers(request, trino):
    return TrinoReaders(trino, request.getfixturevalue("glue").database)


def test_the_tables_and_the_view_have_the_values_of_the_database(rig, readers):
    case, tables = Case("postgres-types").set_up(rig), ("arrays", "moments", "numbers")
    rig.configure(tables={table: rig.settings["tables"][table] for table in tables})
    earlier, later = case.slices(2)
    rig.send(earlier)
    rig.sync()
    rig.send(later)
    rig.run("ingest", "--drain")
    assert not readers.differences("trino-live", case, "moments")
    rig.run("merge")
    for reader in ("trino-hive", "trino-delta"):
        assert not [found for table in tables for found in readers.differences(reader, case, table)]


def test_the_days_and_the_live_table_after_a_schema_change(rig, readers, items):
    rig.table("items", live=True)
    first, second = merge_two_days(rig, items)
    expected = [
        {"dt": day, "name": None, "born": None} | row
        for day, rows in (("2026-03-01", first), ("2026-03-02", second))
        for _, row in sorted(rows.items())
    ]
    assert readers.rows("trino-hive", "items_days", "SELECT * FROM {} ORDER BY dt, id") == expected
    assert readers.by_key("trino-live", "items") == second | {3: {"id": 3, "born": None}}
