"""A merged table's `transform`."""

import hashlib

from tests.support.events import Stream

CODE = {"column": "name", "algorithm": "md5", "alias": "code"}


def codes(**names):
    return {id: {"id": id, "code": hashlib.md5(name.encode()).hexdigest()} for name, id in names.items()}


def test_readers_get_the_transform_and_a_change_of_it_needs_only_a_merge(rig):
    stream = Stream(columns={"id": "int32", "name": "string", "size": "int32"})
    transform = {"exclude": "size", "where": "size > 1", "hash": [CODE]}
    rig.table("items", topics=[stream.topic], transform=transform, retain="0s")
    rig.configure(compact={"keep_versions": "0s"})
    rig.send([stream.insert(id=id, name=name, size=id) for id, name in enumerate("abcd", 1)])
    rig.sync()
    assert rig.merged("items") == codes(b=2, c=3, d=4)
    rig.send([stream.update(id=1, name="a", size=5), stream.update(id=2, name="b"), stream.delete(id=3)])
    rig.run("ingest", "--drain")
    assert rig.live("items") == codes(a=1, d=4)
    rig.run("merge")
    assert rig.merged("items") == codes(a=1, d=4)
    assert rig.query("FROM merged.items").column_names[:2] == ["id", "code"]
    assert rig.sync()[0]["state"] == "unchanged"

    rig.run("compact")
    assert rig.raw("items").files() == []
    assert len(list(rig.folder.glob("lake/state/items/untransformed/*"))) == 1
    rig.table("items", transform={"columns": "size", "where": "false"})
    rig.run("merge")
    assert rig.merged("items") == {}
    rig.table("items", transform=None)
    rig.run("merge")
    assert {id: row["name"] for id, row in rig.merged("items").items()} == {1: "a", 2: "b", 4: "d"}


def test_a_wrong_transform_publishes_nothing(rig):
    stream = Stream()
    rig.table("items", topics=[stream.topic], transform={"where": "name + 1 = 2"})
    rig.send([stream.insert(id=1, name="a")])
    rig.run("ingest", "--drain")
    assert "`where` cannot be used" in rig.run("merge", status=2).err
    assert not list(rig.folder.glob("lake/**/v-*"))
    rig.table("items", transform={"exclude": "name"}, mode="history")
    assert "`mode: history`" in rig.run("merge", status=2).err
