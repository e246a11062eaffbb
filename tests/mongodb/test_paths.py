"""Typed columns, masks and erasure by path, through the commands."""

import hashlib
import json
from decimal import Decimal

import pytest

from tests.mongodb import captured
from tests.mongodb.streams import TOPIC, compact, event, replayed
from tests.support.feed import assert_exact_feed
from tests.support.lake_search import assert_gone, search

HASHED_EMAIL = {"column": "customer.email", "algorithm": "sha-256"}
MASK = {"drop": ["cards.number"], "hash": [HASHED_EMAIL]}


def email(id):
    return f"person{id}@example.com"


def card(id):
    return f"card-{id}-4111111111"


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


def change(op, id, second, **members):
    document = {"_id": id, "customer": {"email": email(id)}, "cards": [{"number": card(id), "kind": "visa"}], "n": id}
    text = json.dumps(document | members)
    return event(op, str(id), None if op == "d" else text, second, before=None if op == "c" else text)


def secrets(*ids):
    return [own for id in ids for own in (email(id), card(id))]


def values(rows, name):
    return {id: row[name] for id, row in rows.items()}


def everywhere(rig):
    """The rows by `_id`, on which the query, the merged table and the live table agree."""
    rig.sync()
    rows = [rig.query("FROM items"), rig.delta("merged", "items"), rig.delta("live", "items")]
    found = [{row["_id"]: row for row in own.drop_columns(["_order"]).to_pylist()} for own in rows]
    assert found[0] == found[1] == found[2]
    return found[0]


@pytest.fixture
def lake(rig):
    rig.table("items", topics=[TOPIC], live=True)
    return rig


def test_an_edit_of_columns_reaches_every_row_with_no_snapshot(lake):
    lake.send([change("c", 1, 1, total={"$numberDecimal": "1.50"}, at={"$date": 0}), change("c", 2, 2, total=3)])
    lake.sync()
    lake.table("items", columns={"total": "decimal(5,2)", "customer.email": "text", "at": "instant"})
    rows = everywhere(lake)
    assert values(rows, "total") == {"1": Decimal("1.5"), "2": Decimal(3)}
    assert values(rows, "customer_email") == {"1": email(1), "2": email(2)}
    assert (rows["1"]["at"].isoformat(), rows["2"]["at"]) == ("1970-01-01T00:00:00+00:00", None)

    transform = {"exclude": ["document"], "where": "total > 2", "add": {"twice": "total * 2"}}
    transform["hash"] = [{"column": "kind", "algorithm": "sha-256"}]
    lake.table(
        "items", columns={"total": "double", "kind": {"path": "cards.0.kind", "type": "text"}}, transform=transform
    )
    lake.send([change("c", 3, 3, total=2.5), change("d", 2, 4)])
    [row] = everywhere(lake).values()
    assert [*row.items()][:4] == [("_id", "3"), ("total", 2.5), ("kind", sha("visa")), ("twice", 5.0)]

    lake.table("items", columns={}, transform=None)
    assert [*everywhere(lake)["1"]][:3] == ["_id", "document", "_shard"]
    for layer in ("merged", "live"):
        assert_exact_feed(lake.store, f"{layer}/items")


@pytest.mark.long
def test_a_value_that_does_not_fit_stops_the_table_until_it_is_gone(lake):
    lake.table("items", columns={"n": "int32"})
    lake.send([change("c", 1, 1), change("c", 2, 2)])
    lake.sync()
    lake.send([change("c", 987654321, 3, n="a secret")])
    results = [lake.run(*own, status=None) for own in (["ingest", "--drain"], ["merge"], ["query", "FROM items"])]
    for result in results:
        assert "'n' of items is int32, and a document has a string at 'n'" in result.err
        assert "secret" not in result.err
        assert "987654321" not in result.err
    assert [result.status for result in results[1:]] == [1, 1]
    culprits = lake.query("SELECT _id FROM items WHERE json_type(document, '$.n') = 'VARCHAR'")
    assert culprits["_id"].to_pylist() == ["987654321"]
    lake.send([change("d", 987654321, 4)])
    assert values(everywhere(lake), "n") == {"1": 1, "2": 2}


def test_an_update_without_its_document_is_not_read_as_null(rig):
    rig.table("items", topics=[TOPIC], columns={"n": "int32"}, mask=MASK)
    rig.send([change("c", 1, 1), event("u", "1", None, 2)])
    rig.run("ingest", "--drain")
    assert "post_image" in rig.run("query", "SELECT n FROM items", status=1).err
    assert rig.run("erase", "items", "--where", "n = 1", "--yes", "--json").json["receipt"]["keys"] == 1


