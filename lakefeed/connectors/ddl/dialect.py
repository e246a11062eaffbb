"""A database's types, and the rules by which its DDL differs from standard SQL."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import ClassVar, NamedTuple

from msgspec.structs import replace

from lakefeed.connectors.ddl.constants import constant_value
from lakefeed.connectors.ddl.sqltext import STANDARD_TOKENS, Name, Token, Tokens, starts, statements
from lakefeed.errors import TableStopped
from lakefeed.model.types import Column, Kind, Type, decimal_type

# Debezium's snapshots describe a NUMERIC without a precision as one with far more digits than this.
_MAX_PRECISION = 1000
_FLOAT_MANTISSA_BITS = 24
_UNLIMITED_LENGTH = 2**31 - 1
_ARGUMENTS = re.compile(r"(?s)\((.*)\)")
_LENGTH_AND_SCALE = re.compile(r"\s*(\d{1,10})\s*(?:,\s*(-?\d{1,10})\s*)?")
_ARRAY_MARKS = re.compile(r"^_| ?\[.*| array\b.*")
_MODIFIERS = re.compile(r"\b(character set|charset|collate) .*|\b(unsigned|signed|zerofill|national)\b|(?<=.) binary$")


class TypeName(NamedTuple):
    """A type as a declaration spells it, taken apart. The texts are in lower case."""

    base: str  # such as "int", for INT(10) UNSIGNED
    with_modifiers: str  # such as "int unsigned"
    length: int | None
    scale: int | None
    is_array: bool


class DdlDialect:
    """The part of a `Connector` that knows the database's types and its CREATE TABLE.

    The defaults are those of standard SQL. A subclass sets `name`, `title` and `type_names`, and overrides whatever
    else differs. The reader has no grammar, so a clause that it does not know needs no rule.
    """

    name: ClassVar[str] = ""  # its connector's dialect
    title: ClassVar[str] = "the database"  # for messages
    # By the kind that they have in the lake: the types, with commas between them. Each name is followed by its
    # aliases, as in "integer=int=int4, oid". The first name is what `Column.declared` holds.
    type_names: ClassVar[Mapping[Kind, str]] = {}
    default_decimal_precision: ClassVar[int | None] = None  # of a bare DECIMAL; None if it has no limit
    default_fraction_digits: ClassVar[int] = 6  # of a bare TIME or TIMESTAMP
    streams_generated_columns: ClassVar[bool] = False  # If not, a definition leaves them out.

    token_pattern: ClassVar[re.Pattern[str]] = STANDARD_TOKENS
    # How the parts of a CREATE TABLE that are not columns begin.
    constraint_starts: ClassVar[tuple[str, ...]] = ("CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK")
    # Regular expressions for telling the dialect of a `ddl` file before any event has: what only this database's
    # dumps have, and what files written by hand for it tend to have. Only a dialect with the latter is guessed
    # for a file that has no signs.
    certain_signs: ClassVar[str | None] = None
    likely_signs: ClassVar[str | None] = None

    # The rules that a subclass may override.

    def identifier(self, token: Token) -> str:
        """The name that the database stores for an identifier as it was written."""
        return token.value

    def column_key(self, name: str) -> str:
        """Equal for two spellings that mean the same column."""
        return name

    def text_literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def stored_text(self, column: Column, value: str, length: int) -> str:
        """A default of text, or of bytes in hex, as a column of that length holds it."""
        return value.ljust(length) if column.declared == "char" else value

    def sized_type(self, declared: str, kind: Kind, spelled: TypeName) -> tuple[str, Type]:
        """The declared name and the type of a column's values, once its length and modifiers are applied."""
        length = spelled.length
        if kind == "decimal" and (length or 0) > _MAX_PRECISION:
            return declared, decimal_type(None, None)
        if kind == "decimal":
            return declared, decimal_type(length or self.default_decimal_precision, spelled.scale)
        if declared == "bit" or (declared == "varbit" and length and length < _UNLIMITED_LENGTH):
            return declared, Type("binary", precision=length) if length and length > 1 else Type("boolean")
        return declared, Type(kind)

    def fraction_digits(self, spelled: TypeName) -> int:
        """Of a time or a timestamp. Some connectors report them as the length, and others as the scale."""
        given = (count for count in (spelled.length, spelled.scale) if count is not None and 0 <= count <= 6)
        return next(given, self.default_fraction_digits)

    # What follows from the rules.

    def column(
        self,
        name: str,
        type_name: str,
        length: int | None = None,
        scale: int | None = None,
        *,
        nullable: bool = True,
        default_sql: str | None = None,
        default_text: str | None = None,
    ) -> Column:
        """The column that a declaration makes. Raises TableStopped for a type that is not in `type_names`.

        `default_sql` is SQL, such as `'a'::text` or `now()`. `default_text` is a constant without its quotes.
        """
        spelled = _type_name(type_name, length, scale)
        if not (known := self._look_up(spelled)):
            raise TableStopped(
                f"Column {name!r} has the type {type_name}, which lakefeed does not know.",
                "Declare it as a type that holds its values, such as text, in the table's `ddl` file.",
            )
        declared, kind = known
        declared, type = self.sized_type(declared, kind, spelled)
        column = Column(
            name,
            Type("array", item=type) if spelled.is_array else type,
            nullable=nullable,
            computed_default="serial" in spelled.base,
            declared=declared,
            digits=self.fraction_digits(spelled) if kind in ("datetime", "instant", "time") else None,
        )
        if default_text is not None:
            is_truth_value = default_text.upper() in ("TRUE", "FALSE") and kind not in ("text", "binary")
            default_sql = default_text if is_truth_value else self.text_literal(default_text)
        return column if default_sql is None else self.with_default(column, default_sql, spelled.length)

    def with_default(self, column: Column, sql: str, length: int | None = None) -> Column:
        """A default that is not one known constant counts as computed, so that it is never filled in wrongly."""
        try:
            value = constant_value(next(self.statements(sql), []), column)
        except (ValueError, OverflowError):
            return replace(column, default=None, computed_default=True)
        if isinstance(value, str) and length and not column.type.item:
            value = self.stored_text(column, value, length)
        default = None if value is None else json.dumps(value, ensure_ascii=False)
        return replace(column, default=default, computed_default=False)

    def statements(self, sql: str) -> Iterator[list[Token]]:
        """Raises ValueError, naming the line, where a quote or a comment is never closed."""
        return statements(sql, self.token_pattern)

    def qualified_name(self, tokens: Tokens) -> tuple[Name, Tokens]:
        """The parts of the dotted name at the front, and what follows it."""
        end = 1
        while starts(tokens[end : end + 1], "."):
            end += 2
        return tuple(map(self.identifier, tokens[:end:2])), tokens[end:]

    @cached_property
    def _types_by_alias(self) -> dict[str, tuple[str, Kind]]:
        return {
            alias: (aliases.split("=")[0], kind)
            for kind, types in self.type_names.items()
            for aliases in types.split(", ")
            for alias in aliases.split("=")
        }

    def _look_up(self, spelled: TypeName) -> tuple[str, Kind] | None:
        if spelled.base == "float" and spelled.length is not None and spelled.scale is None:
            # FLOAT(p) gives the bits of the mantissa, and so is either of the two sizes.
            kind: Kind = "double" if spelled.length > _FLOAT_MANTISSA_BITS else "float"
            return next((known for known in self._types_by_alias.values() if known[1] == kind), None)
        return self._types_by_alias.get(spelled.base)


def _type_name(text: str, length: int | None, scale: int | None) -> TypeName:
    """Numbers in the text's own brackets win over `length` and `scale`."""
    text = text.lower()
    if arguments := _ARGUMENTS.search(text):
        text = text.replace(arguments[0], " ")
        if numbers := _LENGTH_AND_SCALE.fullmatch(arguments[1]):
            length, scale = int(numbers[1]), int(numbers[2]) if numbers[2] else None
    unqualified = " ".join(text.replace('"', "").rpartition(".")[2].split())
    element = _ARRAY_MARKS.sub("", unqualified)
    base = " ".join(_MODIFIERS.sub("", element).split())
    if base.startswith("interval "):  # such as INTERVAL DAY TO SECOND
        base = "interval"
    return TypeName(base, element, length, scale, is_array=element != unqualified)
