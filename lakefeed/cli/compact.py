"""`compact`."""

from lakefeed.cli.common import AsJson, Tables, exit_for, open_pipeline, print_failures, print_json, print_table


def compact(table: Tables = None, as_json: AsJson = False) -> None:
    """Fold and join raw files, expire merged days, and delete unused files."""
    report = open_pipeline().compact(table, strict=False)
    print_failures(report)
    if as_json:
        print_json(report.results)
    else:
        rows = ((r.table, r.folded_rows, r.expired_rows, r.deleted_files, r.files) for r in report.results)
        print_table(("table", "rows folded", "rows expired", "files deleted", "raw files"), rows)
    exit_for(report)
