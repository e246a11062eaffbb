"""Which members of a document a path hides."""

import json

import pytest

from lakefeed.config import Table
from lakefeed.errors import TableStopped
from lakefeed.transforms.document_mask import DocumentMask
from lakefeed.transforms.mask import Mask


def masked(path, document, digest=None):
    mask = DocumentMask({path: digest})
    result = json.loads(mask.text(json.dumps(document)))
    assert mask.seen == ({path} if result != document else set())
    return result


@pytest.mark.parametrize(
    ("path", "document", "left"),
    [
        ("a.b", {"a": {"b": 1, "c": 2}, "b": 3}, {"a": {"c": 2}, "b": 3}),
        ("a.b", {"a": [{"b": 1}, [{"b": 2, "c": 3}], 4, None]}, {"a": [{}, [{"c": 3}], 4, None]}),
        ("a.b", {"A": {"B": 1, "b": 2}, "a": {"bb": 3}}, {"A": {}, "a": {"bb": 3}}),
        ("a.b.c", {"a.b.c": 1, "a.b": {"c": 2}, "a": {"b.c": 3, "b.c.d": 4}}, {"a.b": {}, "a": {}}),
        ('"a.b"', {"a.b": 1, "a": {"b": 2}}, {"a": {}}),
        ('"it""s"', {'it"s': 1}, {}),
        ("a.1", {"a": [[1, 2], [3, 4], {"1": 5}]}, {"a": [[1, 2], None, {}]}),
        ("a.0.b", {"a": [{"b": 1}, {"b": 2}]}, {"a": [{}, {"b": 2}]}),
        ("a.b", {"a_b": 1, "a__0_b": 2, "a_bb": 3, "a": {"_0": {"b": 4}}}, {"a_bb": 3, "a": {"_0": {}}}),
        ("a.b", {"a": "b", "c": {"a": {"b": 1}}}, {"a": "b", "c": {"a": {"b": 1}}}),
    ],
)
def test_a_path_drops_each_member_that_it_may_mean(path, document, left):
    assert masked(path, document) == left


def test_a_hash_takes_any_value_and_each_element_of_an_array():
    values = ["x", 7, {"$numberLong": "7"}, {"$oid": "ab"}, None, True, {"$date": 1}, {"k": [1.0]}, ["y"]]
    hashes = ["<x>", "<7>", "<7>", "<ab>", None, "<true>", '<{"$date":1}>', '<{"k":[1.0]}>', ["<y>"]]
    assert masked("a", {"a": values}, "<{}>".format) == {"a": hashes}


def test_the_other_members_keep_their_order_and_spelling():
    others = '{"z":1.0,"y":-0.0,"x":1e16,"w":{"$numberDecimal":"1.10"},"v":"é\\u0000\\"","a":{'
    assert DocumentMask({"a.b": None}).text(others + '"b":1}}') == others + "}}"


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ({"drop": ["a[0]"]}, "is not a path"),
        ({"drop": ["Document"]}, "the column of whole documents"),
        ({"drop": ["_id.email"]}, "the key of t would still hold"),
        ({"drop": ['"_id"']}, "the key of t would still hold"),
        ({"drop": ["a.0.b"], "hash": [{"column": "a.b", "algorithm": "md5"}]}, "covers too"),
    ],
)
def test_a_path_that_cannot_be_masked_stops_the_table(mask, cause):
    with pytest.raises(TableStopped, match=cause):
        Mask(Table(name="t", mask=mask)).of_documents()
