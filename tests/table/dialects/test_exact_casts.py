"""No cast rounds or truncates: the value is published as it was sent, or the table stops."""

import random
import struct
from decimal import Decimal

import numpy as np
import pytest

from lakefeed import sql
from lakefeed.model.types import Type
from lakefeed.table.dialects.duckdb import DuckDBDialect, add_functions
from tests.support import casts
from tests.support.events import Stream
from tests.support.moments import micros


@pytest.fixture
def run():
    with sql.connect(256 << 20) as connection:
        add_functions(connection)
        yield lambda text: connection.sql(text).fetchall()


def test_duckdb_keeps_or_refuses_each_value(run):
    assert not casts.wrong_readings(DuckDBDialect(), run)


def test_no_float_or_double_is_refused_however_it_is_printed(run):
    chance = random.Random(1)
    floats = [value for value in struct.unpack("500f", chance.randbytes(2000)) if np.isfinite(value)]
    floats += [2.0**power for power in range(-149, 128)]
    for printed in (lambda value: str(np.float32(value)), "{:.8e}".format, repr):
        rows = run(casts.query(DuckDBDialect(), *casts.sent("float"), map(printed, floats)))
        assert [value for _, value in sorted(rows)] == floats
    doubles = [value for value in struct.unpack("500d", chance.randbytes(4000)) if np.isfinite(value)]
    for printed in (repr, "{:.16E}".format, lambda value: f'"{value!r}"'):
        rows = run(casts.query(DuckDBDialect(), *casts.sent("double"), map(printed, doubles)))
        assert [value for _, value in sorted(rows)] == doubles


def declared(rig, type, **settings):
    """A table whose messages have no schemas."""
    stream = Stream(columns={"id": "int32", "amount": "string"}, dialect="postgres", schemas=False)
    (rig.folder / "items.sql").write_text(f"CREATE TABLE items (id int PRIMARY KEY, amount {type});")
    rig.table("items", topics=[stream.topic], ddl="items.sql", debezium={"decimal.handling.mode": "string"}, **settings)
    return stream


@pytest.mark.parametrize(
    ("stale", "value", "said", "true", "published"),
    [
        ("integer", 1.7, "a fraction", "double precision", 1.7),
        ("numeric(10,2)", "0.0049", "more digits", "numeric(12,4)", Decimal("0.0049")),
        ("real", 0.123456789, "more digits", "double precision", 0.123456789),
        (
            "timestamp(3)",
            micros("2023-11-14"),
            "milliseconds",
            "timestamp(6)",
            np.datetime64("2023-11-14", "us").item(),
        ),
    ],
)
def test_a_stale_ddl_stops_the_table_until_it_is_corrected(rig, stale, value, said, true, published):
    stream = declared(rig, stale)
    rig.send([stream.insert(id=1, amount=value)])
    rig.run("ingest", "--drain")
    for command in (["merge"], ["query", "FROM items"]):
        error = " ".join(rig.run(*command, status=1).err.split())
        assert "'amount' has" in error and said in error and "`ddl`" in error and str(value) not in error
    assert not list((rig.folder / "lake").glob("merged/items/v-*"))

    declared(rig, true)
    # Where the same digits mean another value under the new type, `types` must confirm that it is for all the rows.
    if stale in ("real", "timestamp(3)"):
        assert "set `types: {amount:" in " ".join(rig.run("merge", status=1).err.split())
        rig.table("items", types={"amount": true})
    rig.run("merge")
    assert rig.merged("items") == {1: {"id": 1, "amount": published}}


@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_types_holds_what_the_declaration_cannot_and_narrows_nothing(rig, mode):
    stream = declared(rig, "integer", mode=mode)
    rig.send([stream.insert(id=1, amount=2)])
    rig.sync()
    rig.send([stream.insert(id=2, amount=1.7)])
    rig.run("ingest", "--drain")
    rig.run("merge", status=1)
    rig.table("items", types={"amount": "decimal(12,2)"})
    rig.run("merge")
    rows = {1: {"id": 1, "amount": 2}, 2: {"id": 2, "amount": Decimal("1.7")}}
    assert rig.merged("items") == rows

    rig.table("items", types={"amount": "int64"})
    assert "'amount' has a fraction" in " ".join(rig.run("merge", status=1).err.split())
    assert rig.merged("items") == rows


def test_a_key_with_a_fraction_joins_no_other_row(rig):
    stream = declared(rig, "integer")
    rig.send([stream.insert(id=2, amount=1), stream.insert(id=1.7, amount=5)])
    rig.run("ingest", "--drain")
    for command in (["merge"], ["query", "FROM items WHERE id = 2"]):
        assert "'id' has a fraction" in " ".join(rig.run(*command, status=1).err.split())


def test_a_stored_value_is_refused_like_one_that_was_sent(run):
    assert run(f"SELECT {DuckDBDialect().convert('0.5::DOUBLE', Type('double'), Type('float'), 'x')}") == [(0.5,)]
    with pytest.raises(Exception, match="'x' has more digits"):
        run(f"SELECT {DuckDBDialect().convert('pi()', Type('double'), Type('float'), 'x')}")
