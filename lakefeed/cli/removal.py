"""`reset`, `drop` and `retire`: the commands that say what would be lost, and ask first."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from lakefeed import DropReport, ResetReport, RetireReport, clock
from lakefeed.cli.common import DryRun, Tables, Yes, ask, open_pipeline
from lakefeed.errors import UsageError

Name = Annotated[str | None, typer.Argument(metavar="TABLE", show_default=False)]
Change = TypeVar("Change")


def reset(name: Name = None, table: Tables = None, dry_run: DryRun = False, yes: Yes = False) -> None:
    """Empty a table's raw data and read it again from Kafka. The next merge rebuilds the merged table."""
    pipeline, name = open_pipeline(), _one_table(name, table)
    report = pipeline.reset(name, dry_run=dry_run, confirm=_asking(f"Reset {name}?", _describe_reset, yes))
    if report.done:
        print(f"{name} was reset.")
    else:
        _describe_reset(report)


def drop(
    name: Name = None,
    table: Tables = None,
    history: Annotated[bool, typer.Option("--history", help="Only its history; the present rows stay.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Remove a table from the lake: raw, merged and all that belongs to them."""
    pipeline, name = open_pipeline(), _one_table(name, table)
    question = f"Drop the history of {name}?" if history else f"Drop {name}?"
    describe = _describe_history_drop if history else _describe_drop
    report = pipeline.drop(name, history=history, dry_run=dry_run, confirm=_asking(question, describe, yes))
    if not report.done:
        describe(report)
    elif history:
        print(f"The history of {name} was dropped.")
    else:
        for catalog, entries in report.catalog_entries.items():
            print(f"Removed from {catalog}: {', '.join(entries)}.")
        reminder = " Remove it from the config too." if name in pipeline.tables else ""
        print(f"{name} was dropped.{reminder}")


def retire(
    shard: Annotated[list[str], typer.Option(metavar="NAME", help="A shard, or a topic for all in it; repeatable.")],
    name: Name = None,
    table: Tables = None,
    keep_rows: Annotated[bool, typer.Option("--keep-rows", help="Its rows stay as they are.")] = False,
    remove_rows: Annotated[bool, typer.Option("--remove-rows", help="Its rows leave the table.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Stop waiting for a shard whose topic or source table is gone, or that another shard has replaced."""

    def confirm(report: RetireReport) -> bool:
        _describe_retirement(report)
        return yes or ask(f"Retire {', '.join(report.shards)}?")

    pipeline, name = open_pipeline(), _one_table(name, table)
    report = pipeline.retire(
        name, shard=shard, keep_rows=keep_rows, remove_rows=remove_rows, dry_run=dry_run, confirm=confirm
    )
    if report.done:
        print("Retired. The next merge publishes the result.")
    else:
        _describe_retirement(report)


def _one_table(name: str | None, tables: list[str] | None) -> str:
    """These commands take their table as an argument or with --table."""
    names = {*(tables or ()), *filter(None, [name])}
    if len(names) != 1:
        raise UsageError("This command works on one table.", "Name it.")
    return names.pop()


def _asking(question: str, describe: Callable[[Change], None], yes: bool) -> Callable[[Change], bool]:
    def confirm(change: Change) -> bool:
        describe(change)
        return yes or ask(question)

    return confirm


def _describe_reset(report: ResetReport) -> None:
    print(
        f"{report.table}: {report.raw_rows:,} raw rows, {report.dead_letters:,} dead letters, the offsets and any "
        "loaded snapshot go. What Kafka no longer holds must be loaded again."
    )
    if report.loses_history:
        print(f"{report.table} keeps history: the changes that Kafka no longer holds are lost for good.")


def _describe_drop(report: DropReport) -> None:
    print(f"{report.table}: {report.files:,} files with {report.size:,} bytes go.")


def _describe_history_drop(report: DropReport) -> None:
    print(
        f"{report.table}: its type 2 table goes. Of its {report.raw_rows:,} raw rows, compaction will remove those "
        "that are replaced or past `retain`. The present rows stay."
    )


def _describe_retirement(report: RetireReport) -> None:
    counts, from_ms = report.rows_by_shard, report.removed_from_ms
    fate = f"leave the table as of {clock.iso(from_ms)}" if from_ms else "stay as they are, and are not updated"
    for shard in report.shards:
        rows = "rows" if counts is None else f"{counts.get(shard, 0):,} rows"
        print(f"{report.table}: the {rows} of {shard} {fate}.")
    if counts is not None:
        others = sum(count for shard, count in counts.items() if shard not in report.shards)
        print(f"Its other shards have {others:,} rows.")
