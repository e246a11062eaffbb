"""A row's digest: one number that MySQL, PostgreSQL and DuckDB each compute alike from its values."""

from collections.abc import Sequence
from dataclasses import dataclass

from lakefeed.model.types import Column

# Longer values are hashed by themselves, since MySQL turns a concatenation past max_allowed_packet into NULL.
_LONG = 2048
# Replacing a match with its first group takes the zeros off the end of a fraction.
TRAILING_ZEROS = r"\.0+$|(\.\d*[1-9])0+$"


@dataclass(frozen=True)
class DigestSql:
    """The SQL that differs. `{0}` is the argument."""

    join: str
    nonnull: str
    sha_text: str
    sha_bytes: str
    hex: str
    characters: str
    first_60_bits: str
    log2: str
    integer: str
    concat: str = "({0} || ':' || {1})"
    not_finite: str = "FALSE"


MYSQL = DigestSql(
    join="CONCAT_WS('|', {0})",
    nonnull="IFNULL({0}, '~')",
    sha_text="SHA2({0}, 256)",
    sha_bytes="SHA2({0}, 256)",
    hex="LOWER(HEX({0}))",
    characters="CHAR_LENGTH({0})",
    first_60_bits="CAST(CONV(LEFT({0}, 15), 16, 10) AS SIGNED)",
    log2="LOG2({0})",
    integer="CAST({0} AS SIGNED)",
    concat="CONCAT({0}, ':', {1})",
)
POSTGRES = DigestSql(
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
DUCKDB = DigestSql(
    join="concat_ws('|', {0})",
    nonnull="coalesce(({0})::VARCHAR, '~')",
    sha_text="sha256({0})",
    sha_bytes="sha256({0})",
    hex="lower(hex({0}))",
    characters="length({0})",
    first_60_bits="('0x' || left({0}, 15))::BIGINT",
    log2="log2({0})",
    integer="({0})::BIGINT",
    not_finite="NOT isfinite({0})",
)


def row_digest(engine: DigestSql, pieces: Sequence[str]) -> str:
    joined = engine.join.format(", ".join(map(engine.nonnull.format, pieces)))
    return engine.first_60_bits.format(engine.sha_text.format(joined))


def piece(engine: DigestSql, column: Column, value: str, text: str) -> str:
    """A column's part of the row's text. `value` is its SQL as a double or as bytes; other kinds use `text`."""
    kind = column.type.kind
    if kind in ("float", "double"):
        return _exact_double(engine, value)
    if kind == "binary" and not column.type.precision:
        long, short = engine.sha_bytes.format(value), engine.hex.format(value)
        return f"CASE WHEN octet_length({value}) > {_LONG} THEN {engine.concat.format(0, long)} ELSE {short} END"
    if kind in ("text", "array"):
        # The length keeps a separator inside a value from passing as the column's end.
        length = engine.characters.format(text)
        short = f"CASE WHEN {length} > {_LONG} THEN {engine.sha_text.format(text)} ELSE {text} END"
        return engine.concat.format(length, short)
    return text


def _exact_double(engine: DigestSql, value: str) -> str:
    """Exponent and mantissa, since no two engines print doubles alike.

    Rounding the logarithm, unlike truncating it, lets them agree at powers of two whatever their last digit.
    """
    exponent = f"LEAST(ROUND({engine.log2.format(f'ABS({value})')}), 1023)"
    mantissa = f"{value} / POWER(2, {exponent}) * {2**53}"
    exact = engine.concat.format(engine.integer.format(exponent), engine.integer.format(mantissa))
    return (
        f"CASE WHEN {value} IS NULL THEN NULL WHEN {value} = 0 THEN '0' WHEN {engine.not_finite.format(value)} "
        f"THEN CASE WHEN {value} < 0 THEN '-inf' WHEN {value} = 'Infinity' THEN 'inf' ELSE 'nan' END ELSE {exact} END"
    )
