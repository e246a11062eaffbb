"""After a snapshot, a merge counts the rows that differ."""

import pytest

from tests.support.events import Stream


def merge_after_a_second_snapshot(rig, resnapshot, *options):
    items = Stream()
    rig.table("items", topics=[items.topic], resnapshot=resnapshot, transform={"where": "id > 0"})
    rig.send(items.snapshot([{"id": id, "name": name} for id, name in enumerate(["a", None, "c", "d", "e"], 1)]))
    rig.send([items.update(id=1, name="b")])
    rig.sync()
    rig.send(items.snapshot([{"id": id, "name": name} for id, name in {1: "b", 2: None, 3: None, 6: "f"}.items()]))
    rig.send([items.update(id=6, name="g")])
    rig.run("ingest", "--drain")
    [run] = rig.run("merge", "--json", *options).json
    return run["inserted"], run["updated"], run["deleted"]


@pytest.mark.parametrize(("resnapshot", "deleted"), [("full", 2), ("partial", 0)])
def test_rows_that_a_snapshot_repeats_are_not_counted(rig, resnapshot, deleted):
    assert merge_after_a_second_snapshot(rig, resnapshot) == (1, 1, deleted)
