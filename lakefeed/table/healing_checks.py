"""The checks that `heal` makes beyond those of a merge."""

from lakefeed.config import Config, Table
from lakefeed.lake.raw import RawTable
from lakefeed.table.doubts.unfit_numbers import require_decimals, require_fitting_numbers, unpublished_numerics
from lakefeed.table.duckdb_session import explaining_bad_values, open_duckdb
from lakefeed.table.history.plan import plan_history
from lakefeed.table.plan import Plan
from lakefeed.table.unsent_changes import open_changes_of, rewritten_rows


def check_for_healing(config: Config, table: Table, raw: RawTable, plan: Plan) -> None:
    """What a merge would not say: the type that numbers need, and a rewrite that may have changed nothing."""
    if plan.declarations is None:
        return
    if unpublished_numerics(table, plan) or any(field.type.element.kind == "decimal" for field in plan.fields):
        read = plan_history(table, raw, plan, {}).plan if table.mode == "history" else plan
        with open_duckdb(config, raw.store) as connection, explaining_bad_values(table.name):
            require_fitting_numbers(table, read, raw, connection)
            new = {field.name for field in unpublished_numerics(table, plan)}
            require_decimals(table, read, [field for field in read.fields if field.name in new], raw, connection)
    if rewritten := rewritten_rows(table, open_changes_of(table, raw, plan), even_harmless=True):
        raise rewritten
