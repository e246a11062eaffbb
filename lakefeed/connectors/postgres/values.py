"""PostgreSQL's values in SQL."""

from lakefeed.connectors import digest
from lakefeed.connectors.key_ranges import Expressions
from lakefeed.connectors.plain import NESTED
from lakefeed.debezium.schemas import MICROSECONDS
from lakefeed.model.types import DATE_KINDS, FIRST_MOMENT, LAST_MOMENT, Column, Type

_STRINGS = ("char", "varchar", "text", "citext", "name")
_REVERSE_8_BYTES = f"'{'(..)' * 8}', '" + "".join(f"\\{n}" for n in range(8, 0, -1)) + "'"
_DIGEST_SQL = digest.DigestSql(
    join="array_to_string(ARRAY[{0}], '|', '~')",
    nonnull='({0})::text COLLATE "C"',
    sha_text="encode(sha256(convert_to({0}, 'UTF8')), 'hex')",
    sha_bytes="encode(sha256({0}), 'hex')",
    hex="encode({0}, 'hex')",
    characters="char_length({0})",
    first_60_bits="('x' || left({0}, 15))::bit(60)::int8",
    log2="ln({0}) / ln(2::float8)",
    integer="({0})::int8",
    not_finite="{0} IN ('NaN', 'Infinity', '-Infinity')",
)


class PostgresExpressions(Expressions):
    compares_rows = True
    digest_sql = _DIGEST_SQL

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def string(self, text: str) -> str:
        return "E'" + text.replace("\0", "").replace("\\", "\\\\").replace("'", "''") + "'"

    def bytewise(self, text_sql: str) -> str:
        return f'({text_sql})::text COLLATE "C"'

    def ordered(self, column: Column) -> bool:
        if column.type.kind == "text":
            return column.declared in (*_STRINGS, "uuid")
        return column.type.kind not in ("array", "time") and column.declared not in ("bit", "varbit", "money")

    def literal(self, column: Column, text: str) -> str:
        return self.string("\\x" + text if column.type.kind == "binary" else text)

    def text(self, column: Column) -> str:
        name = self.quote(column.name)
        if column.type.item:
            item = _text("item", column.type.item, column.declared)
            items = f"SELECT {item} FROM unnest({name}) WITH ORDINALITY AS items(item, place) ORDER BY place"
            return _of_array(name, f"to_json(ARRAY({items}))::text")
        return _text(name, column.type, column.declared)

    def piece(self, column: Column) -> str:
        name = self.quote(column.name)
        if column.type.item:
            item = _piece("item", Column("item", column.type.item, declared=column.declared))
            items = f"SELECT {item} FROM unnest({name}) WITH ORDINALITY AS items(item, place) ORDER BY place"
            text = _of_array(name, f"array_to_string(ARRAY({items}), ',', '~')")
            return digest.piece(_DIGEST_SQL, column, name, text)
        return _piece(name, column)

    def has_months(self, column: Column) -> str:
        name = self.quote(column.name)
        items = name if column.type.item else f"ARRAY[{name}]"
        return f"EXISTS (SELECT FROM unnest({items}) AS item WHERE date_trunc('month', item) <> '0')"

    def lake_text(self, column: Column, value: str) -> str | None:
        if column.type.kind == "numeric":
            return rf"regexp_replace({value}, '{digest.TRAILING_ZEROS}', '\1')"
        if column.declared == "hstore":
            pairs = f"list_sort(map_entries(TRY_CAST(TRY_CAST({value} AS JSON) AS MAP(VARCHAR, VARCHAR))))"
            pair = "to_json(pair.key)::VARCHAR || coalesce(to_json(pair.value)::VARCHAR, 'null')"
            return f"coalesce(array_to_string(list_transform({pairs}, lambda pair: {pair}), ','), {value})"
        return None


def _of_array(name: str, text: str) -> str:
    """`unnest` would flatten an array of several dimensions into one that it is not."""
    return f"CASE WHEN array_ndims({name}) > 1 THEN '{NESTED}' WHEN {name} IS NOT NULL THEN {text} END"


