import csv
import gzip
import io
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lakefeed.connectors import connector_for
from lakefeed.exports import ExportError, ExportOptions, files, read_export
from lakefeed.model.types import Definition


def table(**types):
    columns = [connector_for("postgres").ddl.column(name, type) for name, type in ({"id": "bigint"} | types).items()]
    return Definition(tuple(columns), ("id",))


NOTES = table(note="text", qty="int")
ROWS = [
    {"id": 1, "note": 'a,"b"\t\\\né', "qty": 5},
    {"id": 2, "note": "", "qty": None},
    {"id": 3, "note": None, "qty": 7},
]
CSV = 'id,note,qty\n1,"a,""b""\t\\\né",5\n2,"",\n3,,7\n'


def rows_of(path, definition=NOTES, dialect="postgres", **options):
    options = ExportOptions(as_streamed=connector_for(dialect).as_streamed, **options)
    return pa.concat_tables(read_export(path, definition, options)).to_pylist()


@pytest.fixture
def load(tmp_path):
    def read(content, definition=NOTES, **options):
        path = tmp_path / "export"
        if isinstance(content, pa.Table):
            pq.write_table(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return rows_of(path, definition, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        gzip.compress(CSV.encode(), mtime=0),
        CSV.rstrip("\n"),
        '\ufeffQTY; Note ;Id;\r\n5;"a,""b""\t\\\né";1;\r\n\r\n  \r\n\\N;;2;\r\n7;\\N;3;\r\n;;;\r\n',
        'sep=|\nid|note|qty\n1|"a,""b""\t\\\né"|5\n2||null\n3|null|7\n',
        '"id","note","qty"\n"1","a,""b""\t\\\né","5"\n"2","","\\N"\n"3","\\N","7"\n',
        'id\tnote\tqty\n1\ta,"b"\\t\\\\\\né\t5\n2\t\tNULL\n3\tNULL\t7\n',
        '1\ta,"b"\\\t\\\\\\\né\t5\n2\t\t\\N\n3\t\\N\t7\n',
        '1,"a,\\"b\\"\t\\\\\\\né",5\n2,"",\\N\n3,\\N,7\n',
        '{"id":1,"note":"a,\\"b\\"\\t\\\\\\né","qty":5}\r\n\n{"ID":2,"note":""}\n{"id":"3","note":null,"qty":7.0}',
        pa.Table.from_pylist(ROWS),
    ],
    ids=["psql", "gzip", "open", "saved", "datax", "quoted", "batch", "outfile", "outfile-csv", "json", "parquet"],
)
def test_every_form_gives_the_same_rows(load, content):
    assert load(content) == ROWS


@pytest.mark.parametrize(
    ("type", "text", "options", "value"),
    [
        (
            "numeric(38,10)",
            "1234567890123456789012345678.0123456789",
            {},
            Decimal("1234567890123456789012345678.0123456789"),
        ),
        ("numeric(8,2)", "1.234,50", {"decimal_comma": True}, Decimal("1234.50")),
        ("numeric(20,10)", "0E-10", {}, Decimal(0)),
        ("numeric", "1.50e2", {}, "150"),
        ("numeric", "NaN", {}, "NaN"),
        ("money", "-$1,234,567.50", {}, Decimal("-1234567.50")),
        ("float8", "-Infinity", {}, float("-inf")),
        ("bool", "TRUE", {}, True),
        ("bit(12)", "100000000001", {}, b"\x08\x01"),
        ("bytea", "\\x00ff", {}, b"\0\xff"),
        ("bytea", "AP8=", {"binary": "base64"}, b"\0\xff"),
        ("date", "0000-00-00", {}, None),
        ("date", "infinity", {}, date(9999, 12, 31)),
        ("date", "2024/1/2", {}, date(2024, 1, 2)),
        ("date", "1.2.2024", {}, date(2024, 2, 1)),
        ("date", "01/02/2024", {"date_order": "mdy"}, date(2024, 1, 2)),
        ("date", "2024-01-02 00:00:00", {}, date(2024, 1, 2)),
        ("timestamp", "0001-01-01T00:00:00.000001000", {}, datetime(1, 1, 1, 0, 0, 0, 1)),
        ("timestamptz", "2024-01-02 09:00:00+09", {}, datetime(2024, 1, 2, tzinfo=UTC)),
        ("timestamptz", "1880-01-02 09:18:59+09:18:59", {}, datetime(1880, 1, 2, tzinfo=UTC)),
        ("timestamptz", "2024-01-02 09:00:00", {"timezone": "Asia/Tokyo"}, datetime(2024, 1, 2, tzinfo=UTC)),
        ("time", "-838:59:59.5", {}, -3_020_399_500_000),
        ("interval", "1 year -2 mons +3 days -04:05:06.50", {}, "P1Y-2M3DT-4H-5M-6.5S"),
        ("interval", "00:00:00", {}, "P0Y0M0DT0H0M0S"),
        ("timetz", "01:02:03.5+09", {}, "16:02:03.5Z"),
        ("point", "(1,2)", {}, "0101000000000000000000f03f0000000000000040"),
        ("json", "[1, 2]", {"dialect": "mysql"}, "[1,2]"),
        ("date[]", "{2024-01-02,NULL}", {}, [date(2024, 1, 2), None]),
    ],
)
def test_values(load, type, text, options, value):
    assert load(f"id;c\n1;{text}\n", table(c=type), **options) == [{"id": 1, "c": value}]


