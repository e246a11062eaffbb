"""Finds the updates whose document is of a later moment.

By default the connector looks a document up when it reads the update. No record names that mode, but two things show
it: a document that contradicts its own `updateDescription`, and an update that leaves the document as the record before
it had it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from lakefeed.connectors.mongodb import flattened
from lakefeed.connectors.mongodb.documents import DOCUMENT, id_text, parse
from lakefeed.debezium.reshaper import Change, Moments

_COMPARED_WRAPPERS = {"$numberLong", "$numberDecimal", "$date", "$oid"}
_ABSENT = object()


class _Source(msgspec.Struct):
    ts_ms: int


class _Description(msgspec.Struct):
    updatedFields: str | None = None
    removedFields: list[str] | None = None
    truncatedArrays: list[Any] | None = None


class _Event(NamedTuple):
    at: int  # its index among the changes
    source_ms: int
    read_ms: int
    document: str
    description: _Description | None  # None unless it may have been looked up


_read_source, _read_time = msgspec.json.Decoder(_Source).decode, msgspec.json.Decoder(int).decode
_read_description = msgspec.json.Decoder(_Description | None).decode


def read_too_late(changes: Sequence[Change], moments: Moments) -> set[int]:
    """The indexes of the updates that would put later values at one of the `moments`.

    Each has a later change of its document, in this batch or still to come.
    """
    contradicted, overtaken, looks_up = set(), set(), False
    waiting: dict[bytes, _Event] = {}  # by key, its latest update, if a moment passed before that was read
    for event in _events(changes):
        key = msgspec.json.encode(changes[event.at].key) if waiting else b""
        if (last := waiting.pop(key, None)) and last.source_ms < event.source_ms:
            looks_up |= last.document == event.document and _changes_something(changes[event.at], event)
            if event.source_ms <= last.read_ms and moments.part(last.source_ms, event.source_ms):
                overtaken.add(last.at)
        if event.description and moments.part(event.source_ms, event.read_ms):
            waiting[msgspec.json.encode(changes[event.at].key)] = event
            if _contradicts(event.description, event.document):
                contradicted.add(event.at)
    return contradicted | overtaken if looks_up or contradicted else set()


def _events(changes: Sequence[Change]) -> Iterator[_Event]:
    """The inserts and updates that have a document and both their times."""
    for at, (_, envelope) in enumerate(changes):
        op = bytes(envelope.get("op", b""))
        if op in (b'"c"', b'"u"') and envelope["after"] and envelope["after"][DOCUMENT].startswith("{"):
            try:
                times = _read_source(envelope["source"]).ts_ms, _read_time(envelope["ts_ms"])
                description = _read_description(envelope.get("updateDescription", b"null"))
            except (KeyError, msgspec.DecodeError):
                continue
            if op == b'"u"' and flattened.is_rewritten(envelope):
                description = _Description()
            yield _Event(at, *times, envelope["after"][DOCUMENT], description)


def _changes_something(change: Change, event: _Event) -> bool:
    """An update of members that the connector leaves out does not."""
    if flattened.is_rewritten(change.envelope):
        return True
    own = event.description
    return bool(own and (own.updatedFields not in (None, "{}") or own.removedFields or own.truncatedArrays))


def _contradicts(description: _Description, text: str) -> bool:
    """Only a single value counts, since the connector may filter a nested one differently in the two."""
    with suppress(ValueError, AttributeError):
        document = parse(text)
        for path, value in parse(description.updatedFields or "{}").items():
            found = _member(document, path)
            if found is not _ABSENT and _is_single(value) and id_text(found) != id_text(value):
                return True
        return any(_member(document, path) is not _ABSENT for path in description.removedFields or ())
    return False


def _is_single(value: Any) -> bool:
    if isinstance(value, dict):
        return len(value) == 1 and value.keys() <= _COMPARED_WRAPPERS
    return not isinstance(value, list)


def _member(value: Any, path: str) -> Any:
    """Also absent where a name has a dot, since the path may then mean another member."""
    for name in path.split("."):
        if isinstance(value, list) and name.isdecimal() and int(name) < len(value):
            value = value[int(name)]
        elif isinstance(value, dict) and name in value and not any("." in own for own in value):
            value = value[name]
        else:
            return _ABSENT
    return value
