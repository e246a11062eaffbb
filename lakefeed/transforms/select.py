"""A transform as DuckDB expressions: the columns that it gives, and the rows that it lets through."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import duckdb
import pyarrow as pa
from duckdb.func import PythonUDFType

from lakefeed import sql
from lakefeed.config.targets import Hash, Transform
from lakefeed.errors import UsageError
from lakefeed.model.values import as_python, as_text
from lakefeed.transforms.computed import Computed
from lakefeed.transforms.expressions import no_column, parse_expression, with_values
from lakefeed.transforms.hashes import hasher, identity

WHERE = "`where`"


class Output(NamedTuple):
    """A column of the result: the column `source`, or one that is `computed` and has no `source`, or either's hash."""

    name: str
    source: str
    hash: Hash | None = None
    computed: Computed | None = None

    @property
    def keeps_values_distinct(self) -> bool:
        """False for a hash of 32 bits, which two keys of one table may well share."""
        return not self.hash or self.hash.algorithm != "murmurhash3"


def outputs(
    transform: Transform,
    names: Sequence[str],
    always: Sequence[str],
    added: Mapping[str, Computed],
    typed: Mapping[str, Computed] = {},
) -> list[Output]:
    """What `transform` makes of `names` and `typed` columns. Those in `always` need not be listed under `columns`."""
    names = [*names, *typed]
    for name in (*transform.columns, *transform.exclude, *(rule.column for rule in transform.hash)):
        if name not in names and not (name in added and name in transform.columns):
            raise no_column(name, names)
    made = []
    for name in names:
        rules = [rule for rule in transform.hash if rule.column == name]
        source, computed = "" if name in typed else name, typed.get(name)
        chosen = not transform.columns or name in transform.columns or name in always
        if chosen and name not in transform.exclude and all(rule.keep_source for rule in rules):
            made.append(Output(name, source, computed=computed))
        made += [Output(rule.name, source, rule, computed) for rule in rules]
    made += [Output(name, "", computed=column) for name, column in added.items()]
    folded = [output.name.lower() for output in made]
    if twice := next((name for name in folded if folded.count(name) > 1), None):
        raise UsageError(
            f"The transform gives two columns the name {twice!r}.",
            "Choose another `alias` or name under `add`, or `exclude` the table's own column.",
        )
    aliases = (output.name for output in made if output.name != output.source)
    if own := next((alias for alias in aliases if alias.startswith("_")), None):
        raise UsageError(f"The name {own!r} starts with _, as lakefeed's own columns do.", "Choose another.")
    return made


def value(output: Output) -> str:
    """SQL over the columns as they are before the transform. A hash needs `add_hashes`."""
    column = output.computed.value if output.computed else sql.identifier(output.source)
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


def condition(transform: Transform, names: Sequence[str], typed: Mapping[str, Computed] = {}) -> str:
    """SQL over the columns as they are before the transform. It is never null."""
    if transform.where is None:
        return "true"
    parsed = parse_expression(transform.where, [*names, *typed], WHERE)
    return f"coalesce({with_values(parsed, {name: column.value for name, column in typed.items()})}, false)"