def test_columns_are_refused_for_a_table_of_rows(rig, items):
    rig.table("items", columns={"name": "text"})
    rig.send([items.insert(id=1, name="a")])
    rig.run("ingest", "--drain")
    assert "not a table of `_id` and `document`" in rig.run("merge", status=2).err


@pytest.mark.parametrize(
    "stream",
    [
        "both_images",
        *(
            pytest.param(own, marks=pytest.mark.long)
            for own in ("default", "changes_only", "flat", "flat_rewrite", "flat_struct")
        ),
    ],
)
def test_no_form_of_a_captured_stream_stores_a_masked_member(rig, stream):
    records = replayed(stream, "orders")
    assert any(b"c1@example.com" in (record.value or b"") for record in records)
    rig.table("orders", topics=[records[0].topic], mask={"hash": [HASHED_EMAIL]}, debezium=captured.settings(stream))
    rig.send([*records, records[0]._replace(value=b'{"after": "c1@example.com')])
    rig.run("ingest", "--drain")
    rig.run("merge", status=None)
    assert search(rig.config.lake, [sha("c1@example.com")])
    assert_gone(rig.config.lake, ["@example.com"])


def test_a_path_that_no_document_has_had_stops_the_table_before_it_stores_a_row(lake):
    lake.table("items", mask={"drop": ["cards.number", "customer.emial"]})
    lake.send([change("c", 1, 1)])
    stopped = lake.run("ingest", "--drain", status=1).err
    assert "'customer.emial', which no document of items has had" in stopped
    assert not search(lake.config.lake, secrets(1))

    lake.table(
        "items",
        mask=MASK | {"drop": ["cards.number", "rare"], "optional": ["rare"]},
        columns={"customer.email": "text"},
    )
    lake.sync()
    lake.send([event("c", "2", '{"_id": 2}', 2)])  # Once a path has been seen, a document may lack it.
    rows = everywhere(lake)
    assert values(rows, "customer_email") == {"1": sha(email(1)), "2": None}
    assert json.loads(rows["1"]["document"])["cards"] == [{"kind": "visa"}]
    assert_gone(lake.config.lake, secrets(1))

    lake.table("items", columns={"cards.0.number": "text"})
    assert "which `mask` removes" in lake.run("merge", status=2).err


@pytest.mark.long
def test_a_hashed_id_is_hashed_in_the_document_too(lake):
    lake.table("items", mask={"hash": [{"column": "_id", "algorithm": "sha-256"}]})
    ids = [json.dumps(email(own)) for own in (1, 2, 3)]
    lake.send([*(event("c", id, f'{{"_id": {id}}}', 1) for id in ids), event("d", ids[1], None, 2)])
    lake.sync()
    lake.run("erase", "items", "--where", f"_id = '{email(3)}'", "--yes")
    assert values(everywhere(lake), "document") == {sha(email(1)): f'{{"_id":"{sha(email(1))}"}}'}
    assert_gone(lake.config.lake, secrets(1, 2, 3))


def test_an_edited_mask_stops_the_table_until_it_is_applied(lake):
    columns = {"customer.email": "text", "n": "int32"}
    lake.table("items", columns=columns)
    lake.send([change("c", 1, 1), change("c", 2, 2)])
    lake.sync()
    lake.send([change("u", 1, 3, n=5), change("c", 3, 4)])
    lake.sync()

    lake.table("items", mask={"hash": [HASHED_EMAIL | {"column": "customer.emial"}]})
    assert "no document of items has had" in lake.run("erase", "items", "--apply-mask", "--yes", status=1).err
    lake.table("items", mask={"hash": [HASHED_EMAIL]})
    assert "'customer_email' of items is made of" in lake.run("erase", "items", "--apply-mask", "--yes", status=2).err
    lake.table("items", columns={"n": "int32"})
    lake.run("erase", "items", "--apply-mask", "--yes")
    assert_gone(lake.config.lake, map(email, (1, 2, 3)))
    lake.table("items", columns=columns)
    assert values(everywhere(lake), "customer_email") == {str(id): sha(email(id)) for id in (1, 2, 3)}

    lake.table("items", mask=MASK)  # One more path must not hash the first one again.
    lake.send([change("c", 4, 5)])
    for command in (["ingest", "--drain"], ["merge"], ["query", "FROM items"]):
        assert "--apply-mask" in lake.run(*command, status=1).err
    lake.run("erase", "items", "--apply-mask", "--check", status=1)
    lake.run("erase", "items", "--apply-mask", "--yes")
    rows = everywhere(lake)
    assert values(rows, "customer_email") == {str(id): sha(email(id)) for id in (1, 2, 3, 4)}
    assert values(rows, "n") == {"1": 5, "2": 2, "3": 3, "4": 4}
    lake.run("erase", "items", "--apply-mask", "--check")
    assert_gone(lake.config.lake, secrets(1, 2, 3, 4))

    lake.table("items", mask={"hash": [HASHED_EMAIL]})
    lake.send([change("c", 5, 6)])
    assert "another `mask`" in lake.run("ingest", "--drain", status=1).err


