"""Rows that no comparison would see, since their shard has no table in the source, or their table no shard."""

from contextlib import closing

from lakefeed import sql
from lakefeed.config import Config
from lakefeed.connectors import Source, is_relational, parse_address
from lakefeed.errors import TableStopped
from lakefeed.model.verify_report import Difference, VerifyReport
from lakefeed.relational.verify import values
from lakefeed.table.access.base import TableSourceAccess
from lakefeed.table.access.comparison import VerifyContext
from lakefeed.table.model import CurrentRows
from lakefeed.table.unsent_changes import open_changes_of
from lakefeed.table.vanished_shards import empty_shard, witness_of_vanishing
from lakefeed.table.whole_rows.current import current_whole_rows


def check_lake_shards(
    access: TableSourceAccess, context: VerifyContext, paired: dict[str, Source], report: VerifyReport
) -> None:
    """The rows of a shard whose table is gone are extra. Those of one that `source` leaves out cannot be judged."""
    table = access.table
    lake = current_whole_rows(access.store, table, context.db, forgiving=True)
    if lake is None:
        return
    counts = dict(context.db.sql(f"SELECT _shard, count(*) FROM ({lake.rows()}) GROUP BY ALL").fetchall())
    stopping = {name for _, shards in open_changes_of(table, lake.raw, lake.plan) for name in shards}
    for name in [name for name in lake.raw.state.shards if name not in paired]:
        rows = counts.get(name, 0)
        report.rows += rows
        if not rows and name not in stopping:
            continue
        if lake.raw.state.shards[name].is_retired:
            report.uncompared += rows
            report.note(f"Not compared: the {rows:,} rows that the retired shard {name} has kept.")
        elif witness := witness_of_vanishing(lake.raw, name, paired):
            report.extra += rows
            report.differences += _list_as_extra(context, lake, name, context.options.limit - len(report.differences))
            report.note(f"The source no longer has the shard {name}, so its {rows:,} rows are extra.")
            if context.options.repair and context.options.most_share is None:
                empty_shard(access.config, table, lake.raw, name, witness, context.options.wait)
                report.repaired += rows
        else:
            report.fail(
                TableStopped(
                    f"The lake has {rows:,} rows from the shard {name}, which `source` does not name.",
                    f"Add its table to `source`. If it is gone, run `lakefeed retire {table.name} --shard {name}` with "
                    "--remove-rows or --keep-rows.",
                )
            )


def check_inheritors(config: Config, paired: dict[str, Source], report: VerifyReport) -> None:
    """A table that inherits from another in PostgreSQL has a topic of its own, yet a SELECT of its parent shows it."""
    compared = {source.name for source in paired.values()}
    for source in paired.values():
        with closing(source):
            others = [name for name in source.inheritors() if name not in compared]
        for name in others:
            if owner := _table_of(config, source, name):
                report.note(f"The rows of {name}, which inherits from {source.name}, are in the table {owner}.")
            else:
                report.fail(
                    TableStopped(
                        f"A SELECT of {source.name} also returns the rows of {name}, which inherits from it.",
                        f"Add {name} to `topics` and `source`, of {report.table} or of a table of its own.",
                    )
                )


def _table_of(config: Config, neighbour: Source, name: str) -> str | None:
    """The lake's table whose `source` names the table `name` in the database of `neighbour`."""
    wanted = (neighbour.address.server, neighbour.address.database, name)
    for table in filter(is_relational, config.tables.values()):
        if any((at.server, at.database, at.name) == wanted for at in map(parse_address, table.source)):
            return table.name
    return None


def _list_as_extra(context: VerifyContext, lake: CurrentRows, shard: str, most: int) -> list[Difference]:
    key = [lake.plan.fields[at] for at in lake.plan.key]
    if not key:
        return []
    names = [f"live.{sql.identifier(field.name)}" for field in key]
    texts = ", ".join(values.text(field.type, name) for field, name in zip(key, names, strict=True))
    found = context.db.sql(
        f"SELECT {texts} FROM ({lake.rows()}) AS live WHERE _shard = {sql.literal(shard)} "
        f"ORDER BY {', '.join(names)} LIMIT {max(most, 0)}"
    )
    fields = [field.name for field in key]
    return [Difference("extra", dict(zip(fields, row, strict=True)), shard=shard) for row in found.fetchall()]
