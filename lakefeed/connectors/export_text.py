"""Values kept as text, which a database's export tools spell in one way and Debezium in another."""

import struct
from collections.abc import Callable

import pyarrow as pa

# From an array of an export's cells to one of the same values as Debezium writes them. Raises ValueError.
Respelling = Callable[[pa.Array], pa.Array]

_SIMPLE_SHAPES = ("point", "linestring", "polygon")
GEOMETRY_TYPES = frozenset(
    ["geometry", "geography", "geometrycollection", *_SIMPLE_SHAPES, *(f"multi{shape}" for shape in _SIMPLE_SHAPES)]
)
_EWKB_HAS_SRID = 0x20


def cell_by_cell(respell: Callable[[bytes], str]) -> Respelling:
    def respell_all(cells: pa.Array) -> pa.Array:
        return pa.array([None if cell is None else respell(cell).encode() for cell in cells.to_pylist()], pa.binary())

    return respell_all


@cell_by_cell
def geometries_as_streamed(cell: bytes) -> str:
    """The lake holds a geometry as [SRID=n;]hex. Each form that exports have can be told from its first bytes."""
    if cell.startswith(b"0x") or b"\0" in cell:  # four bytes of SRID and then WKB, as MySQL has it
        data = bytes.fromhex(cell[2:].decode()) if cell.startswith(b"0x") else cell
        srid, wkb = int.from_bytes(data[:4], "little"), data[4:]
    elif cell.startswith(b"("):  # a point as (x,y)
        x, y = map(float, cell.strip(b"()").split(b","))
        srid, wkb = 0, struct.pack("<BIdd", 1, 1, x, y)
    elif cell.startswith(b"SRID="):
        return cell.decode()
    else:  # extended WKB in hex, as PostGIS has it
        wkb = bytes.fromhex(cell.decode())
        srid = int.from_bytes(wkb[5:9], "little") if len(wkb) > 8 and wkb[4] & _EWKB_HAS_SRID else 0
    return f"SRID={srid};{wkb.hex()}" if srid else wkb.hex()
