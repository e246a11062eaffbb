"""`query` prints every column and every value that the lake can hold."""

import pyarrow.parquet as pq

from tests.support.events import Stream
from tests.support.moments import DATE, DATETIME, INSTANT, days, micros


def test_two_columns_of_one_name_are_both_kept(rig):
    rig.configure()
    sql = "SELECT 1 AS id, 2 AS id, 3 AS id_1, 4 AS id"
    distinct = [{"id": 1, "id_2": 2, "id_1": 3, "id_3": 4}]
    assert rig.run("query", sql, "--format", "json").json == distinct
    assert rig.query(sql).to_pylist() == distinct
    assert rig.run("query", sql).out == "id,id,id_1,id\n1,2,3,4\n"


def test_years_past_9999_and_before_1_are_printed_in_every_format(rig):
    stream = Stream(columns={"id": "int32", "day": DATE, "local": DATETIME, "at": INSTANT}, dialect="postgres")
    rig.table("items", topics=[stream.topic])
    texts = ["20231-01-15T10:00:00.000001", "-0043-03-15T12:00:00", "0000-02-29T00:00:00", "2026-03-01T00:00:00"]
    dates = [text.partition("T")[0] for text in texts]
    sent = [f"{'+' * (id == 0)}{text}Z" for id, text in enumerate(texts)]
    rig.send(stream.insert(id=id, day=days(dates[id]), local=micros(texts[id]), at=sent[id]) for id in range(4))
    rig.sync()

    for table in ("items", "merged.items"):
        sql = f"SELECT * EXCLUDE (_shard, _ts_ms, _order) FROM {table} ORDER BY id"
        rows = [{"id": id, "day": dates[id], "local": text, "at": text + "Z"} for id, text in enumerate(texts)]
        assert rig.run("query", sql, "--json").json == rows
        spaced = [text.replace("T", " ") for text in texts]
        lines = [f"{id},{dates[id]},{text},{text}+00:00" for id, text in enumerate(spaced)]
        assert rig.run("query", sql).out.splitlines()[1:] == lines
        assert "20231-01-15" in rig.run("query", f"SELECT day FROM {table}", "--format", "table").out
        rig.run("query", sql, "--output", rig.folder / "rows.parquet")
        assert pq.read_table(rig.folder / "rows.parquet")["at"].cast("int64").to_pylist() == list(map(micros, texts))


def test_nested_values_are_printed_like_plain_ones(rig):
    rig.configure()
    sql = """SELECT [DATE '20231-01-15', NULL] AS list, MAP {'k': DATE '-infinity'} AS map,
        {'at': TIMESTAMP 'infinity', 'bytes': unhex('ff'), 'number': 'nan'::DOUBLE} AS struct,
        TIMESTAMP_NS '2026-03-01 00:00:00.000000001' AS nanos"""
    assert rig.run("query", sql, "--json").json == [
        {
            "list": ["20231-01-15", None],
            "map": [["k", "-infinity"]],
            "struct": {"at": "infinity", "bytes": "ff", "number": "NaN"},
            "nanos": "2026-03-01 00:00:00.000000001",
        }
    ]
