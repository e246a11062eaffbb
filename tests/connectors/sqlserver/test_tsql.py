"""T-SQL scripts as people and Management Studio write them."""

from pathlib import Path

import pytest

from lakefeed.connectors.ddl_files import read_ddl
from lakefeed.errors import UsageError


def read(tmp_path, sql, name="t"):
    (path := tmp_path / "t.sql").write_text(sql)
    return read_ddl(path, [name], "sqlserver")[0]


def test_a_script_shows_its_dialect_and_its_computed_columns():
    definition, dialect = read_ddl(Path(__file__).with_name("items.sql"), ["dbo.items"])
    columns = {column.name: column for column in definition.columns}
    assert (dialect, definition.key, definition.generated) == ("sqlserver", ("id",), ("twice",))
    assert columns["code"].default == '"x   "' and columns["id"].computed_default and "flag" in columns


def test_statements_need_no_semicolons(tmp_path):
    definition = read(
        tmp_path,
        """IF OBJECT_ID(N't') IS NULL BEGIN CREATE TABLE t ([a]]b] int NOT NULL, n int, gone int, went int,
            since datetime2 GENERATED ALWAYS AS ROW START HIDDEN NOT NULL, PERIOD FOR SYSTEM_TIME (since, since)) END
        ALTER TABLE t ADD x bit NOT NULL CONSTRAINT d DEFAULT 1 WITH VALUES, y numeric
        ALTER TABLE t DROP COLUMN IF EXISTS gone, went ALTER TABLE t ALTER COLUMN N bigint NOT NULL
        ALTER TABLE t ADD CONSTRAINT p PRIMARY KEY NONCLUSTERED ([a]]b] DESC)""",
    )
    assert definition.key == ("a]b",)
    assert [(c.name, str(c.type), c.nullable, c.default) for c in definition.columns] == [
        ("a]b", "int32", False, None),
        ("n", "int64", False, None),
        ("since", "datetime", False, None),
        ("x", "boolean", False, "true"),
        ("y", "decimal(18,0)", True, None),
    ]


@pytest.mark.parametrize(
    ("declaration", "default"),
    [
        ("int DEFAULT ((-1))", "-1"),
        ("bigint DEFAULT ((3147483648.))", "3147483648"),
        ("money DEFAULT ((1.5))", '"1.5000"'),
        ("binary(3) DEFAULT (0x01)", '"010000"'),
        ("date DEFAULT ('20200102')", '"2020-01-02"'),
        ("varchar(20) DEFAULT ('a table (b)')", '"a table (b)"'),
        (
            "uniqueidentifier DEFAULT ('{6f9619ff-8b86-d011-b42d-00c04fc964ff}')",
            '"6F9619FF-8B86-D011-B42D-00C04FC964FF"',
        ),
        ("datetime DEFAULT ((0))", None),
        ("datetime DEFAULT ('2020-01-01 00:00:00.999')", None),
        ("datetime2 DEFAULT (sysdatetime())", None),
        ("int DEFAULT (NEXT VALUE FOR [s])", None),
    ],
)
def test_a_default_is_exact_or_counts_as_computed(tmp_path, declaration, default):
    [column] = read(tmp_path, f"CREATE TABLE t (c {declaration})").columns
    assert (column.default, column.computed_default) == (default, default is None)


def test_databases_that_define_a_table_differently_are_refused(tmp_path):
    with pytest.raises(UsageError, match="several ways"):
        read(tmp_path, "USE a CREATE TABLE dbo.t (c int) USE b CREATE TABLE dbo.t (c bigint)", "dbo.t")
