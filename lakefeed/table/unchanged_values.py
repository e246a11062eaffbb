"""What a null means in an update whose column has no placeholder for an unchanged TOAST value.

PostgreSQL leaves only an out-of-line value out of its log. So the null is real if the key's earlier value was null,
or too small to be out of line. Otherwise the stream cannot tell. docs/unchanged-values.md has the rules.
"""

from dataclasses import dataclass, replace

from lakefeed.config import Table
from lakefeed.connectors import connector_for
from lakefeed.debezium.decoding.unchanged_nulls import unmarked
from lakefeed.debezium.decoding.unlogged_columns import WITH_PLACEHOLDER
from lakefeed.debezium.placeholders import ALWAYS_INLINE_BYTES, Unmarked
from lakefeed.debezium.schemas import UNKNOWN
from lakefeed.lake.raw import RawTable
from lakefeed.model.types import Column, Type
from lakefeed.table.dialects.base import Dialect
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.layouts import Layout

# PostgreSQL moves values out of a row until it is this small, header apart; NUMERICs only while it exceeds a page.
_ROW_BYTES, _PAGE_BYTES = 2000, 8000
_ARRAY_HEADER_BYTES = 24
_FIXED_BYTES = {"boolean": 1, "int8": 2, "int16": 2, "int32": 4, "float": 4, "date": 4}
_FIXED_BYTES |= dict.fromkeys(("int64", "double", "datetime", "instant", "time"), 8)
_SHORT_ITEM_BYTES = 28  # the most that a decimal, an address or the framing of a string takes in an array
# All that numbers, IPv4 addresses and ranges are spelled with. IPv6 and MAC addresses add hex digits.
_NUMBER_SIGNS = '0123456789.-+,:/ ()[]"NaInfity'


@dataclass(frozen=True)
class NullRule:
    """For one column of one layout."""

    how: Unmarked
    not_null: bool  # Its messages' own schema says so, so a null is always an unchanged value.
    inline_bytes: int  # A value of this size has never left its row.
    is_array: bool
    flattened: bool  # Its records may not name their op, and then an insert looks like an update.
    # Each update lists the columns that may be made up, as decoding/unlogged_columns.py does. The rest is then unused.
    is_listed: bool = False
    may_be_computed: bool = False  # That is why the column is listed.


_LISTED = NullRule(how="certain", not_null=False, inline_bytes=0, is_array=False, flattened=False, is_listed=True)


