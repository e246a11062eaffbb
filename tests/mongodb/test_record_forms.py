"""Records that are spelled otherwise than the captured ones."""

import json

import pytest

from lakefeed.transforms.document_mask import DocumentMask
from tests.mongodb.streams import START_MS, TOPIC, compact, documents, event
from tests.support.direct import Direct
from tests.support.rig import Record

CHANGES = [
    event("c", "1", '{"_id": 1,"a": 1}', 0),
    event("c", "2", '{"_id": 2}', 1),
    event("u", "1", '{"_id": 1,"a": 2}', 2),
    event("d", "2", None, 3),
]


def without(members, name):
    return {own: value for own, value in members.items() if own != name}


FORMS = {
    "white space": lambda value: json.dumps(value).encode(),
    "another order": lambda value: compact({"before": None, "op": value["op"]} | value),
    "no connector": lambda value: compact(value | {"source": without(value["source"], "connector")}),
    "Debezium 1.9": lambda value: compact(
        without(value, "before") | {"patch": None, "filter": None, "source": without(value["source"], "wallTime")}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_envelope_is_read_however_it_is_spelled(tmp_path, form):
    lake = Direct(tmp_path)
    assert lake.ingest([own._replace(value=FORMS[form](json.loads(own.value))) for own in CHANGES]) == []
    assert documents(lake.live("_id")) == {"1": '{"_id":1,"a":2}'}


def flat(row):
    return Record(TOPIC, compact({"id": 1}), compact({"_id": 1} | row), 0, START_MS)


def test_a_mask_hides_what_flattening_took_out_of_a_member(tmp_path):
    lake = Direct(tmp_path, {"mask": {"drop": ["customer.address", "phones"]}})
    lake.ingest([flat({"customer_address_street": "x", "customer_name": "y", "phones__0": "z"})])
    assert documents(lake.live("_id")) == {"1": '{"_id":1,"customer_name":"y"}'}


@pytest.mark.parametrize(
    ("path", "document", "masked"),
    [
        ("a", {"a_b": "x", "A-c": "y", "ab": "z"}, {"a_b": "<x>", "A-c": "<y>", "ab": "z"}),
        ("a", {"a": "x", "a_b": "y"}, {"a": "<x>", "a_b": "y"}),
        ("a", {"a_b": "x", "c": {"d": 1}}, {"a_b": "x", "c": {"d": 1}}),
        ("a.b", {"a_b": "x", "a/b": "y", "a.b": "z"}, {"a_b": "<x>", "a/b": "<y>", "a.b": "<z>"}),
        ("a.b", {"a__0_b_c": "x", "a_bc": "y"}, {"a__0_b_c": "<x>", "a_bc": "y"}),
        ("a.b", {"a__0_b": "x", "a__1_b_c": "y"}, {"a__0_b": "<x>", "a__1_b_c": "<y>"}),
        ("a.b.c", {"a_b": [{"c": "x", "d": "y"}]}, {"a_b": [{"c": "<x>", "d": "y"}]}),
    ],
)
def test_each_joined_name_is_hashed_once(path, document, masked):
    mask = DocumentMask({path: "<{}>".format}, flattened=True)
    assert json.loads(mask.text(json.dumps(document))) == masked


def test_a_member_that_the_connector_cannot_have_added_stays(tmp_path):
    lake, own = Direct(tmp_path), {"__version": 3, "__schema": "a", "__file": "b", "__op": "sum"}
    lake.ingest([flat(own | {"__db": "shop", "__rs": "rs0", "__source_version": "3.6.1.Final"})])
    assert json.loads(lake.live("_id")["1"]["document"]) == {"_id": 1} | own
