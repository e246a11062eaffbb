"""The types whose text in an export from Oracle differs from Debezium's."""

import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.connectors.export_text import Respelling, cell_by_cell

_YEAR_TO_MONTH = re.compile(r"([-+]?)(\d+)-(\d+)")
_DAY_TO_SECOND = re.compile(r"([-+]?)(\d+) (\d+):(\d+):(\d+(?:\.\d*)?)")


def _iso_interval(cell: bytes) -> str:
    """As `interval.handling.mode=string` spells it: each part has the sign."""
    text = cell.decode().strip()
    if text.startswith("P") and "DT" in text:
        return text
    if not (found := _YEAR_TO_MONTH.fullmatch(text) or _DAY_TO_SECOND.fullmatch(text)):
        raise ValueError("not an interval")
    sign, *numbers = found.groups()
    numbers = [*numbers, *"0000"] if found.re is _YEAR_TO_MONTH else [*"00", *numbers]
    parts = (Decimal(sign + number).normalize() + 0 for number in numbers)  # Adding 0 turns -0 into 0.
    return "P{:f}Y{:f}M{:f}DT{:f}H{:f}M{:f}S".format(*parts)


def _empty_as_null(cells: pa.Array) -> pa.Array:
    """Oracle has no empty text, and its tools write NULL as one."""
    return pc.if_else(pc.equal(pc.binary_length(cells), 0), None, cells)


RESPELLINGS: dict[str, Respelling] = {
    "interval": lambda cells: cell_by_cell(_iso_interval)(_empty_as_null(cells)),
    **dict.fromkeys(("char", "varchar2", "rowid"), _empty_as_null),
}
