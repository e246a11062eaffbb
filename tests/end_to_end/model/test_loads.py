"""Short histories around loads, each of which once ended with a wrong row."""

import pytest

from tests.end_to_end.model.histories import Setup, play
from tests.end_to_end.model.world import World

ONE_PARTITION = Setup("mysql", "upsert", 1, 30, own_clock=True, sends_sequence=True, whole_seconds=False)


@pytest.mark.parametrize("first", ["catch_up", "finish_load"])
def test_a_change_after_an_export_counts_though_the_connectors_clock_is_behind(tmp_path, first):
    play(tmp_path, ONE_PARTITION, [("step_clock_back",), ("begin_load", "export"), ("write", 1), (first,)])


@pytest.mark.parametrize("kind", ["scan", "repair"])
def test_a_day_that_ended_during_a_scan_is_not_published_with_later_rows(tmp_path, kind):
    across_midnight = [("catch_up",), ("begin_load", kind), ("wait_for_midnight", 1), ("write", 2), ("finish_load",)]
    play(tmp_path, ONE_PARTITION, [*across_midnight, ("catch_up",), ("merge_day", 1), ("night", 1)])


@pytest.mark.parametrize("dialect", ["mysql", "postgres"])
@pytest.mark.parametrize("kind", ["scan", "repair"])
def test_a_load_from_a_new_server_beats_a_snapshot_that_no_change_followed(tmp_path, kind, dialect):
    steps = [("catch_up",), ("fail_over", True, True), ("mend", kind, 1, 2), ("check",), ("write", 1)]
    play(tmp_path, ONE_PARTITION._replace(dialect=dialect), steps)


@pytest.mark.parametrize("first", ["scan", "repair"])
def test_a_scan_of_a_new_server_beats_a_load_from_the_one_before(tmp_path, first):
    to_a_higher_log, back = ("fail_over", True, False), ("fail_over", True, True)
    steps = [("write", 1), ("catch_up",), to_a_higher_log, ("mend", first, 1, 2), back, ("mend", "scan", 1, 3)]
    play(tmp_path, ONE_PARTITION, [*steps, ("check",), ("write", 1)])


@pytest.mark.parametrize("kind", ["scan", "repair"])
def test_a_load_that_outlasts_raw_brings_no_deleted_row_back(tmp_path, kind):
    play(tmp_path, ONE_PARTITION, [("catch_up",), ("begin_load", kind), ("delete", 1), ("night", 5), ("expire",)])


@pytest.mark.xfail(strict=True, reason="The scan is put in the first epoch, and the former log's events lie above it.")
def test_a_scan_beats_a_former_log_of_which_nothing_was_ingested(tmp_path, monkeypatch):
    monkeypatch.setattr(World, "avoids_known_fault", False)
    play(tmp_path, ONE_PARTITION, [("fail_over", True, True), ("mend", "scan", 1, 2)])


@pytest.mark.parametrize("change", ["write", "delete"])
def test_an_export_replaces_merged_rows_that_were_not_ingested_when_it_was_loaded(tmp_path, change):
    ingest_lags = [("catch_up",), ("write", 2), ("wait_for_midnight", 1), (change, 2), ("load", "export")]
    play(tmp_path, ONE_PARTITION, [*ingest_lags, ("catch_up",), ("merge_day", 1), ("check",), ("night", 1)])


def test_a_change_beats_scans_of_two_servers_though_the_connectors_clock_is_behind(tmp_path):
    scans = [("load", "scan"), ("fail_over", True, True), ("mend", "scan", 4, 5)]
    play(tmp_path, ONE_PARTITION._replace(partitions=2), [("catch_up",), ("step_clock_back",), *scans, ("write", 3)])


def test_a_change_beats_a_repair_from_a_new_server_though_the_connectors_clock_is_behind(tmp_path):
    steps = [("night", 6), ("fail_over", False, True), ("step_clock_back",), ("begin_load", "repair"), ("write", 1)]
    play(tmp_path, ONE_PARTITION._replace(partitions=2), steps)
