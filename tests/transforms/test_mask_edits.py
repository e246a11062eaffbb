"""No edit of the config puts a masked column in the clear, and nor does a table's definition."""

from pathlib import Path

import pytest

from lakefeed.config.load import parse_config
from lakefeed.errors import UsageError, redact
from tests.support.events import Stream
from tests.transforms.test_mask import COLUMNS, SECRET, assert_stored_nowhere, hashed, set_up, sha

KEYED = {"column": "email", "algorithm": "hmac", "secret": "k3y-of-the-test"}


def table_of(defaults, **own):
    document = {"lake": "lake", "defaults": defaults, "tables": {"items": {"topics": "t"} | own}}
    return parse_config(document, Path("lakefeed.yaml")).table("items")


@pytest.mark.parametrize(
    ("own", "dropped", "hashes", "optional"),
    [
        (None, ["card"], {"email": "sha-256"}, ["card"]),
        ({"drop": None, "hash": [], "optional": []}, ["card"], {"email": "sha-256"}, ["card"]),
        ({"drop": "{table}_pin", "optional": "x"}, ["card", "items_pin"], {"email": "sha-256"}, ["card", "x"]),
        ({"drop": ["CARD", "Email"]}, ["CARD", "Email"], {}, ["card"]),
        ({"hash": hashed("card", "phone")}, ["card"], {"email": "sha-256", "phone": "sha-256"}, ["card"]),
        ({"hash": [KEYED]}, ["card"], {"email": "hmac"}, ["card"]),
    ],
)
def test_a_tables_mask_adds_to_that_of_the_defaults(own, dropped, hashes, optional):
    mask = table_of({"mask": {"drop": "card", "hash": hashed("email"), "optional": "card"}}, mask=own).mask
    assert (mask.drop, {rule.column: rule.algorithm for rule in mask.hash}, mask.optional) == (
        dropped,
        hashes,
        optional,
    )


@pytest.mark.parametrize(("shared", "own"), [({"dorp": "a"}, {"drop": "b"}), ({"drop": "a"}, {"dorp": "b"})])
def test_a_mistake_in_either_mask_is_named(shared, own):
    with pytest.raises(UsageError, match="dorp: unknown key"):
        table_of({"mask": shared}, mask=own)


def test_only_a_settings_name_marks_its_value_as_secret():
    named = {"types": {"reset_token": "text"}, "renames": {"passwd": "pass_phrase"}, "backfill": {"secret": "unset"}}
    table_of({}, debezium={"database.password": "hunter-22"}, **named)
    assert redact("context, pass_phrase, unset, hunter-22") == "context, pass_phrase, unset, ***"


def test_both_masks_keep_their_columns_out_of_the_lake(rig):
    stream = Stream(columns=COLUMNS)
    rig.configure(defaults={"mask": {"drop": ["card"]}})
    set_up(rig, stream, drop=["email"])
    rig.send([stream.insert(id=1, email=SECRET, card=SECRET)])
    rig.sync()
    assert rig.merged("items") == {1: {"id": 1}}
    assert_stored_nowhere(rig, SECRET)


@pytest.mark.parametrize("way_out", ["put back", "snapshot"])
@pytest.mark.parametrize(
    "edited",
    [
        None,
        {"hash": hashed("email")},
        {"hash": hashed("email", "card")},
        {"drop": "card", "hash": [KEYED]},
        {"drop": "card", "hash": hashed("email", "id")},
    ],
)
def test_an_edited_mask_stops_ingest_before_it_stores_a_row(rig, edited, way_out):
    stream = Stream(columns=COLUMNS)
    set_up(rig, stream, drop="card", hash=hashed("email"))
    rig.send([stream.insert(id=1, email="a")])
    rig.run("ingest", "--drain")
    rig.table("items", mask=edited)
    rig.send([stream.insert(id=2, email=SECRET, card=SECRET)])
    assert "another `mask`" in rig.run("ingest", "--drain", status=1).err
    assert_stored_nowhere(rig, SECRET)

    if way_out == "put back":
        set_up(rig, stream, drop="card", hash=hashed("email"))
    else:
        (rig.folder / "schema.sql").write_text(stream.ddl())
        (rig.folder / "items.csv").write_text("id,email,card\n1,a,x\n2,b,y\n")
        rig.table("items", ddl="schema.sql")
        rig.run("snapshot", "items", "--from", rig.folder / "items.csv", "--taken-at", "2026-03-01T13:00Z")
    stream.now += 7_200_000
    rig.send([stream.insert(id=3, email="c")])
    rig.sync()
    assert len(rig.merged("items")) == 3


