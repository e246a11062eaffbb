"""Exports that are loaded while ingest is behind."""

from tests.end_to_end.model.histories import play
from tests.end_to_end.model.test_loads import ONE_PARTITION


def test_a_day_keeps_its_exports_rows_though_the_next_days_export_has_the_same_place(tmp_path):
    exports = [("load", "export"), ("wait_for_midnight", 1), ("load", "export")]
    steps = [("catch_up",), ("write", 5), *exports, ("write", 3), ("catch_up",), ("merge_day", 1)]
    play(tmp_path, ONE_PARTITION, steps)
