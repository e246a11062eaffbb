"""`transform.add`."""

from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from lakefeed.config.targets import Transform
from lakefeed.errors import UsageError
from lakefeed.model.types import Type
from lakefeed.transforms.computed import computed_columns
from tests.support.events import Stream

ROW = {
    "qty": (Type("int32"), 2_000_000_000),
    "price": (Type("decimal", 12, 2), Decimal("-9999999999.99")),
    "rate": (Type("decimal", 4, 4), Decimal("0.0300")),
    "Full Name": (Type("text"), "Ada L"),
    "loose": (Type("numeric"), "1.5"),
    "seen": (Type("datetime"), None),
    "email": (Type("text"), "a hash"),
}


def compute(expression, name="made"):
    with duckdb.connect() as db:
        types = {column: type for column, (type, _) in ROW.items()}
        made = computed_columns(db, Transform(add={name: expression}), types, {"email", "card"}.__contains__)[name]
        db.register("given", pa.table({c: pa.array([value], type.arrow()) for c, (type, value) in ROW.items()}))
        [value] = db.sql(f"SELECT {made.value} FROM given").to_arrow_table()[0].cast(made.type.arrow()).to_pylist()
        return str(made.type), value


@pytest.mark.parametrize(
    ("expression", "type", "value"),
    [
        ("qty * price", "decimal(38,2)", Decimal("-19999999999980000000.00")),
        ("price / rate", "decimal(38,16)", Decimal("-333333333333.0000000000000000")),
        ("2.0 / 3 / 2", "decimal(38,16)", Decimal("0.3333333333333333")),
        ("CAST(price / 2 AS decimal(12,2))", "decimal(12,2)", Decimal("-5000000000.00")),
        ("qty // 3", "int32", 666_666_666),
        ("qty::double / 4", "double", 5e8),
        ("loose::decimal(5,1) * 2", "decimal(15,1)", Decimal("3.0")),
        ("""string_split(lower("full name"), ' ')""", "text[]", ["ada", "l"]),
        ("'now()' || qty::hugeint", "text", "now()2000000000"),
        ("qty::hugeint * qty", "decimal(38,0)", 4 * 10**18),
        ("CASE WHEN seen IS NULL THEN true END", "boolean", True),
    ],
)
def test_an_expression_is_exact_and_has_a_type_of_its_own(expression, type, value):
    assert compute(expression) == (type, value)


@pytest.mark.parametrize(
    ("cause", "expressions"),
    [
        ("not an SQL expression", ["qty *", "'open"]),
        ("one expression on one row", ["", "1; 2", "(SELECT 1)", "sum(qty)", "unnest([1, 2])", "COLUMNS('q')", "#1"]),
        ("the clock", ["now()", "current_date", "random()", "uuidv7()", "age(seen)", "ago('1 day')", "localtimestamp"]),
        ("the session", ["current_setting('threads')", "getvariable('a')", "current_user", "lakefeed_md5(qty)"]),
        ("not a column", ["qyt", "_ts_ms", "one_row", "card"]),
        ("cannot be used", ["nothing(qty)", "seen * price", "kahan_sum(qty)", "read_text('a')"]),
        ("`mask` hides", ["lower(EMAIL)"]),
        ("two integers", ["qty / 2"]),
        ("holds as text", ["greatest(loose, '2')"]),
        ("without a scale", ["rate::numeric", "CAST(rate AS decimal) * 2"]),
        ("cannot hold", ["seen - seen", "{'a': qty}"]),
    ],
)
def test_a_wrong_expression_is_refused_with_its_cause(cause, expressions):
    for expression in expressions:
        with pytest.raises(UsageError, match=cause):
            compute(expression)


def test_a_masked_column_cannot_be_made_again():
    with pytest.raises(UsageError, match="`mask` hides"):
        compute("qty", name="card")


def test_a_generated_column_is_published_under_its_own_name(rig):
    stream = Stream(columns={"id": "int32", "qty": "int32", "price": "string", "amount": "string"}, dialect="postgres")
    (rig.folder / "items.sql").write_text(
        "CREATE TABLE items (id int PRIMARY KEY, qty int, price numeric(8,2), "
        "amount numeric(12,2) GENERATED ALWAYS AS (qty * price) STORED)"
    )
    transform = {"add": {"amount": "(qty * price)::numeric(12,2)"}, "exclude": "price"}
    settings = {"decimal.handling.mode": "string"}
    rig.table("items", topics=[stream.topic], ddl="items.sql", transform=transform, debezium=settings)
    rig.send(stream.snapshot([{"id": 1, "qty": 2, "price": "0.10", "amount": "0.20"}]))
    del stream.columns["amount"]
    rig.send([stream.update(id=1, qty=3, price="0.10"), stream.insert(id=2, qty=1)])
    rig.sync()
    expected = {1: {"id": 1, "qty": 3, "amount": Decimal("0.30")}, 2: {"id": 2, "qty": 1, "amount": None}}
    assert rig.live("items") == rig.merged("items") == expected
    assert rig.delta("merged", "items").schema.field("amount").type == pa.decimal128(12, 2)

    rig.table("items", transform={"add": {"amount": "(qty * 100)::tinyint"}})
    assert "The `transform` of items fails on a row" in rig.run("merge", status=1).err
    rig.table("items", transform={"add": {"QTY": "1"}})
    assert "two columns" in rig.run("merge", status=2).err
    assert rig.merged("items") == expected
