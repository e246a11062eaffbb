"""Rows as DynamoDB items."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Context, Decimal, InvalidOperation
from typing import Any

import pyarrow as pa

from lakefeed.config.targets import DynamoDB
from lakefeed.errors import UsageError
from lakefeed.model import values
from lakefeed.model.values import Convert
from lakefeed.replicate.targets.base import EXPIRES, TargetLayout, TargetRow, UnfitForTarget, converted

Value = dict[str, Any]  # {"S": "text"}
Item = dict[str, Value]

MAX_ITEM_BYTES = 400 * 1024
_MAX_KEY_BYTES = (2048, 1024)  # partition key, sort key
_DIGITS = Context(prec=38)
_NULL = {"NULL": True}


@dataclass(slots=True)
class DynamoPayload:
    item: Item
    objects: dict[str, bytes] = field(default_factory=dict)  # offloaded values, by S3 key


@dataclass(frozen=True)
class KeyPart:
    """The partition key or the sort key. Several columns are joined into one text."""

    attribute: str
    columns: Sequence[str]
    type: str  # S, N or B


def key_parts(settings: DynamoDB, layout: TargetLayout) -> list[KeyPart]:
    parts = []
    for columns, chosen, joined in (
        (layout.partition_key, settings.partition_attribute, "pk"),
        (layout.sort_key, settings.sort_attribute, "sk"),
    ):
        if len(columns) > 1:
            parts.append(KeyPart(chosen or joined, columns, "S"))
        elif columns:
            type = layout.schema.field(columns[0]).type
            parts.append(KeyPart(chosen or settings.attributes.get(columns[0], columns[0]), columns, _key_type(type)))
    return parts


def _key_type(type: pa.DataType) -> str:
    if values.is_number(type):
        return "N"
    return "B" if values.is_binary(type) else "S"


class ItemKeys:
    """Turns an item's key into the ledger's text, and back."""

    def __init__(self, settings: DynamoDB, parts: Sequence[KeyPart]) -> None:
        self._settings, self._parts = settings, parts

    def key_text(self, item: Item) -> str:
        return json.dumps([_comparable(item[part.attribute])[1] for part in self._parts], ensure_ascii=False)

    def key(self, text: str) -> Item:
        return {
            part.attribute: {part.type: bytes.fromhex(value) if part.type == "B" else value}
            for part, value in zip(self._parts, json.loads(text), strict=True)
        }

    def offload_folder(self, key: str) -> tuple[str, str]:
        """The bucket and the prefix of a row's offloaded values."""
        assert self._settings.offload
        bucket, _, prefix = self._settings.offload.to.removeprefix("s3://").partition("/")
        row = hashlib.sha256(key.encode()).hexdigest()[:32]
        return bucket, f"{prefix.rstrip('/')}/{self._settings.table}/{row}/".lstrip("/")


