import random
import time
from datetime import UTC, date, datetime
from decimal import Decimal

import lz4.frame
import pyarrow as pa
import pytest

from lakefeed.errors import TableStopped, Unavailable, UsageError
from lakefeed.model.types import Column, Type
from tests.replicate.faulty import BusyDynamoDB
from tests.replicate.stores import assert_scan_gives, opened, write

PLACE = pa.struct([("city", pa.string()), ("zip", pa.int32())])


@pytest.fixture
def target(moto, name):
    def settings(common=(), **own):
        return {"dynamodb": {"table": name, "endpoint_url": moto.url} | own} | dict(common)

    return settings


@pytest.fixture
def items(moto, name):
    return lambda: moto.client("dynamodb").scan(TableName=name)["Items"]


def numbered(count):
    return pa.record_batch({"id": range(count)})


def test_values_keep_every_digit_and_their_order(target, items):
    batch = pa.record_batch(
        {
            "id": [1],
            "exact": [Decimal("9999999999999999999999999999.9999999999")],
            "wide": [["1.50", "1" * 39, "1" + "0" * 50, "NaN"]],
            "doubles": [[0.1, 1e308, float("-inf")]],
            "single": pa.array([0.1], pa.float32()),
            "order": [["b", None, "a", "b"]],
            "tags": [["b", "a"]],
            "no_tags": pa.array([[]], pa.list_(pa.string())),
            "at": [datetime(9999, 12, 31, 23, 59, 59, 999999, UTC)],
            "day": [date(1, 1, 1)],
            "quote": ["it's"],
            "nothing": pa.array([None], pa.string()),
            "homes": pa.array([[(7, {"city": "東京", "zip": None})]], pa.map_(pa.int32(), PLACE)),
        }
    )
    declared = {"wide": Column("wide", Type("array", item=Type("numeric")))}
    with opened(target(sets=["tags", "no_tags"]), batch, declared=declared) as store:
        assert_scan_gives(store, write(store, batch))
    [item] = items()
    assert sorted(item.pop("tags")["SS"]) == ["a", "b"]
    assert item == {
        "id": {"N": "1"},
        "exact": {"N": "9999999999999999999999999999.9999999999"},
        "wide": {"L": [{"N": "1.50"}, {"S": "1" * 39}, {"N": "1E+50"}, {"S": "NaN"}]},
        "doubles": {"L": [{"N": "0.1"}, {"S": "1e+308"}, {"S": "-Infinity"}]},
        "single": {"N": "0.1"},
        "order": {"L": [{"S": "b"}, {"NULL": True}, {"S": "a"}, {"S": "b"}]},
        "no_tags": {"L": []},
        "at": {"S": "9999-12-31T23:59:59.999999Z"},
        "day": {"S": "0001-01-01"},
        "quote": {"S": "it's"},
        "homes": {"M": {"7": {"M": {"city": {"S": "東京"}, "zip": {"NULL": True}}}}},
    }


def test_nested_values_as_json(target, items):
    prices = pa.array([[('a"', Decimal("0.12345678901234567890123"))]], pa.map_(pa.string(), pa.decimal128(30, 23)))
    batch = pa.record_batch({"id": [1], "prices": prices, "home": pa.array([{"city": "東京"}], PLACE)})
    with opened(target(nested="json", attributes={"home": "address", "id": "PK"}), batch) as store:
        write(store, batch)
    assert items() == [
        {
            "PK": {"N": "1"},
            "prices": {"S": '{"a\\"":0.12345678901234567890123}'},
            "address": {"S": '{"city":"東京","zip":null}'},
        }
    ]


def test_joined_keys_do_not_collide(target, items):
    batch = pa.record_batch({"id": [b"\0"] * 4, "a": ["a#b", "a", "a\\", "a"], "b": ["c", "b#c", "c", "\\#c"]})
    with opened(target(), batch, key=("id", "a", "b")) as store:
        rows = write(store, batch)
        assert sorted(item["sk"]["S"] for item in items()) == [r"a#\\\#c", r"a#b\#c", r"a\#b#c", r"a\\#c"]
        store.delete(rows[1:], 2000)
    assert items() == [{"id": {"B": b"\0"}, "sk": {"S": r"a\#b#c"}, "a": {"S": "a#b"}, "b": {"S": "c"}}]


def test_a_row_that_does_not_fit_fails_alone(target):
    batch = pa.record_batch(
        {
            "id": ["fine", "", None, "k" * 2049, "large", "twice"],
            "text": ["", "", "", "", "x" * 410_000, ""],
            "tags": [[1], None, None, None, None, [1, 1]],
        }
    )
    with opened(target(sets="tags"), batch) as store:
        rows = write(store, batch)
        assert_scan_gives(store, rows)
    causes = ["null, empty or over 2048"] * 3 + ["DynamoDB's 400 KB", "tags: a set takes distinct"]
    assert rows[0].error is None
    assert all(cause in row.error for cause, row in zip(causes, rows[1:], strict=True))


def test_an_item_that_the_store_refuses_does_not_fail_its_batch(target, items):
    batch = pa.record_batch({"id": [1, 2], "text": ["fine", "x"]})
    with opened(target(), batch) as store:
        rows = store.encode(batch)
        rows[1].payload.item["text"] = {"S": "x" * 410_000}
        store.put(rows, 1000)
    assert [bool(row.error) for row in rows] == [False, True]
    assert [item["id"] for item in items()] == [{"N": "1"}]