def _piece(value: str, column: Column) -> str:
    text = _text(value, column.type, column.declared)
    if column.type.kind == "numeric":  # Debezium does not keep the scale of each value
        text = f"regexp_replace({text}, '{digest.TRAILING_ZEROS}', '\\1')"
    elif column.declared == "hstore":  # nor the order of the keys
        pairs = f"jsonb_each_text(hstore_to_jsonb({value}))"
        pair = "to_json(key)::text || coalesce(to_json(value)::text, 'null')"
        text = f"(SELECT coalesce(string_agg({pair}, ',' ORDER BY key COLLATE \"C\"), '') FROM {pairs})"
        text = f"CASE WHEN {value} IS NOT NULL THEN {text} END"
    if column.type.kind in ("float", "double"):
        value += "::float8"
    elif column.type.kind == "binary" and column.declared != "bytea":
        value = f"decode({text}, 'hex')"
    return digest.piece(_DIGEST_SQL, column, value, text)


def _text(value: str, type: Type, declared: str) -> str:
    """SQL for the plain text of a value that is not an array."""
    kind = type.kind
    if kind == "text":
        return _as_debezium_text(value, declared)
    if kind == "boolean":
        return f"{value}::int::text" if declared == "boolean" else f"{value}::text"
    if kind == "binary" and declared != "bytea":
        width = f"({type.precision or f'length({value})'} + 7) / 8 * 8"
        return f"encode(substring(varbit_send(lpad({value}::text, {width}, '0')::varbit) from 5), 'hex')"
    if kind == "binary":
        return f"encode({value}, 'hex')"
    if kind in DATE_KINDS:
        first, last, layout = f"{FIRST_MOMENT}.000000", LAST_MOMENT, "YYYY-MM-DD HH24:MI:SS.US"
        if kind == "date":
            first, last, layout = first[:10], last[:10], layout[:10]
        return (
            f"CASE WHEN {value} = '-infinity' THEN '{first}' WHEN {value} = 'infinity' THEN '{last}' "
            f"WHEN {value} < '{first}' THEN to_char({value}, '{layout} BC') ELSE to_char({value}, '{layout}') END"
        )
    if kind == "time":
        return f"(extract(epoch from {value}) * 1000000)::int8::text"
    if kind == "decimal":
        return f"round({value}::numeric, {type.scale})::text"
    return f"{value}::float8::text" if kind == "float" else f"{value}::text"


def _as_debezium_text(value: str, declared: str) -> str:
    """SQL for the text that Debezium sends for a value of a type that the lake keeps as text."""
    if declared in _STRINGS and declared != "char":
        return f"{value}::text"
    if declared == "interval":
        whole = ("year", "'Y'"), ("month", "'M'"), ("day", "'DT'"), ("hour", "'H'"), ("minute", "'M'")
        fields = " || ".join(f"extract({field} from {value})::int8 || {letter}" for field, letter in whole)
        seconds = f"rtrim(rtrim(extract(second from {value})::numeric(8, 6)::text, '0'), '.')"
        return f"('P' || {fields} || {seconds} || 'S')"
    if declared == MICROSECONDS:  # as Debezium counts it, with months of 30.4375 days
        months = f"(extract(year from {value}) * 12 + extract(month from {value}))::numeric"
        rest = f"extract(epoch from {value} - date_trunc('month', {value}))::numeric"
        return f"round(({months} * 2629800 + {rest}) * 1000000)::text"
    if declared == "timetz":
        return f"(({value} AT TIME ZONE 'UTC')::time::text || 'Z')"
    if declared == "hstore":
        compact = r"""'("(?:[^"\\]|\\.)*")| ', '\1', 'g'"""
        return f"regexp_replace(hstore_to_json({value})::text, {compact})"
    if declared == "point":
        x, y = (f"regexp_replace(encode(float8send({value}[{n}]), 'hex'), {_REVERSE_8_BYTES})" for n in (0, 1))
        return f"('0101000000' || {x} || {y})"
    if declared in ("geometry", "geography"):
        return f"(coalesce('SRID=' || nullif(ST_SRID({value}), 0) || ';', '') || lower({value}::text))"
    # Unlike a cast, concat uses the type's output function, which keeps CHAR's padding and adds no mask to an inet.
    return f"CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END"
