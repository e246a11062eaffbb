"""`verify --target`."""

import logging
import threading
from collections.abc import Sequence

from lakefeed.cli.common import exit_for, note, print_json, print_table
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, explained
from lakefeed.replicate.service import replicators
from lakefeed.replicate.verify import TargetReport, verify_target

_log = logging.getLogger(__name__)
_COUNTS = ("rows", "missing", "extra", "changed", "left_alone", "changing", "repaired")


def verify_targets(config: Config, tables: Sequence[Table], repair: bool, as_json: bool) -> None:
    reports, errors = [], []
    with replicators(config, tables, threading.Event()) as chosen:
        for replicator in chosen:
            try:
                reports.append(verify_target(replicator, repair))
            except Exception as error:
                _log.debug("verify failed", exc_info=True)
                errors.append(explained(error))
                reports.append(TargetReport(replicator.table.name, replicator.target.label, error=str(errors[-1])))
    if as_json:
        print_json(reports)
    else:
        _print([report for report in reports if not report.error])
    for report in reports:
        if report.error:
            note(f"error: {report.table} to {report.target}: {report.error}")
    if any(report.differences for report in reports):
        fix = "`lakefeed dlq list` shows the rows that they cannot hold" if repair else "Add --repair to mend them"
        errors.append(LakefeedError("Targets differ from the lake.", f"{fix}."))
        note(str(errors[-1]))
    exit_for(errors)


def _print(reports: list[TargetReport]) -> None:
    header = ("table", "target", *(name.replace("_", " ") for name in _COUNTS))
    if reports:
        print_table(header, ((r.table, r.target, *(getattr(r, name) for name in _COUNTS)) for r in reports))
    if examples := [(r.target, e.kind, e.key, ", ".join(e.columns)) for r in reports for e in r.examples]:
        print()
        print_table(("target", "difference", "key", "columns"), examples)
