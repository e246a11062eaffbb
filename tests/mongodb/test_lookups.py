"""Documents that the connector looked up after they had changed again."""

import json
from datetime import UTC, datetime

import pytest

from lakefeed.errors import TableStopped
from tests.mongodb.streams import START_MS, compact, documents, event, replayed
from tests.support.direct import Direct

MIDNIGHT = 12 * 3600  # in seconds from START_MS
FIRST = event("c", "1", '{"_id": 1,"a": 0}', 0)


def update(second, read_at, changed, document, removed=None):
    record = event("u", "1", json.dumps({"_id": 1} | document), second)
    description = {"removedFields": removed, "updatedFields": json.dumps(changed), "truncatedArrays": None}
    value = json.loads(record.value) | {"updateDescription": description, "ts_ms": START_MS + 1000 * read_at}
    return record._replace(value=compact(value))


def before_midnight(changed, document, removed=None):
    return update(MIDNIGHT - 1, MIDNIGHT + 5, changed, document, removed)


def after_midnight(changed, document):
    return update(MIDNIGHT + 1, MIDNIGHT + 5, changed, document)


def merge_first_day(rig, *batches, **settings):
    rig.configure(**settings)
    rig.table("items", topics=[FIRST.topic])
    for batch in batches:
        rig.send(batch)
        rig.run("ingest", "--drain")
    return rig.run("merge", "--date", "2026-03-01", status=None)


def unknown(tmp_path, *batches, **settings):
    """For each change, whether raw lacks its document."""
    lake = Direct(tmp_path, **settings)
    for batch in batches:
        assert lake.ingest(batch, backlog=True) == []
    rows = lake.query("SELECT partial FROM raw.items ORDER BY source_ts_ms")
    return [bool(own) for own in rows["partial"].to_pylist()]


def test_a_day_is_not_merged_with_the_next_days_values(rig):
    batches = [FIRST, before_midnight({"a": 1}, {"a": 2})], [after_midnight({"a": 2}, {"a": 2})]
    refused = merge_first_day(rig, *batches)
    assert refused.status == 1 and "as it was then" in refused.err and "post_image" in refused.err
    rig.run("merge")
    assert documents(rig.merged("items", "_id")) == {"1": '{"_id":1,"a":2}'}


@pytest.mark.wide
def test_a_lagging_connector_with_post_images_is_not_refused(rig):
    batch = [FIRST, before_midnight({"a": 1}, {"a": 1}), after_midnight({"a": 2}, {"a": 2})]
    assert merge_first_day(rig, batch).status == 0
    assert documents(rig.merged("items", "_id")) == {"1": '{"_id":1,"a":1}'}


@pytest.mark.parametrize(
    ("updates", "is_late"),
    [
        ([before_midnight({"a": 1}, {"a": 1, "b": 2}), after_midnight({"b": 2}, {"a": 1, "b": 2})], True),
        ([before_midnight({}, {"a": 5}, removed=["a"])], True),
        ([before_midnight({"l.1.n": 1}, {"l": [0, {"n": 2}]})], True),
        ([before_midnight({"a": 1}, {"a": 1}), after_midnight({}, {"a": 1})], False),  # of an excluded member
        ([before_midnight({"a": 1}, {"a": 1})] * 2, False),
        ([before_midnight({"a.b": 1}, {"a.b": 1, "a": {"b": 2}})], False),
        (
            [
                before_midnight(
                    {"n": 5, "d": {"$date": "1970-01-01T00:00:01Z"}}, {"n": {"$numberLong": "5"}, "d": {"$date": 1000}}
                )
            ],
            False,
        ),
        ([update(5, 9, {"a": 1}, {"a": 2})], False),  # within one day
    ],
)
def test_what_shows_a_late_lookup(tmp_path, updates, is_late):
    assert unknown(tmp_path, updates)[0] is is_late


def nested(long, stamp):
    return {"n": {"$numberLong": str(long)}, "in": {"at": {"$date": stamp}}, "name": "x"}


