"""Two writers of one merged table."""

from datetime import date

import pytest

from lakefeed import clock
from lakefeed.errors import Conflict
from lakefeed.lake.merged import MergeCursor, MergedTable, Version
from lakefeed.lake.publish import publish, roll_back
from tests.support.direct import Direct
from tests.support.events import Stream


@pytest.fixture
def lake(tmp_path):
    made = Direct(tmp_path)
    made.ingest([Stream().insert(id=1, name="a")])
    made.merge()
    return made


def publish_empty(lake, merged, day):
    manifest, folder = merged.manifest(merged.state.current), merged.new_folder()
    manifest.files = []
    merged.write_manifest(folder, manifest)
    version = Version(folder, MergeCursor(0), clock.now_ms(), date(2026, 3, day))
    publish(merged, lake.raw.state.generation, version, manifest, 1000)
    return folder


def folders(lake):
    return {entry.path.split("/")[2] for entry in lake.store.list("merged/items")}


def test_a_merge_that_began_before_a_rollback_publishes_nothing(lake):
    merged = MergedTable(lake.store, "items")
    first = publish_empty(lake, merged, 1)
    publish_empty(lake, merged, 2)
    before = folders(lake)
    roll_back(MergedTable(lake.store, "items"), date(2026, 3, 1))
    with pytest.raises(Conflict, match="published first"):
        publish_empty(lake, merged, 3)
    assert MergedTable(lake.store, "items").state.current.folder == first
    assert folders(lake) == before


def test_a_sweep_during_a_merge_stops_it_only_if_it_took_its_files(lake):
    merged, sweeper = MergedTable(lake.store, "items"), MergedTable(lake.store, "items")
    sweeper.state.swept_ms = 1
    sweeper.save(sweeper.state)
    assert publish_empty(lake, merged, 1) == merged.state.current.folder

    sweeper.refresh()
    sweeper.state.swept_ms = clock.now_ms() + 600_000
    sweeper.save(sweeper.state)
    with pytest.raises(Conflict, match="were swept"):
        publish_empty(lake, merged, 2)
