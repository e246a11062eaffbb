"""Binary and BIT columns, which every program writes in its own way."""

import base64
import re

import pyarrow as pa

from lakefeed.exports.options import BadValue, ExportOptions
from lakefeed.model.literals import bits_value
from lakefeed.model.types import Column

_MARKED_HEX = re.compile(rb"(?:\\x|0x)[0-9a-fA-F]*")
_MARKED_BASE64 = re.compile(rb"base64:type\d+:")  # MySQL's JSON_OBJECT
_MAYBE_ENCODED = re.compile(rb"[A-Za-z0-9+/][A-Za-z0-9+/=\r\n]*")


class BinaryReader:
    """The column's first values settle its form, and all later ones must have that form."""

    def __init__(self, column: Column, options: ExportOptions) -> None:
        self._type, self._nullable, self._options = column.type.element, column.nullable, options
        self._form: str | None = None

    def read(self, cells: pa.Array) -> pa.Array:
        values: list[bytes | None] = cells.to_pylist()
        if self._form is None and (filled := [value for value in values if value]):
            self._form = self._form_of(filled)
        if self._form == "hex" and self._nullable and not self._options.binary and b"0x" in values:
            cause = "may be empty or NULL, which MariaDB's --binary-as-hex writes alike"
            raise BadValue(cause, "Export without that flag, or add --binary hex if it is empty.")
        return pa.array([value and self._bytes(value) for value in values], pa.binary())

    def _form_of(self, values: list[bytes]) -> str:
        bits, stated = self._type.precision, self._options.binary
        if stated is None or (stated == "number" and not bits):
            if all(map(_MARKED_HEX.fullmatch, values)):
                return "hex"
            if all(map(_MARKED_BASE64.match, values)):
                return "base64"
            if bits and all(len(value) == bits and not value.strip(b"01") for value in values):
                return "digits"
            if any(map(_MARKED_HEX.fullmatch, values)) or all(map(_MAYBE_ENCODED.fullmatch, values)):
                choices = "raw, hex, base64 or number" if bits else "raw, hex or base64"
                raise BadValue("may be the bytes themselves or an encoding of them", f"Add --binary {choices}.")
            stated = "raw"
        if stated == "raw" and self._options.recoded:
            raise BadValue("is raw bytes, which --encoding would change", "Export as UTF-8, or the column as hex.")
        return stated

    def _bytes(self, value: bytes) -> bytes:
        if self._form in ("digits", "number"):
            return bits_value(int(value, 2 if self._form == "digits" else 10), self._type)
        if self._form == "hex":
            digits = re.sub(r"^(\\x|0x)", "", value.decode())
            if self._type.precision and len(digits) % 2:  # A BIT value is a number, so it may lack a leading zero.
                digits = "0" + digits
            value = bytes.fromhex(digits)
        elif self._form == "base64":
            value = base64.b64decode(b"".join(_MARKED_BASE64.sub(b"", value).split()), validate=True)
        return bits_value(int.from_bytes(value), self._type) if self._type.precision else value