class NullRules:
    def __init__(self, table: Table, raw: RawTable, declarations: Declarations) -> None:
        self._table, self._raw, self._declarations = table, raw, declarations

    def of(self, layout: Layout, name: str) -> NullRule | None:
        """None if a null in that published column is always real."""
        column = layout.columns.get(name)
        if column is None or layout.schema_id is None or layout.loaded or layout.key_only:
            return None
        if self._may_log_only_changes(layout.shard):
            return _LISTED if self._may_have_listed(layout.shard, column.name) else None
        if self._declarations.connector(layout.shard).source_block.blanks_computed_columns:
            is_open = layout.described and name not in layout.key and not self._declarations.knows_computed()
            was_streamed = column.name in self._raw.state.shards[layout.shard].filled_fields
            return replace(_LISTED, may_be_computed=True) if is_open and not was_streamed else None
        if not self._may_omit_values(layout.shard):
            return None
        schema = self._raw.schema(layout.schema_id)
        declared = self._declarations.column(layout.source_names[name], name)
        if not layout.described and not declared:
            if column.declared.startswith(UNKNOWN):
                return None
            declared = column
        if (how := unmarked(schema, column.name, declared, self._table.debezium)) is None:
            return None
        # A hash says nothing of the value's size.
        inline_bytes = 0 if column.name in layout.hidden else self._inline_bytes(layout, column, how)
        return NullRule(
            how=how,
            not_null=layout.described and not column.nullable,
            inline_bytes=inline_bytes,
            is_array=bool(column.type.item),
            flattened=self._declarations.is_flattened(layout.shard),
        )

    def may_hold_placeholder(self, layout: Layout) -> bool:
        """False where lists alone have made rows partial, which spares the search for each text's earlier value."""
        return not self._may_log_only_changes(layout.shard) or self._may_have_listed(layout.shard, WITH_PLACEHOLDER)

    def _may_have_listed(self, shard_name: str, field: str) -> bool:
        """Ingest notes the lists only if the records name their connector."""
        shard = self._raw.state.shards[shard_name]
        return shard.dialect is None or field in shard.listed_fields

    def _may_log_only_changes(self, shard: str) -> bool:
        current = self._declarations.current
        dialect = self._declarations.connector(shard).dialect or (current.dialect if current else None)
        return connector_for(dialect).source_block.may_log_only_changes

    def _may_omit_values(self, shard: str) -> bool:
        """A flattened record need not say which database it is from, but then `ddl` may."""
        current = self._declarations.current
        by_definition = connector_for(current.dialect if current else None)
        return self._declarations.connector(shard).omits_unchanged_values and by_definition.omits_unchanged_values

    def _inline_bytes(self, layout: Layout, column: Column, how: Unmarked) -> int:
        """The size up to which a value of the column cannot have been stored out of line.

        PostgreSQL moves the largest value out first. So if this one went, the row was too long even with every other
        value of variable length cut down to this one's size.
        """
        others = [own for own in layout.columns.values() if own is not column]
        if column.wire != "geometry" and how != "numeric" and any(own.wire == "geometry" for own in others):
            return ALWAYS_INLINE_BYTES  # A geometry is the exception: all other values go before it.
        fixed = sum(own.type.kind in _FIXED_BYTES for own in others)
        # The columns that the connector or a mask leaves out are in the row too.
        current = self._declarations.current
        count = max(len(layout.columns) + len(layout.hidden), len(current.definition.columns) if current else 0)
        room = (_PAGE_BYTES if how == "numeric" else _ROW_BYTES) - 8 * fixed
        return max(ALWAYS_INLINE_BYTES, room // (count - fixed))


def null_is_in_doubt(sql: Dialect, type: Type, rules: list[NullRule], earlier: str, known: str, moved: str) -> str:
    """The SQL condition under which a null may stand for an unchanged value. The last three arguments are SQL.

    `earlier` is the key's last value, if that is `known`. `moved` says that an update of the key lost it.
    """
    without_earlier = "true"
    if all(rule.how != "certain" for rule in rules):
        without_earlier = "false"
    elif all(rule.flattened for rule in rules):
        without_earlier = f"coalesce({moved}, false)"
    return f"CASE WHEN {known} THEN {_may_be_out_of_line(sql, earlier, type, rules)} ELSE {without_earlier} END"


def _may_be_out_of_line(sql: Dialect, value: str, type: Type, rules: list[NullRule]) -> str:
    """The condition on an earlier value of the published type. Its size in the database is estimated from above."""
    if type.item and type.item.kind in ("text", "numeric"):
        text = sql.joined_items.format(value)
        size = f"{_ARRAY_HEADER_BYTES} + {sql.item_count.format(value)} * {_SHORT_ITEM_BYTES} + length({text})"
    elif type.item:
        each = _ROW_BYTES if type.item.kind == "binary" else _FIXED_BYTES.get(type.item.kind, _SHORT_ITEM_BYTES)
        text, size = "", f"{_ARRAY_HEADER_BYTES} + CAST({sql.item_count.format(value)} AS BIGINT) * {each}"
    elif type.kind == "binary":
        text, size = "", f"8 + length({sql.to_hex.format(value)}) / 2"
    elif type.kind in ("text", "numeric"):
        # As text, an array's item may take a quarter of its bytes, and a vector's or a sparse one's over half.
        if any(rule.is_array for rule in rules):
            factor = "* 4"
        elif type.kind == "numeric":
            factor = "/ 2"
        else:
            factor = "* 2"
        text, size = value, f"{_ARRAY_HEADER_BYTES} + length({value}) {factor}"
    else:
        return "false"  # `types` has made a number of it, which so large a value would not have fitted.
    condition = f"{size} > {min(rule.inline_bytes for rule in rules)}"
    if text and all(rule.how == "strings" for rule in rules):
        # Strings that can only be text would have had a placeholder.
        numbers, hex_digits = (
            f"translate({text}, '{signs}', '') = ''" for signs in (_NUMBER_SIGNS, _NUMBER_SIGNS + "bcde")
        )
        condition += f" AND ({numbers} OR ({hex_digits} AND {text} LIKE '%:%'))"
    return f"coalesce({condition}, false)"
