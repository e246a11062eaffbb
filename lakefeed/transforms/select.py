"""A transform as DuckDB expressions: the columns that it gives, and the rows that it lets through."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import NamedTuple

import duckdb
import pyarrow as pa
import sqlglot
from duckdb.func import PythonUDFType
from sqlglot import exp

from lakefeed import sql
from lakefeed.config.targets import Hash, Transform
from lakefeed.errors import UsageError
from lakefeed.model.values import as_python, as_text
from lakefeed.transforms.hashes import hasher, identity

# Functions that give another result at each call: those that sqlglot knows, and the others by name.
_VOLATILE = (
    exp.CurrentDate,
    exp.CurrentTime,
    exp.CurrentTimestamp,
    exp.Localtime,
    exp.Localtimestamp,
    exp.Rand,
    exp.Uuid,
)
_VOLATILE_NAMES = {"now", "today", "get_current_timestamp", "transaction_timestamp", "current_localtimestamp"}


class Output(NamedTuple):
    """A column of the result: the column `source`, or its hash."""

    name: str
    source: str
    hash: Hash | None = None


def outputs(transform: Transform, names: Sequence[str], always: Sequence[str] = ()) -> list[Output]:
    """The columns that `transform` makes of `names`. Those in `always` need not be listed under `columns`."""
    for name in (*transform.columns, *transform.exclude, *(rule.column for rule in transform.hash)):
        if name not in names:
            raise _no_column(name, names)
    made = []
    for name in names:
        rules = [rule for rule in transform.hash if rule.column == name]
        chosen = not transform.columns or name in transform.columns or name in always
        if chosen and name not in transform.exclude and all(rule.keep_source for rule in rules):
            made.append(Output(name, name))
        made += [Output(rule.name, name, rule) for rule in rules]
    folded = [output.name.lower() for output in made]
    if twice := next((name for name in folded if folded.count(name) > 1), None):
        raise UsageError(f"The transform gives two columns the name {twice!r}.", "Give the hash another `alias`.")
    aliases = (output.name for output in made if output.name != output.source)
    if own := next((alias for alias in aliases if alias.startswith("_")), None):
        raise UsageError(f"The alias {own!r} starts with _, as lakefeed's own columns do.", "Choose another.")
    return made


def value(output: Output) -> str:
    """SQL over the columns as they are before the transform. A hash needs `add_hashes`."""
    column = sql.identifier(output.source)
    return f"{_function_name(output.hash)}({column})" if output.hash else column


def add_hashes(db: duckdb.DuckDBPyConnection, transform: Transform | None) -> None:
    """Registers the SQL functions that the transform's hashes need."""
    for rule in transform.hash if transform else ():
        hash_function(db, rule)


def hash_function(db: duckdb.DuckDBPyConnection, rule: Hash) -> str:
    """The name of an SQL function that gives the hash of a value of any type."""
    name, hashed = _function_name(rule), _of_any_type(hasher(rule))
    with suppress(duckdb.NotImplementedException, duckdb.CatalogException):  # It is there already.
        db.create_function(name, hashed, None, duckdb.sqltype("VARCHAR"), type=PythonUDFType.ARROW)
    return name


def _function_name(rule: Hash) -> str:
    return "lakefeed_" + identity(rule).replace("-", "")


def _of_any_type(digest: Callable[[str], str]) -> Callable[..., pa.Array]:
    def hashed(array):  # type: ignore[no-untyped-def]  # DuckDB takes annotations for SQL types.
        text = as_text(array.type)
        return pa.array([None if value is None else digest(text(value)) for value in as_python(array)], pa.string())

    return hashed


def condition(transform: Transform, names: Sequence[str]) -> str:
    """SQL over the columns as they are before the transform. It is never null."""
    if transform.where is None:
        return "true"
    try:
        parsed, *more = sqlglot.parse(transform.where, "duckdb")
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise UsageError(f"`where` is not an SQL condition: {str(error).splitlines()[0]}") from None
    if more or not isinstance(parsed, exp.Condition) or parsed.find(exp.Query, exp.Table, exp.Window, exp.AggFunc):
        raise UsageError("`where` must be one condition on one row.", "Write it like status <> 'draft'.")
    if parsed.find(*_VOLATILE) or any(call.name.lower() in _VOLATILE_NAMES for call in parsed.find_all(exp.Anonymous)):
        raise UsageError(
            "`where` depends on the clock or on chance, and a row is tested only when it changes.",
            "Compare with a fixed time, or give the target a `ttl`.",
        )
    known = {name.lower() for name in names}
    for column in parsed.find_all(exp.Column):
        if column.parts[0].name.lower() not in known:
            raise _no_column(column.parts[0].name, names)
    return f"coalesce(({parsed.sql('duckdb', comments=False)}), false)"


@contextmanager
def binding() -> Iterator[None]:
    """Put it around the first query with a `condition`, since only DuckDB can check its functions and types."""
    try:
        yield
    except (duckdb.BinderException, duckdb.CatalogException) as error:
        raise UsageError(f"`where` cannot be used: {str(error).splitlines()[0]}") from None


def _no_column(name: str, names: Sequence[str]) -> UsageError:
    meant = get_close_matches(name, names, 1)
    return UsageError(
        f"The transform names {name!r}, which is not a column of the table.",
        f"Did you mean {meant[0]}?" if meant else f"It has: {', '.join(names)}.",
    )