class ItemEncoder(ItemKeys):
    """Checks the settings against the layout, and turns the layout's rows into items."""

    def __init__(self, settings: DynamoDB, layout: TargetLayout, parts: Sequence[KeyPart]) -> None:
        super().__init__(settings, parts)
        self._layout = layout
        offloaded = settings.offload.columns if settings.offload else []
        layout.require("attributes", list(settings.attributes))
        layout.require("sets", settings.sets)
        layout.require("compress", settings.compress)
        layout.require("offload.columns", offloaded)
        keys = {part.columns[0] for part in parts if len(part.columns) == 1}
        if clash := keys & {*settings.compress, *offloaded}:
            raise UsageError(f"The key column {clash.pop()!r} cannot be compressed or offloaded.")
        self._attributes = {n: settings.attributes.get(n, n) for n in layout.schema.names if n not in keys}
        names = [part.attribute for part in parts] + list(self._attributes.values())
        names += [settings.ttl.attribute] if settings.ttl and not self._ttl_replaces_column() else []
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise UsageError(
                f"Two attributes would be named {twice!r}.",
                "Rename one with `attributes`, `partition_attribute`, `sort_attribute` or `ttl.attribute`.",
            )
        self._encoders = {name: self._encoder(name) for name in self._attributes}
        self._offloadable = {name: self._attributes[name] for name in offloaded or self._attributes}
        self._compressed = {self._attributes[name] for name in settings.compress}

    def keys(self, batch: pa.RecordBatch) -> list[TargetRow]:
        rows = [TargetRow(None, DynamoPayload({})) for _ in range(batch.num_rows)]
        for part, limit in zip(self._parts, _MAX_KEY_BYTES, strict=False):
            for row, value in zip(rows, self._key_values(part, batch, rows), strict=True):
                if value is None or not 0 < _size({part.type: value}) <= limit:
                    row.error = row.error or f"{part.attribute}: a key cannot be null, empty or over {limit} bytes"
                row.payload.item[part.attribute] = {part.type: value}
        for row in rows:
            row.key = None if row.error else self.key_text(row.payload.item)
        return rows

    def encode(self, batch: pa.RecordBatch) -> list[TargetRow]:
        rows = self.keys(batch)
        columns = [(name, attribute, self._encoders[name]) for name, attribute in self._attributes.items()]
        if self._settings.ttl and EXPIRES in batch.schema.names:
            columns.append((EXPIRES, self._settings.ttl.attribute, lambda seconds: {"N": str(seconds)}))
        for name, attribute, encode in columns:
            for row, value in zip(rows, converted(batch, name, encode, rows), strict=True):
                if value is not None:
                    row.payload.item[attribute] = value
        for at, row in enumerate(rows):
            if self._settings.offload and not row.error:
                self._offload(row, batch, at)
            if not row.error and _item_size(row.payload.item) > MAX_ITEM_BYTES:
                row.error = "the item is over DynamoDB's 400 KB; use `compress` or `offload`"
        return rows

    def cells(self, item: Item) -> dict[str, bytes]:
        # Another version of LZ4 may pack the same value into other bytes.
        plain = {name: _decompressed(value) if name in self._compressed else value for name, value in item.items()}
        return {name: repr(_comparable(value)).encode() for name, value in plain.items()}

    def _ttl_replaces_column(self) -> bool:
        ttl = self._settings.ttl
        return bool(ttl and self._attributes.get(ttl.column or "") == ttl.attribute)

    def _key_values(self, part: KeyPart, batch: pa.RecordBatch, rows: list[TargetRow]) -> list[Any]:
        texts = [values.as_text(self._layout.schema.field(name).type) for name in part.columns]
        if len(part.columns) == 1:
            convert: Convert = {"S": texts[0], "N": lambda value: _key_number(texts[0](value)), "B": bytes}[part.type]
            return converted(batch, part.columns[0], convert, rows)
        columns = [converted(batch, name, text, rows) for name, text in zip(part.columns, texts, strict=True)]
        separator = self._settings.separator
        escapes = str.maketrans({"\\": "\\\\", separator: "\\" + separator})
        return [
            None if None in pieces else separator.join(piece.translate(escapes) for piece in pieces)
            for pieces in zip(*columns, strict=True)
        ]

    def _encoder(self, name: str) -> Convert:
        type, numeric = self._layout.schema.field(name).type, self._layout.is_numeric_text(name)
        if name in self._settings.compress:
            compress, as_bytes = _lz4().compress, _as_bytes(type)
            return lambda value: {"B": compress(as_bytes(value))}
        if name in self._settings.sets:
            if not values.is_list(type):
                raise UsageError(f"`sets` names {name!r}, which is not an array.")
            element = _encoder(type.value_type, numeric)
            return lambda elements: _as_set([element(value) for value in elements])
        if self._settings.nested == "json" and pa.types.is_nested(type):
            text = values.as_text(type)
            return lambda value: {"S": text(value)}
        return _non_null_encoder(type, numeric)

    def _offload(self, row: TargetRow, batch: pa.RecordBatch, at: int) -> None:
        """Moves the values past the limit to S3, and then the largest until the item fits."""
        assert self._settings.offload and row.key
        item = row.payload.item
        sizes = {name: _size(item[attribute]) for name, attribute in self._offloadable.items() if attribute in item}
        for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if sizes[name] <= self._settings.offload.over and _item_size(item) <= MAX_ITEM_BYTES:
                break
            attribute = self._offloadable[name]
            body = item[attribute].get("B")
            if body is None:
                body = _as_bytes(batch.schema.field(name).type)(values.as_python(batch.column(name).slice(at, 1))[0])
            bucket, prefix = self.offload_folder(row.key)
            # Named by content, so that a reader of the old item never gets the new item's value.
            key = prefix + hashlib.sha256(body).hexdigest()
            row.payload.objects[key] = body
            item[attribute] = {"M": {"s3": {"S": f"s3://{bucket}/{key}"}}}


def _lz4() -> Any:
    try:
        import lz4.frame  # noqa: PLC0415 (needs the `dynamodb` extra)
    except ModuleNotFoundError:
        raise UsageError("`compress` needs the lz4 package.", "Install lakefeed[dynamodb].") from None
    return lz4.frame