@pytest.mark.parametrize(
    ("type", "text", "message"),
    [
        ("int", "2147483648", "does not fit"),
        ("int", "0x10", "does not fit"),
        ("int", "1.5", "does not fit"),
        ("bigint", "1.23457E+15", "spreadsheet"),
        ("numeric(5,2)", "1.234", "does not fit"),
        ("numeric(5,2)", "1234", "does not fit"),
        ("numeric(5,2)", "NaN", "types"),
        ("numeric(9,3)", "1,234", "--decimal-comma"),
        ("real", "1e300", "does not fit"),
        ("date", "01/02/2024", "--date-order"),
        ("date", "2024-02-30", "does not fit"),
        ("date", "2024-02-03 15:00:00", "time of day"),
        ("timestamp", "2024-02-03 15:00", "seconds"),
        ("timestamptz", "2024-02-03 15:00:00", "--timezone"),
        ("bytea", "cafe", "--binary"),
        ("int[]", "{{1},{2}}", "does not fit"),
    ],
)
def test_a_bad_value_is_named_with_its_line(load, type, text, message):
    with pytest.raises(ExportError, match=f"export, line 4, column 'c'.*{message}"):
        load(f'id;note;c\n1;"a\nb";\\N\n2;x;{text}\n3;y;\\N\n', table(note="text", c=type))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,note,qty\n1,a,1\n2,b,1\n01,c,1\n", r"line 4: the key '1' is also at .*line 2"),
        ("id,note,qty\n1,a,1\n,b,1\n", "line 3: the key column 'id' has no value"),
        ("note,qty\na,1\n", "lacks the key column"),
        ("id,note,qty\n1,a,1\n2,b\n", "line 3: the row has 2 values"),
        ('id,qty,note\n1,1,"cut off', "line 2: the file ends inside"),
        ("id,notes,qty\n1,a,1\n", "line 1: the table has no column 'notes'. Did you mean note"),
        ("id, note, qty\n1, a, 1\n", "line 1: a space follows"),
        ("id,note,NOTE\n1,a,b\n", "twice"),
        ("Orders\nid,note,qty\n1,a,1\n", "line 1.*--skip-lines"),
        ("Orders,,\n,,\nid,note,qty\n1,a,1\n", "line 3.*--skip-lines 2"),
        ("id,note,qty\n1,é,1\n".encode("cp1252"), "line 2.*--encoding"),
        (gzip.compress(CSV.encode(), mtime=0)[:-9], "Cannot read"),
        ('{"id":1}\n{"id":2', "line 2"),
        (b"PAR1 and no more", "damaged Parquet"),
        ("-- MySQL dump 10.13\n", "SQL dump"),
        ("", "is empty"),
        (pa.table({"id": [2.0**53]}), "row 1.*lost digits"),
    ],
)
def test_faults(load, content, message):
    with pytest.raises(ExportError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("content", "option", "readings"),
    [
        ("id,note\n1,\n", "null", {"": None, "none": ""}),
        ("id\tnote\n1\tNULL\n", "null", {"NULL": None, "none": "NULL"}),
        ("id\tnote\n1\tC:\\temp\n", "escapes", {True: "C:\temp", False: "C:\\temp"}),
        ('1,"a\\\\b",\\N\n', "escapes", {True: "a\\b", False: "a\\\\b"}),
        ('id\tnote\n1\t"hi"\n2\tho\n', "quotes", {True: "hi", False: '"hi"'}),
    ],
)
def test_what_can_be_read_in_two_ways_takes_an_option(load, content, option, readings):
    with pytest.raises(ExportError, match=f"line [12], column 'note'.*--{option}"):
        load(content)
    assert {value: load(content, **{option: value})[0]["note"] for value in readings} == readings