@pytest.mark.parametrize(
    ("updates", "right"),
    [
        (
            [
                before_midnight({"a": 1}, {"a": 3}),
                after_midnight({"a": 2}, {"a": 3}),
                after_midnight({"a": 3}, {"a": 3}),
            ],
            {"a": 1},
        ),
        ([FIRST, before_midnight({"a": 1}, {"a": 1, "b": 2}), after_midnight({"b": 2}, {"a": 1, "b": 2})], {"a": 1}),
        (
            [
                before_midnight({"in.at": {"$date": "1970-01-01T00:00:01Z"}}, nested(8, 2000)),
                before_midnight({"n": 7}, nested(8, 2000)),
                after_midnight({"n": 8, "in.at": {"$date": "1970-01-01T00:00:02Z"}}, nested(8, 2000)),
            ],
            nested(7, 1000),
        ),
        (
            [FIRST, before_midnight({"a": 1}, {"a": 1, "b": 2}), after_midnight({"b": 2}, {"a": 1, "b": 2, "c": 3})],
            {"a": 1},
        ),
        ([before_midnight({"a": 1}, {"a": 3}), after_midnight({"a": 2}, {"a": 3})], None),  # of a change yet to come
    ],
)
def test_a_days_last_update_is_set_back(tmp_path, updates, right):
    lake = Direct(tmp_path)
    lake.ingest(updates)
    query = f"FROM raw.items WHERE source_ts_ms < {START_MS + 1000 * MIDNIGHT} ORDER BY log_order DESC LIMIT 1"
    [row] = lake.query(query).to_pylist()
    document = None if row["partial"] else json.loads(row["json_record"])["document"]
    assert document == (right and compact({"_id": 1} | right).decode())


@pytest.mark.long
def test_a_busy_document_is_merged_as_it_was_at_midnight(rig):
    """Each lookup sees the next two changes."""
    states = [{"a": n, "b": n - n % 3} for n in range(40)]
    batch = [
        update(MIDNIGHT - 20 + n, MIDNIGHT - 17 + n, {"a": n} | ({} if n % 3 else {"b": n}), states[min(n + 2, 39)])
        for n in range(40)
    ]
    assert merge_first_day(rig, [FIRST, *batch]).status == 0
    assert documents(rig.merged("items", "_id")) == {"1": '{"_id":1,"a":19,"b":18}'}


def test_the_day_ends_in_the_configured_zone(tmp_path):
    assert datetime.fromtimestamp(START_MS / 1000, UTC).hour == 12
    records = [update(3 * 3600 - 1, 3 * 3600 + 1, {"a": 1}, {"a": 2})]
    assert unknown(tmp_path, records, timezone="Asia/Tokyo") == [True]


def test_history_has_no_version_with_later_values(tmp_path):
    """Both streams were captured from the same writes."""

    def versions(stream):
        lake = Direct(tmp_path / stream, {"mode": "history"})
        lake.ingest(replayed(stream, "orders"))
        lake.merge()
        rows = lake.query("SELECT _id, epoch_ms(_valid_from) AS since, document FROM history.items").to_pylist()
        return {(row["_id"], row["since"]): row["document"] for row in rows}

    looked_up, right = versions("default"), versions("post_image")
    streamed = looked_up.keys() & right.keys()  # Each connector's snapshot has times of its own.
    assert len(streamed) > 10 and all(right.values())
    assert [own for own in streamed if looked_up[own] not in (None, right[own])] == []


def test_history_waits_for_the_change_that_a_lookup_saw(tmp_path):
    lake = Direct(tmp_path, {"mode": "history"})
    lake.ingest([FIRST, update(1, 5, {"a": 1}, {"a": 2})])
    with pytest.raises(TableStopped, match="as it was then"):
        lake.merge()
    lake.ingest([update(2, 5, {"a": 2}, {"a": 2})])
    lake.merge()
    versions = lake.query("SELECT document FROM history.items ORDER BY _valid_from")["document"].to_pylist()
    assert versions == ['{"_id":1,"a":0}', None, '{"_id":1,"a":2}']