def _decompressed(value: Value) -> Value:
    try:
        return {"LZ4": _lz4().decompress(value["B"]).hex()} if "B" in value else value
    except RuntimeError:
        return value


def _as_bytes(type: pa.DataType) -> Convert:
    text = values.as_text(type)
    return values.same if values.is_binary(type) else lambda value: text(value).encode()


def _number(text: str) -> Value:
    """A number, or its text if DynamoDB would refuse it: past 38 digits, out of range, NaN or infinite."""
    if len(text) <= _DIGITS.prec and text.lstrip("-").replace(".", "", 1).isdigit():
        return {"N": text}
    try:
        number = Decimal(text)
    except InvalidOperation:
        return {"S": text}
    if number.is_finite() and (not number or -130 <= number.adjusted() < 126) and _DIGITS.plus(number) == number:
        return {"N": str(number.normalize(_DIGITS))}
    return {"S": text}


def _key_number(text: str) -> Any:
    if "N" not in (number := _number(text)):
        raise UnfitForTarget("the key attribute is a number, and DynamoDB cannot hold this value as one")
    return number["N"]


def _encoder(type: pa.DataType, numeric: bool) -> Convert:
    encode = _non_null_encoder(type, numeric)
    return lambda value: _NULL if value is None else encode(value)


def _non_null_encoder(type: pa.DataType, numeric: bool) -> Convert:
    if pa.types.is_map(type):
        name, item = values.as_text(type.key_type), _encoder(type.item_type, False)
        return lambda pairs: {"M": {name(key): item(value) for key, value in pairs}}
    if values.is_list(type):
        element = _encoder(type.value_type, numeric)
        return lambda elements: {"L": [element(value) for value in elements]}
    if pa.types.is_struct(type):
        fields = [(field.name, _encoder(field.type, False)) for field in type]
        return lambda value: {"M": {key: encode(value[key]) for key, encode in fields}}
    if pa.types.is_boolean(type):
        return lambda value: {"BOOL": value}
    if values.is_binary(type):
        return lambda value: {"B": value}
    if pa.types.is_integer(type):
        return lambda value: {"N": str(value)}
    text = values.as_text(type)
    if numeric or values.is_number(type):
        return lambda value: _number(text(value))
    return lambda value: {"S": text(value)}


def _as_set(elements: list[Value]) -> Value:
    if not elements:
        return {"L": []}  # DynamoDB has no empty set.
    kind, *others = {kind for element in elements for kind in element}
    if others or kind not in ("S", "N", "B") or len({repr(_comparable(e)) for e in elements}) < len(elements):
        raise UnfitForTarget(
            "a set takes distinct texts, numbers or binary values, and no nulls; take the column out of `sets`"
        )
    return {f"{kind}S": [element[kind] for element in elements]}


def _comparable(value: Value) -> tuple[str, Any]:
    """One form for a value as written and as read back: DynamoDB trims numbers' zeros, and reorders sets and maps."""
    [(kind, content)] = value.items()
    if kind == "N":
        return kind, format(Decimal(content).normalize(_DIGITS) or Decimal(0), "f")
    if kind in ("SS", "NS", "BS"):
        return kind, sorted(_comparable({kind[0]: element}) for element in content)
    if kind == "L":
        return kind, [_comparable(element) for element in content]
    if kind == "M":
        return kind, [(name, _comparable(content[name])) for name in sorted(content)]
    return kind, content.hex() if kind == "B" else content


def request_size(request: Any) -> int:
    """At least the bytes that botocore sends for it: JSON in ASCII, where one letter can take twelve, and base64."""
    return len(json.dumps(request, default=lambda binary: base64.b64encode(binary).decode()))


def _item_size(item: Mapping[str, Value]) -> int:
    return sum(len(name.encode()) + _size(value) for name, value in item.items())


def _size(value: Value) -> int:
    """The bytes that DynamoDB counts for a value."""
    [(kind, content)] = value.items()
    if kind == "S":
        return len(content.encode())
    if kind == "N":
        return min(len(content), _DIGITS.prec) // 2 + 2
    if kind == "B":
        return len(content)
    if kind == "M":
        return 3 + len(content) + _item_size(content)
    if kind == "L":
        return 3 + len(content) + sum(map(_size, content))
    return sum(_size({kind[0]: element}) for element in content) if kind in ("SS", "NS", "BS") else 1