@pytest.mark.long
def test_a_late_mask_reaches_the_history(rig):
    rig.table("items", topics=[TOPIC], mode="history")
    rig.send([change("c", 1, 1), change("u", 1, 2, n=2)])
    rig.sync()
    rig.table("items", mask=MASK)
    rig.run("erase", "items", "--apply-mask", "--yes")
    rig.send([change("u", 1, 3, n=3)])
    rig.sync()
    documents = map(json.loads, rig.delta("history", "items")["document"].to_pylist())
    assert sorted((own["n"], own["customer"]["email"]) for own in documents) == [(n, sha(email(1))) for n in (1, 2, 3)]
    assert_gone(rig.config.lake, secrets(1))


@pytest.mark.parametrize(
    "where",
    [
        f"customer_email = '{email(1)}'",
        pytest.param("_id = '1'", marks=pytest.mark.long),
        pytest.param(f"document ->> '$.customer.email' = '{email(1)}' AND _id <> '2'", marks=pytest.mark.long),
    ],
)
def test_erased_documents_leave_every_file_and_do_not_come_back(lake, where):
    lake.table("items", columns={"customer.email": "text"})
    records = [change("c", 1, 1), change("c", 2, 2), change("u", 1, 3, customer={"email": "later@example.com"})]
    lake.send(records[:2])
    lake.sync()
    broken = records[0].value[:-30]
    lake.send([records[2], records[0]._replace(value=broken), records[0]._replace(key=b"?", value=broken)])
    lake.sync()
    lake.run("erase", "items", "--where", where, "--yes")
    assert_gone(lake.config.lake, [*secrets(1), "later@example.com"])
    lake.send(records)
    assert list(everywhere(lake)) == ["2"]
    assert_gone(lake.config.lake, [*secrets(1), "later@example.com"])
    lake.run("erase", "items", "--check")


def test_a_condition_finds_hashed_members_and_passes_over_values_of_another_type(rig):
    rig.table("items", topics=[TOPIC], mask=MASK, columns={"customer.email": "text", "n": "int32"})
    rig.send([change("c", 1, 1), change("c", 2, 2, n="two"), change("c", 3, 3, n=None), change("d", 1, 4)])
    rig.run("ingest", "--drain")

    def erase(where, status=0):
        return rig.run("erase", "items", "--where", where, "--dry-run", "--json", status=status)

    for member in ("customer_email", "(document ->> '$.customer.email')", "document -> 'customer' ->> 'email'"):
        assert erase(f"{member} IN ('{email(2)}', '{email(3)}')").json["keys"] == 2
    assert erase("n IS NULL").json["keys"] == 1
    assert "`mask` drops" in erase("(document ->> '$.cards[0].number') = 'x'", 2).err
    assert "`mask` hides" in erase(f"document LIKE '%{email(2)}%'").json["warnings"][0]


def test_a_condition_finds_a_document_that_only_a_dead_letter_has(rig):
    rig.table("items", topics=[TOPIC])
    unusable = change("c", 7, 2)
    rig.send([change("c", 1, 1), unusable._replace(value=compact(json.loads(unusable.value) | {"op": "?"}))])
    rig.run("ingest", "--drain")
    assert search(rig.config.lake, secrets(7))
    rig.run("erase", "items", "--where", f"document ->> '$.customer.email' = '{email(7)}'", "--yes")
    assert_gone(rig.config.lake, secrets(7))
    assert rig.query("SELECT _id FROM items")["_id"].to_pylist() == ["1"]


@pytest.mark.long
def test_a_late_mask_hashes_the_id_and_spares_a_transform_that_leaves_the_document_out(lake):
    lake.table("items", columns={"n": "int32"}, transform={"exclude": ["document"]})
    ids = [json.dumps(email(own)) for own in (1, 2)]
    lake.send(event("c", id, f'{{"_id": {id}, "n": 1, "card": "{card(1)}"}}', 1) for id in ids)
    lake.sync()
    lake.table("items", mask={"drop": ["card"], "hash": [{"column": "_id", "algorithm": "sha-256"}]})
    lake.run("erase", "items", "--apply-mask", "--yes")
    assert values(everywhere(lake), "n") == {sha(email(1)): 1, sha(email(2)): 1}
    lake.send([event("d", ids[1], None, 2)])
    lake.table("items", transform=None)
    assert values(everywhere(lake), "document") == {sha(email(1)): f'{{"_id":"{sha(email(1))}","n":1}}'}
    lake.run("erase", "items", "--check")
    assert_gone(lake.config.lake, secrets(1, 2))