def test_one_more_column_can_be_dropped_at_any_time(rig):
    stream = Stream(columns=COLUMNS)
    set_up(rig, stream, hash=hashed("email"))
    rig.send([stream.insert(id=1, email="a", card="old")])
    rig.sync()
    set_up(rig, stream, drop=["email", "card"])
    rig.send([stream.insert(id=2, email=SECRET, card=SECRET)])
    rig.sync()
    assert rig.merged("items") == {1: {"id": 1}, 2: {"id": 2}}
    assert_stored_nowhere(rig, SECRET)


def test_a_column_that_a_merge_has_dropped_does_not_come_back_empty(rig):
    stream = Stream(columns=COLUMNS)
    rig.table("items", topics=[stream.topic])
    rig.send([stream.insert(id=1, card="a")])
    rig.sync()
    rig.table("items", mask={"drop": "card"})
    rig.run("merge")
    rig.table("items", mask=None)
    assert "another `mask` of 'card'" in rig.run("merge", status=1).err


def test_a_misspelt_key_is_not_stored_by_a_first_delete(rig):
    stream = Stream(columns={"email": "string", "name": "string"}, key=("email",), schemas=False)
    set_up(rig, stream, hash=hashed("emial"))
    rig.send([stream.delete(email=SECRET)])
    assert "misspelling of the key column 'email'" in rig.run("ingest", "--drain", status=1).err
    set_up(rig, stream, hash=hashed("email"), drop="name")
    rig.run("ingest", "--drain")
    assert rig.raw("items").state.events == 1
    assert_stored_nowhere(rig, SECRET)


def test_a_delete_is_taken_once_the_masked_names_have_been_seen(rig):
    stream = Stream(columns=COLUMNS, schemas=False)
    keys_only = Stream(columns={"id": "int32"}, schemas=False)
    set_up(rig, stream, drop="card")
    rig.send([keys_only.delete(id=1)])
    rig.run("ingest", "--drain", status=1)
    stream.position = 2000
    rig.send([stream.insert(id=2, card=SECRET)])
    rig.run("ingest", "--drain")
    keys_only.position = 3000
    rig.send([keys_only.delete(id=2)])
    rig.run("ingest", "--drain")
    assert rig.raw("items").state.events == 3


@pytest.mark.parametrize("schemas", [True, False])
@pytest.mark.parametrize(
    "additions",
    [
        f"ADD `Card` TEXT NOT NULL DEFAULT '{SECRET}', ADD COLUMN pin INT DEFAULT -880088008, ADD tag TEXT DEFAULT 'x'",
        f"/*!50100 ADD (card TEXT DEFAULT _utf8mb4'{SECRET}', pin INT DEFAULT '-880088008', tag TEXT DEFAULT 'x') */",
    ],
)
def test_mysqls_schema_changes_are_stored_without_masked_defaults(rig, schemas, additions):
    stream = Stream(columns={"id": "int32"}, schemas=schemas)
    set_up(rig, stream, drop="card", hash=hashed("pin"), optional=["card", "pin"])
    rig.send([stream.schema_change("CREATE TABLE items (id INT)", {"id": "INT"}, "CREATE"), stream.insert(id=1)])
    rig.sync()
    added = {"card": ("TEXT", SECRET), "pin": ("INT", "-880088008"), "tag": ("TEXT", "x")}
    fields = {"id": "INT"} | {n: {"typeName": t, "defaultValueExpression": d} for n, (t, d) in added.items()}
    copy = Stream("_items_gho")
    rig.send([stream.schema_change(f"ALTER TABLE items {additions}", fields)])
    rig.send([copy.schema_change(f"ALTER TABLE _items_gho ALTER card SET DEFAULT '{SECRET}'", fields)])
    stream.columns |= {"card": "string", "pin": "int32", "tag": "string"}
    rig.send([stream.insert(id=2, card=SECRET, pin=5, tag="y")])
    rig.sync()
    assert rig.merged("items") == {
        1: {"id": 1, "pin": sha(-880088008), "tag": "x"},
        2: {"id": 2, "pin": sha(5), "tag": "y"},
    }
    assert_stored_nowhere(rig, SECRET, "880088008")
