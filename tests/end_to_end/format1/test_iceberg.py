"""A lake of format 1 gets Iceberg tables, though never over INT96 timestamps."""

import pyarrow.parquet as pq
import pytest

from tests.end_to_end.format1.test_lakes_open_whole import RELATIONAL
from tests.support.iceberg import rows, with_sqlite_catalog

pytestmark = pytest.mark.platform


@pytest.mark.parametrize("name", RELATIONAL[:2])
def test_the_first_merge_makes_the_table_even_if_no_row_changed(rig, old_lake, name):
    old_lake(name)
    catalog = with_sqlite_catalog(rig)
    rig.run("compact")
    rig.run("merge")
    table = catalog.load_table("shop.items")
    assert rows(table) == rig.merged("items")
    for task in table.scan().plan_files():
        columns = pq.read_metadata(task.file.file_path.removeprefix("file:")).schema
        assert "INT96" not in {column.physical_type for column in columns}