def test_compression_and_offloading(target, items, moto, name):
    s3 = moto.client("s3")
    s3.create_bucket(Bucket=name)
    objects = lambda: [found["Key"] for found in s3.list_objects_v2(Bucket=name).get("Contents", [])]  # noqa: E731
    offload = {"to": f"s3://{name}/large", "endpoint_url": moto.url}
    for seed in (1, 2):
        photo = random.Random(seed).randbytes(500_000)
        batch = pa.record_batch({"id": [1], "notes": ["ノート" * 100_000], "photo": [photo]})
        with opened(target(compress="notes", offload=offload), batch) as store:
            rows = write(store, batch)
            assert_scan_gives(store, rows)
        [item], [key] = items(), objects()
        assert lz4.frame.decompress(item["notes"]["B"]).decode() == "ノート" * 100_000
        assert item["photo"] == {"M": {"s3": {"S": f"s3://{name}/{key}"}}}
        assert s3.get_object(Bucket=name, Key=key)["Body"].read() == photo
    with opened(target(compress="notes", offload=offload), batch) as store:
        s3.delete_object(Bucket=name, Key=key)
        assert list(dict(store.scan())[rows[0].key]) == ["id", "notes"]
        store.delete(write(store, batch), 2000)
    assert items() == objects() == []


@pytest.mark.parametrize("writes", ["batch", "single"])
def test_throttling_loses_nothing(target, items, moto, writes):
    count = 400 if writes == "batch" else 30
    retries = []
    with (
        BusyDynamoDB(moto.url, share=0.3) as busy,
        opened(
            target(endpoint_url=busy.url, writes=writes), numbered(1), hooks={"on_retry": lambda: retries.append(1)}
        ) as store,
    ):
        store.delete(write(store, numbered(count))[10:], 2000)
    assert sorted(int(item["id"]["N"]) for item in items()) == list(range(10))
    assert busy.counts["throttled"] and bool(busy.counts["unprocessed"]) == (writes == "batch")
    assert len(retries) >= busy.counts["throttled"] + busy.counts["unprocessed"]


def test_endless_throttling_ends_with_its_cause(target, moto):
    with (
        BusyDynamoDB(moto.url, share=1) as busy,
        opened(target({"retry_for": "0s"}, endpoint_url=busy.url), numbered(1)) as store,
        pytest.raises(Unavailable, match="ProvisionedThroughputExceeded"),
    ):
        write(store, numbered(1))


def test_a_row_that_appears_before_the_write_is_kept(target, items):
    theirs, ours = pa.record_batch({"id": [1], "by": ["them"]}), pa.record_batch({"id": [1, 2], "by": ["us", "us"]})
    with opened(target({"overwrite": False}), ours) as store:
        write(store, theirs)
        assert store.holds(store.keys(ours)) == [True, False]
        assert [row.kept for row in write(store, ours, is_new=True)] == [True, False]
    assert sorted(item["by"]["S"] for item in items()) == ["them", "us"]


def test_expiry_is_an_absolute_time(target, items, moto, name):
    later = int(time.time()) + 3600
    batch = pa.record_batch({"id": [1, 2], "_expires": [later, None]})
    with opened(target(ttl={"attribute": "until"}), batch) as store:
        write(store, batch)
    assert items() == [{"id": {"N": "1"}, "until": {"N": str(later)}}, {"id": {"N": "2"}}]
    described = moto.client("dynamodb").describe_time_to_live(TableName=name)["TimeToLiveDescription"]
    assert described == {"TimeToLiveStatus": "ENABLED", "AttributeName": "until"}


def test_wrong_settings_make_no_table_and_another_key_is_refused(target, moto, name):
    batch = pa.record_batch({"id": [1], "a": [1], "b": [1], "sk": [1]})
    with pytest.raises(UsageError, match="named 'sk'"), opened(target(), batch, key=("id", "a", "b")):
        pass
    assert name not in moto.client("dynamodb").list_tables()["TableNames"]
    with opened(target(), batch), pytest.raises(TableStopped, match=r"has the key id \(N\)"):  # noqa: SIM117
        with opened(target(), batch, key=("id", "a")):
            pass


@pytest.mark.parametrize(
    ("value", "requests"),
    [
        pytest.param("я" * 150_000, 2, id="cyrillic"),
        pytest.param("😀" * 100_000, 2, id="emoji", marks=pytest.mark.platform),
        pytest.param("\x01" * 400_000, 5, id="control", marks=pytest.mark.platform),
        pytest.param('"' * 400_000, 2, id="quotes", marks=pytest.mark.platform),
        pytest.param(b"\xff" * 400_000, 1, id="binary", marks=pytest.mark.platform),
    ],
)
def test_a_batch_stays_under_16_mb_as_it_is_sent(moto, target, value, requests):
    batch = pa.record_batch({"id": range(25), "body": [value] * 25})
    with BusyDynamoDB(moto.url) as proxy, opened(target(endpoint_url=proxy.url), batch) as store:
        assert not any(row.error for row in write(store, batch))
    assert max(proxy.request_sizes) < 16_000_000
    assert (proxy.counts["BatchWriteItem"], proxy.counts["items"]) == (requests, 25)
