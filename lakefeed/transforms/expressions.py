"""The SQL that a user writes in a transform or for `erase`: an expression on one row and on nothing else."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

import duckdb
import sqlglot
from sqlglot import TokenType, exp

from lakefeed.errors import UsageError

_TRANSFORM = "The transform"
_BEYOND_THE_ROW = (
    *(exp.Query, exp.Table, exp.Window, exp.AggFunc, exp.Explode, exp.Unnest),
    *(exp.Star, exp.Columns, exp.PositionalColumn, exp.Placeholder, exp.Parameter),
)
# DuckDB's functions whose result comes from the clock, from chance or from the session, and lakefeed's own hashes.
_UNSTABLE = re.compile(
    r"(current|get_current|transaction|session|txid|pg|lakefeed)_\w+|localtime(stamp)?|now|today|ago|user|version"
    r"|random|setseed|uuid(v\d)?|gen_random_uuid|(next|curr|set)val|getvariable|getenv|in_search_path|get_block_size"
    r"|format_type|stats|vector_type|sleep_ms|write_log"
)


def parse_expression(text: str, names: Sequence[str], setting: str) -> exp.Expression:
    """`names` are the columns that it may use. `setting` names it in messages, and may be a command's option."""
    is_option = setting.startswith("--")
    try:
        parsed, *more = sqlglot.parse(text, "duckdb")
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise UsageError(f"{setting} is not an SQL expression: {str(error).splitlines()[0]}") from None
    if more or not isinstance(parsed, exp.Expression) or not isinstance(parsed, exp.Condition):
        raise _not_one_row(setting)
    if parsed.find(*_BEYOND_THE_ROW):
        raise _not_one_row(setting)
    if any(map(_is_unstable, parsed.find_all(exp.Func))):
        raise UsageError(
            f"{setting} depends on the clock, on chance or on the session, so a row would not always get one result.",
            "Use only the row's columns and fixed values."
            + ("" if is_option else " To let a target's rows expire, give it a `ttl`."),
        )
    known = {name.lower() for name in names}
    for column in parsed.find_all(exp.Column):
        if column.parts[0].name.lower() not in known:
            raise no_column(column.parts[0].name, names, setting if is_option else _TRANSFORM)
    return parsed


def has_decimal_without_scale(text: str) -> bool:
    """PostgreSQL's bare `numeric` keeps every digit, and DuckDB's rounds to three."""
    kinds = [token.token_type for token in sqlglot.tokenize(text, "duckdb")]
    return any(
        before in (TokenType.DCOLON, TokenType.ALIAS) and kind == TokenType.DECIMAL and after != TokenType.L_PAREN
        for before, kind, after in zip(kinds, kinds[1:], [*kinds[2:], None], strict=False)
    )


def as_sql(expression: exp.Expression) -> str:
    return f"({expression.sql('duckdb', comments=False)})"


def with_values(expression: exp.Expression, values: Mapping[str, str]) -> str:
    """As `as_sql`, with the SQL of some `values` in place of the columns of their names."""
    root, by_name = exp.Paren(this=expression.copy()), {name.lower(): value for name, value in values.items()}
    for column in list(root.find_all(exp.Column)):
        if not column.table and (value := by_name.get(column.name.lower())):
            column.replace(exp.Var(this=f"({value})"))
    return as_sql(root.this)


@contextmanager
def binding(setting: str) -> Iterator[None]:
    """Put it around the first query with an expression, since only DuckDB can check its functions and types."""
    try:
        yield
    except (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError) as error:
        raise UsageError(f"{setting} cannot be used: {str(error).splitlines()[0]}") from None


def no_column(name: str, names: Sequence[str], named_by: str = _TRANSFORM) -> UsageError:
    meant = get_close_matches(name, names, 1)
    return UsageError(
        f"{named_by} names {name!r}, which is not a column of the table.",
        f"Did you mean {meant[0]}?" if meant else f"It has: {', '.join(names)}.",
    )


def _not_one_row(setting: str) -> UsageError:
    return UsageError(
        f"{setting} must be one expression on one row.", "Write it like status <> 'draft', or qty * price."
    )


def _is_unstable(call: exp.Func) -> bool:
    if not isinstance(call, exp.Anonymous):
        # sqlglot has its own name for each function that it knows, so the name is read from the SQL that will run.
        written = re.match(r"(\w+)(\(|$)", call.sql("duckdb").lower())
        return bool(written and _UNSTABLE.fullmatch(written[1]))
    name = call.name.lower()
    return bool(_UNSTABLE.fullmatch(name)) or (name == "age" and len(call.expressions) < 2)  # the age today