@pytest.mark.parametrize(
    ("content", "notes"),
    [
        ("id\tnote\r\n1\ta\r\n2\tb\n", ["a", "b"]),
        ("1\ta\r\n2\tb", ["a", "b"]),
        ("id\tnote\n1\ta\r\n", ["a\r"]),
        ("1\ta\r\n2\tb\n", ["a\r", "b"]),
    ],
)
def test_a_cr_is_data_only_where_the_file_does_not_end_its_lines_with_one(load, content, notes):
    assert [row["note"] for row in load(content, table(note="text"))] == notes


def test_an_hour_that_comes_twice_is_refused(load):
    with pytest.raises(ExportError, match="twice or never"):
        load("id,c\n1,2024-10-27 02:30:00\n", table(c="timestamptz"), timezone="Europe/Berlin")


def test_options_for_columns_and_encoding(load):
    content = "Title\né,1,x\n".encode("utf-16")
    options = {"columns": ("old", "id", "gone"), "ignore_columns": ("gone",), "renames": {"old": "note"}}
    assert load(content, encoding="utf-16", skip_lines=1, **options) == [{"id": 1, "note": "é"}]


def test_geometry_and_hstore_read_as_the_stream_spells_them(load):
    content = 'id,g,h\n1,0xE61000000101,"""a""=>""b\\"""", ""c""=>NULL"\n2,0101000020E6100000AB,\n'
    assert load(content, table(g="geometry", h="hstore"), null="") == [
        {"id": 1, "g": "SRID=4326;0101", "h": '{"a":"b\\"","c":null}'},
        {"id": 2, "g": "SRID=4326;0101000020e6100000ab", "h": None},
    ]


def test_a_header_alone_is_an_empty_table(load):
    assert load("id,note\n") == []


def test_json_keeps_digits_and_documents(load):
    line = '{"id":1,"n":0.12345678901234567890123,"doc":{"a": 1.10},"tags":["a",null]}\n{"id":2,"doc":"1"}'
    assert load(line, table(n="numeric", doc="jsonb", tags="text[]")) == [
        {"id": 1, "n": "0.12345678901234567890123", "doc": '{"a": 1.10}', "tags": ["a", None]},
        {"id": 2, "n": None, "doc": '"1"', "tags": None},
    ]


def test_a_folder_as_spark_writes_it(tmp_path):
    moment = datetime(9999, 12, 31, 1, 2, 3, 4)
    for key, region in enumerate(["a%2Fb", "__HIVE_DEFAULT_PARTITION__"][::-1]):
        (folder := tmp_path / f"dt=1/region={region}").mkdir(parents=True)
        pq.write_table(pa.table({"ID": [key], "at": [moment]}), folder / "part", use_deprecated_int96_timestamps=True)
        (folder / ".part.crc").write_text("crc")
    (folder / "part").write_bytes(gzip.compress((folder / "part").read_bytes()))
    (tmp_path / "_SUCCESS").touch()
    assert rows_of(tmp_path, table(at="timestamp", region="text")) == [
        {"id": 0, "at": moment, "region": None},
        {"id": 1, "at": moment, "region": "a/b"},
    ]


def test_the_pieces_of_a_folder_share_header_and_keys(tmp_path):
    (tmp_path / "a").write_text("qty,id,note\nnull,1,x\n")
    (tmp_path / "b").write_text("4,2,null\n")
    (tmp_path / "c").touch()
    assert rows_of(tmp_path) == [{"id": 1, "note": "x", "qty": None}, {"id": 2, "note": None, "qty": 4}]
    (tmp_path / "c").write_text("4,1,y\n")
    with pytest.raises(ExportError, match=r"c, line 1: the key '1' is also at .*a, line 2"):
        rows_of(tmp_path)


def write_csv(notes):
    text = io.StringIO()
    csv.writer(text).writerows([("id", "note", "qty"), *((key, note, "null") for key, note in enumerate(notes))])
    return text.getvalue()


def write_outfile(notes):
    escaped = (note.translate({ord(c): "\\" + c for c in "\\\t\n"}) for note in notes)
    return "".join(f"{key}\t{note}\t\\N\n" for key, note in enumerate(escaped))


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(st.text('a,"\\\t\n\rNn é', max_size=6), min_size=1, max_size=8),
    st.sampled_from([(write_csv, True), (write_outfile, False)]),
    st.integers(16, 64),
)
def test_any_text_survives_any_block_boundary(tmp_path_factory, notes, writer, block):
    write, is_csv = writer
    path = tmp_path_factory.mktemp("export") / "t"
    path.write_bytes(write(notes).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK_BYTES", block)
        assert [row["note"] for row in rows_of(path, quotes=is_csv, escapes=not is_csv)] == notes
