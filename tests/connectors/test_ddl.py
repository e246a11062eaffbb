import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lakefeed.connectors import connector_for
from lakefeed.connectors.ddl_files import read_ddl, read_table
from lakefeed.connectors.mysql.alterations import renamed_columns
from lakefeed.errors import LakefeedError, TableStopped, UsageError
from lakefeed.model.types import Type


@pytest.fixture
def ddl(tmp_path):
    def write(text):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.sql"
        path.write_bytes(text.encode())
        return path

    return write


def described(definition):
    return {c.name: (str(c.type), "computed" if c.computed_default else c.default) for c in definition.columns}


@pytest.mark.parametrize(
    ("dialect", "name", "type", "declared", "digits"),
    [
        ("mysql", "BIGINT UNSIGNED ZEROFILL", "uint64", "bigint unsigned", None),
        ("mysql", "int(10) zerofill", "int64", "int unsigned", None),
        ("mysql", "mediumint unsigned", "int32", "mediumint unsigned", None),
        ("mysql", "SERIAL", "uint64", "bigint unsigned", None),
        ("mysql", "BOOL", "int8", "tinyint", None),
        ("mysql", "decimal", "decimal(10,0)", "decimal", None),
        ("mysql", "decimal(8, 2) unsigned", "decimal(8,2)", "decimal", None),
        ("mysql", "float(30)", "double", "double", None),
        ("mysql", "float(30,2)", "float", "float", None),
        ("mysql", "timestamp", "instant", "timestamp", 0),
        ("mysql", "enum('a) unsigned','b[]')", "text", "enum", None),
        ("mysql", "varchar(9) character set binary", "binary", "varbinary", None),
        ("mysql", "varchar(9) binary", "text", "varchar", None),
        ("postgres", "_int4", "int32[]", "integer", None),
        ("postgres", "INT8", "int64", "bigint", None),
        ("postgres", "numeric(10,2)[]", "decimal(10,2)[]", "numeric", None),
        ("postgres", "numeric(3,-2)", "decimal(5,0)", "numeric", None),
        ("postgres", "numeric", "numeric", "numeric", None),
        ("postgres", "timestamp(3) with time zone", "instant", "timestamptz", 3),
        ("postgres", "timestamp", "datetime", "timestamp", 6),
        ("postgres", "float", "double", "double precision", None),
        ("postgres", "interval day to second(2)", "text", "interval", None),
        ("postgres", "public.geometry(Point,4326)", "text", "geometry", None),
        ("postgres", "bit", "boolean", "bit", None),
    ],
)
def test_type_names(dialect, name, type, declared, digits):
    column = connector_for(dialect).ddl.column("c", name)
    assert (str(column.type), column.declared, column.digits) == (type, declared, digits)


def test_lengths_as_arguments():
    assert connector_for("postgres").ddl.column("c", "NUMERIC", 131089, 0).type == Type("numeric")
    assert connector_for("mysql").ddl.column("c", "BIT", 12).type == Type("binary", precision=12)
    assert connector_for("postgres").ddl.column("c", "TIMESTAMP", 29, 3).digits == 3


def test_an_unknown_type_names_the_column():
    with pytest.raises(TableStopped, match=r"'c'.*hyperloglog"):
        connector_for("postgres").ddl.column("c", "hyperloglog")


@pytest.mark.parametrize(
    ("dialect", "type", "sql", "value"),
    [
        ("mysql", "int", "'-5'", -5),
        ("mysql", "varchar(9)", r"_utf8mb4'it''s\n'", "it's\n"),
        ("mysql", "varchar(9)", "'NULL'", "NULL"),
        ("mysql", "decimal(5,2)", "8.5", "8.50"),
        ("mysql", "bit(12)", "b'101'", "0005"),
        ("mysql", "bit(1)", "b'1'", True),
        ("mysql", "binary(3)", "'a'", "610000"),
        ("mysql", "tinyint(1)", "TRUE", 1),
        ("mysql", "time", "'-838:00:01'", -(838 * 3600 + 1) * 10**6),
        ("mysql", "date", "'0000-00-00'", None),
        ("postgres", "integer", "'-1'::integer", -1),
        ("postgres", "numeric(5,2)", "(- 1.5)::numeric(5,2)", "-1.50"),
        ("postgres", "text", r"'a\b'::text", "a\\b"),
        ("postgres", "char(3)", "'a'::bpchar", "a  "),
        ("postgres", "bytea", r"'\x00ff'::bytea", "00ff"),
        ("postgres", "text[]", """'{a,"b,c",NULL}'::text[]""", ["a", "b,c", None]),
        ("postgres", "int[]", "ARRAY[1, 2]", [1, 2]),
        ("postgres", "timestamptz", "'2020-01-01 09:00:00+09'::timestamp with time zone", "2020-01-01 00:00:00+00:00"),
        ("postgres", "date", "'infinity'::date", "9999-12-31"),
    ],
)
def test_constant_defaults(dialect, type, sql, value):
    column = connector_for(dialect).ddl.column("c", type, default_sql=sql)
    assert not column.computed_default
    assert json.loads(column.default or "null") == value


@pytest.mark.parametrize(
    ("type", "sql"),
    [
        ("timestamp", "now()"),
        ("int", "nextval('s'::regclass)"),
        ("text", "'a'::text || 'b'::text"),
        ("int", "(1 + 2)"),
        ("timestamptz", "'2020-01-01 00:00:00'"),
    ],
)
def test_computed_defaults(type, sql):
    column = connector_for("postgres").ddl.column("c", type, default_sql=sql)
    assert column.computed_default and column.default is None


