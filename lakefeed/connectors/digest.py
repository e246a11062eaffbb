"""A row's digest: one number that each source database and DuckDB compute alike from its values."""

from collections.abc import Sequence
from dataclasses import dataclass

from lakefeed.model.types import Column

# Longer values are hashed by themselves, since MySQL turns a concatenation past max_allowed_packet into NULL.
_LONG = 2048
# Replacing a match with its first group takes the zeros off the end of a fraction.
TRAILING_ZEROS = r"\.0+$|(\.\d*[1-9])0+$"


@dataclass(frozen=True)
class DigestSql:
    """One engine's SQL for the steps of a digest. `{0}` is the argument."""

    join: str  # a list of texts, with | between them
    nonnull: str  # one of those texts, such that a null ends up as ~
    sha_text: str  # SHA-256 of a text's UTF-8, in lower-case hex
    sha_bytes: str
    hex: str  # bytes in lower-case hex
    characters: str  # a text's length
    first_60_bits: str  # the first 15 digits of a hex text, as an integer
    log2: str
    integer: str  # a whole double as a 64-bit integer
    concat: str = "({0} || ':' || {1})"
    not_finite: str = "FALSE"  # whether a double is NaN or infinite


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
