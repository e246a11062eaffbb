"""Changes of one row that share a log position: a repeat adds no version, and the last change is the present one."""

import pytest

from tests.support.direct import Direct
from tests.support.events import Stream
from tests.support.toast import edited


def versions(lake):
    lake.merge()
    rows = lake.query("SELECT name, _valid_to IS NULL AS present FROM history.items ORDER BY _order").to_pylist()
    return [row["name"] + "*" * row["present"] for row in rows]


def sent_later(records, millis):
    return [edited(record, lambda envelope: envelope | {"ts_ms": envelope["ts_ms"] + millis}) for record in records]


@pytest.mark.parametrize("cut", [1, 2, 3])
@pytest.mark.parametrize("followed", [False, True])
def test_a_compressed_transaction_that_is_sent_again_adds_no_version(tmp_path, cut, followed):
    lake, items = Direct(tmp_path, {"mode": "history"}), Stream()
    lake.ingest([items.insert(id=1, name="old")])
    transaction = [items.update(id=1, name="a"), *(items.event("u", {"id": 1, "name": name}, step=0) for name in "ba")]
    # The connector restarts in the middle of it, or after the change of another row that follows it.
    lake.ingest([*transaction, items.delete(id=2)] if followed else transaction[:cut])
    lake.ingest(sent_later(transaction[:cut] if followed else transaction, 60_000))
    assert versions(lake) == ["old", "b", "a*"]
    assert lake.merged()[1]["name"] == "a"


def test_each_change_of_a_long_postgres_transaction_is_a_version(tmp_path):
    lake, items = Direct(tmp_path, {"mode": "history"}), Stream(dialect="postgres")
    stamp = {"ts_ms": items.now, "sequence": '["9000","9000"]'}  # Another transaction committed while it was open.
    transaction = [
        edited(items.update(id=1, name=name), lambda envelope: envelope | {"source": envelope["source"] | stamp})
        for name in "aba"
    ]
    lake.ingest(transaction)
    lake.ingest(sent_later(transaction, 60_000))
    assert versions(lake) == ["a", "b", "a*"]
