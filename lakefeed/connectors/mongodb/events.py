"""Turns the connector's events into changes of rows `{_id, document}`.

An event has the document as a string of Extended JSON, and its key is `{"id": <the same of _id>}`.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import msgspec

from lakefeed.connectors.mongodb import flattened
from lakefeed.connectors.mongodb.documents import (
    DOCUMENT,
    ID,
    document_text,
    id_text,
    is_object_id,
    is_respelled,
    parse,
)
from lakefeed.connectors.mongodb.lookups import read_too_late
from lakefeed.debezium.formats.framing import Unusable, members
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.debezium.reshaper import Change, Members, Message, Moments, Reshaper
from lakefeed.debezium.schemas import DOCUMENT_SCHEMA, ConnectSchema
from lakefeed.debezium.source_block import RESPELLED

POST_IMAGES_FIX = (
    "Set capture.mode=change_streams_update_full and capture.mode.full.update.type=post_image on the connector, "
    "and enable changeStreamPreAndPostImages on the collection."
)
BAD_DOCUMENT = "the document is not valid Extended JSON"
BAD_KEY = "the message key does not hold a document's id"
UNCLEAR_KEY = "a tombstone's id may be a string or not, as no earlier record shows whether the topic is flattened"

_NULL = msgspec.Raw(b"null")
_READ_ERRORS = (ValueError, TypeError, KeyError, AttributeError, RecursionError)
# The keys of ObjectIds and integers, which need no parsing.
_USUAL_KEY = re.compile(rb'\{"id":"(?:\{\\"\$oid\\": \\"([0-9a-f]{24})\\"\}|([1-9][0-9]{0,17}))"\}')
_decode = msgspec.json.Decoder().decode


class DocumentReshaper(Reshaper):
    envelope_starts: ClassVar[tuple[bytes, ...]] = (
        b'{"before":"',
        b'{"before":null,"after":"',
        b'{"before":null,"after":null',
    )
    key_fields: ClassVar[list[ConnectSchema]] = [{"type": "string", "optional": False, "field": ID}]
    row_fields: ClassVar[list[ConnectSchema]] = [
        *key_fields,
        {"type": "string", "optional": False, "field": DOCUMENT, "name": DOCUMENT_SCHEMA},
    ]

    def __init__(self, settings: dict[str, str]) -> None:
        super().__init__(settings)
        self._unknown_document = Placeholder(settings).text

    @classmethod
    def is_flattened(cls, row: Members, key: bytes | None) -> bool:
        return flattened.is_flattened(row, key)

    @classmethod
    def own_members(cls, row: Members) -> Collection[str]:
        return flattened.own_members(row)

    def change(self, envelope: Members, fields: list[ConnectSchema], key: Message) -> Change:
        """An update that lacks its document has the placeholder. A later change of its key usually replaces it."""
        op, after = bytes(envelope.get("op", _NULL)), envelope.get("after", _NULL)
        try:
            sent = _decode(after)
            is_flattened = not isinstance(sent, str) and flattened.is_rewritten(envelope)
            if sent is None or op == b'"d"':
                document = None
            elif is_flattened:
                document = flattened.document(sent, fields, op, self.settings)
            else:
                document = document_text(sent)
        except _READ_ERRORS:
            raise Unusable(BAD_DOCUMENT) from None
        if document and document[0] != "{":
            raise Unusable(BAD_DOCUMENT)
        row_key = _key_or_own_id(key, is_flattened, document)
        row = None
        if document or op == b'"u"':
            row = {ID: row_key[ID], DOCUMENT: document or self._unknown_document}
        if _has_respelled_id(key, is_flattened) and (source := members(bytes(envelope["source"]))):
            envelope["source"] = msgspec.Raw(msgspec.json.encode({RESPELLED: True, **source}))
        return Change(row_key, {**envelope, "before": None, "after": row})

    def finish(self, changes: Sequence[Change], moments: Moments | None) -> None:
        """A document that is of a later moment than its update is set back, or else counts as lacking."""
        if moments and self.settings.get("capture.mode.full.update.type", "").lower() != "post_image":
            for at, restored in read_too_late(changes, moments).items():
                changes[at].envelope["after"][DOCUMENT] = restored or self._unknown_document
        for change in changes:
            change.envelope.pop("updateDescription", None)

    def deleted_key(self, key: Message, flattened: bool | None) -> dict[str, Any]:
        """Flattening writes the string "1" as the connector writes the number 1."""
        readings = _readings(key)
        if key.fields:  # Only flattening makes the field optional.
            flattened = bool(key.fields[0].get("optional"))
        elif flattened is None and False in readings and _decode(key.body)["id"].startswith(('{"', '"')):
            flattened = False
        if flattened in readings:
            return readings[bool(flattened)]
        if len(readings) == 1:
            return readings.popitem()[1]
        raise Unusable(UNCLEAR_KEY if readings else BAD_KEY)

    def possible_keys(self, message: Message, is_value: bool) -> Iterator[dict[str, Any]]:
        if not is_value:
            yield from _readings(message).values()
            return
        parts = members(message.body)
        try:
            if ID in parts:
                yield {ID: flattened.id_of(parts[ID], message.fields, ID)}
            for image in () if ID in parts else ("before", "after"):
                if sent := _decode(parts.get(image, _NULL)):
                    yield {ID: id_text(parse(sent)[ID])}
        except _READ_ERRORS:
            raise Unusable(BAD_DOCUMENT) from None


def _key_or_own_id(key: Message, is_flattened: bool, document: str | None) -> dict[str, Any]:
    """The document's own `_id` serves where the key was replaced, as it is in `mode: append`."""
    try:
        return _key(key, is_flattened)
    except _READ_ERRORS:
        with suppress(*_READ_ERRORS):
            own = parse(document or "")[ID]
            return {ID: own if is_flattened and is_object_id(own) else id_text(own)}
        raise Unusable(BAD_KEY) from None


def _key(key: Message, is_flattened: bool) -> dict[str, Any]:
    """It keeps the member that a topic router adds."""
    if not is_flattened and (usual := _USUAL_KEY.fullmatch(key.body)):
        return {ID: (usual[1] or usual[2]).decode()}
    parts = _decode(key.body)
    if is_flattened:
        return flattened.key(parts, key.fields)
    return {ID: id_text(parse(parts.pop("id"))), **parts}


def _has_respelled_id(key: Message, is_flattened: bool) -> bool:
    if _USUAL_KEY.fullmatch(key.body):
        return False
    with suppress(*_READ_ERRORS):
        sent = _decode(key.body)["id"]
        return is_respelled(flattened.typed_member(sent, key.fields, "id") if is_flattened else parse(sent))
    return False


def _readings(key: Message) -> dict[bool, dict[str, Any]]:
    """What the key is if its record was flattened, and if it was not. One that it cannot be is left out."""
    readings = {}
    for is_flattened in (False, True):
        with suppress(*_READ_ERRORS):
            readings[is_flattened] = _key(key, is_flattened)
    return readings