def test_mysqldump(ddl):
    path = ddl(
        "\ufeff/*M!999999\\- enable the sandbox mode */\r\n-- it's a dump\r\nUSE `shop`;\r\n"
        "CREATE TABLE `other` (`x` hyperloglog);\r\nINSERT INTO `other` VALUES ('a;\\'b');\r\n"
        "CREATE TABLE `t` (\r\n `Id` int NOT NULL AUTO_INCREMENT COMMENT 'DEFAULT, primary key',\r\n"
        " `key` varchar(5) COLLATE x DEFAULT 'a;b', # why\r\n `at` datetime DEFAULT NULL ON UPDATE now(),\r\n"
        " `twice` int GENERATED ALWAYS AS (`Id` * 2) STORED,\r\n"
        " PRIMARY KEY (`id`, `key`(3)) USING BTREE, KEY k (`at`),\r\n"
        " CONSTRAINT f FOREIGN KEY (`Id`) REFERENCES p (id) ON DELETE CASCADE\r\n) ENGINE=InnoDB;\r\n"
    )
    definition, dialect = read_ddl(path, ["missing", "shop.t"])
    assert (dialect, definition.key) == ("mysql", ("Id", "key"))
    assert described(definition) == {
        "Id": ("int32", "computed"),
        "key": ("text", '"a;b"'),
        "at": ("datetime", None),
        "twice": ("int32", "computed"),
    }
    assert read_table(path, ["t"])[0].cascades == {"f": ["ON DELETE CASCADE"]}


def test_pg_dump(ddl):
    path = ddl(
        "\\restrict it's\nCREATE TYPE public.size AS ENUM ('s', 'l');\n"
        "CREATE DOMAIN public.price AS numeric(8,2) DEFAULT 1 CHECK (VALUE > 0);\n"
        "CREATE FUNCTION f() RETURNS void AS $x$ CREATE TABLE t (wrong int); ' $x$;\n"
        'CREATE TABLE public.t (ID integer NOT NULL, "Size" public.size[], key public.price, gone text);\n'
        "COPY public.t (id) FROM stdin;\n1\tit's\n\\.\n"
        "ALTER TABLE ONLY public.t ALTER COLUMN id SET DEFAULT nextval('s'::regclass), DROP COLUMN gone;\n"
        "ALTER TABLE ONLY public.t\n ADD CONSTRAINT t_pkey PRIMARY KEY (id) INCLUDE (key);\n"
        "ALTER TABLE ONLY public.t REPLICA IDENTITY FULL;"
    )
    definition, dialect = read_ddl(path, ["another_name"])
    assert (dialect, definition.key) == ("postgres", ("id",))
    assert described(definition) == {
        "id": ("int32", "computed"),
        "Size": ("text[]", None),
        "key": ("decimal(8,2)", '"1.00"'),
    }
    assert read_table(path, ["t"])[0].replica_identity_full


def test_text_that_both_databases_accept_is_read_only_where_they_agree(ddl):
    assert read_ddl(ddl("create table t (id int primary key, name text)"), ["t"])[0].key == ("id",)
    text = "create table t (id int primary key, seen timestamp)"
    with pytest.raises(UsageError, match="dialect: mysql"):
        read_ddl(ddl(text), ["t"])
    assert described(read_ddl(ddl("-- dialect: postgres\n" + text), ["t"])[0])["seen"][0] == "datetime"
    assert described(read_ddl(ddl(text), ["t"], "mysql")[0])["seen"][0] == "instant"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("create table a (x int); create table b (x int)", "no CREATE TABLE for t"),
        ("create table a.t (x int); create table b.t (y int)", "several ways"),
        ("\ncreate table t (x text default 'a)", "line 2"),
        ("create table t (x int, y int", "lacks its columns"),
    ],
)
def test_faults(ddl, text, message):
    with pytest.raises(LakefeedError, match=message):
        read_ddl(ddl(text), ["t"])


@pytest.mark.parametrize(
    ("statement", "renames"),
    [
        (
            "/* app */ ALTER TABLE a.b CHANGE `x y` z int COMMENT 'a, change c d', RENAME COLUMN q TO r",
            {"x y": "z", "q": "r"},
        ),
        ("alter online table t nowait change column if exists a b int", {"a": "b"}),
        ("ALTER TABLE t RENAME COLUMN a TO b, RENAME COLUMN b TO a", {"a": "b", "b": "a"}),
        ("ALTER TABLE t CHANGE a b int; ALTER TABLE t CHANGE b c int", {"a": "c"}),
        ("ALTER TABLE t CHANGE a a bigint, RENAME INDEX i TO j, RENAME TO u", {}),
        ("CREATE TABLE t (change a b)", {}),
    ],
)
def test_renames(statement, renames):
    assert renamed_columns(statement) == renames


WORDS = "ALTER,TABLE,CREATE,t,a,.,(,),CHANGE,RENAME,COLUMN,TO,ADD,DROP,PRIMARY KEY,DEFAULT,int,',`,;,::,[,LIKE,USE"
soup = st.lists(st.sampled_from([*WORDS.split(","), ","]), max_size=10).map(" ".join)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(soup, soup)
def test_broken_sql_gives_no_traceback(tmp_path_factory, inside, after):
    assert isinstance(renamed_columns(f"ALTER TABLE {after}"), dict)
    path = tmp_path_factory.mktemp("ddl") / "t.sql"
    path.write_text(f"CREATE TABLE t (a int {inside}); ALTER TABLE t {after}; {inside}")
    try:
        assert read_ddl(path, ["t"])[0].columns
    except LakefeedError as error:
        assert str(path) in error.cause


def test_a_bare_name_may_have_combining_marks(ddl):
    definition, _ = read_ddl(ddl("CREATE TABLE t (id bigserial PRIMARY KEY, कीमत\u00a0int)"), ["t"])
    assert [column.name for column in definition.columns] == ["id", "कीमत"]
