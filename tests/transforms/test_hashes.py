from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from lakefeed.config.targets import Hash, Transform
from lakefeed.errors import UsageError
from lakefeed.transforms.hashes import hasher
from lakefeed.transforms.select import condition, hash_function, outputs


def digest(algorithm, text, **more):
    return hasher(Hash(column="c", algorithm=algorithm, **more))(text)


# From scala.util.hashing.MurmurHash3.stringHash in Scala 2.13, and XXH64.hashUTF8String in Spark 4.2.
@pytest.mark.parametrize(
    ("text", "murmur", "xxhash"),
    [
        ("", 377927480, -7444071767201028348),
        ("a", -1454233464, -8582455328737087284),
        ("abc", -112296174, 1423657621850124518),
        ("abcd", 483118109, -6810745876291105281),
        ("it's", 565690566, -8098218207268577147),
        ("日本語", 138077432, -619341062884681239),
        ("😀x", -446590511, 1219072378590617505),
    ],
)
def test_hashes_equal_those_of_scala_and_spark(text, murmur, xxhash):
    assert (digest("murmurhash3", text), digest("xxhash64", text)) == (str(murmur), str(xxhash))


def test_published_test_vectors():
    assert digest("md5", "abc") == "900150983cd24fb0d6963f7d28e17f72"
    assert digest("sha-1", "abc") == "a9993e364706816aba3e25717850c26c9cd0d89d"
    assert digest("sha-256", "abc") == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    keyed = digest("hmac", "what do ya want for nothing?", secret="Jefe")  # RFC 4231, case 2
    assert keyed == "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (7, "7"),
        (True, "true"),
        (Decimal("1.50"), "1.50"),
        (b"\x00\xff", "00ff"),
        (datetime(2024, 2, 29, tzinfo=UTC), "2024-02-29T00:00:00.000000Z"),
        (["a", None], '["a",null]'),
    ],
)
def test_a_value_of_any_type_is_hashed_as_its_text(value, text):
    db = duckdb.connect()
    db.register("rows", pa.table({"c": [value, None]}))
    for _ in range(2):
        function = hash_function(db, Hash(column="c", algorithm="md5"))
        assert db.sql(f"SELECT {function}(c) FROM rows").fetchall() == [(digest("md5", text),), (None,)]


def test_columns_are_chosen_and_hashes_take_their_places():
    def made(**settings):
        return [(o.name, o.source) for o in outputs(Transform(**settings), ["id", "email", "note"], ["id"], {})]

    rule = {"column": "email", "algorithm": "md5"}
    assert made(columns="note") == [("id", "id"), ("note", "note")]
    assert made(exclude="note", hash=[rule | {"alias": "h"}]) == [("id", "id"), ("h", "email")]
    kept = made(columns="email", hash=[rule | {"alias": "h", "keep_source": True}])
    assert kept == [("id", "id"), ("email", "email"), ("h", "email")]
    with pytest.raises(UsageError, match="Did you mean email"):
        made(exclude="emial")
    with pytest.raises(UsageError, match="two columns"):
        made(hash=[rule | {"alias": "NOTE"}])


@pytest.mark.parametrize(
    "where",
    ["", "id >", "id = 1; DROP TABLE t", "true) OR (true", "id IN (SELECT 1)", "at > now()", "random() < 1", "di = 1"],
)
def test_a_filter_is_one_lasting_condition_on_one_row(where):
    with pytest.raises(UsageError):
        condition(Transform(where=where), ["id", "at"])
