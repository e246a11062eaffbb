"""Finds the updates whose document is of a later moment, and sets it back where the batch has the values.

By default the connector looks a document up when it reads the update. No record names that mode, but two things show
it: a document that contradicts its own `updateDescription`, and an update whose result an earlier record had already.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from lakefeed.connectors.mongodb import flattened
from lakefeed.connectors.mongodb.documents import DOCUMENT, id_text, parse, text_of
from lakefeed.debezium.reshaper import Change, Moments

_COMPARED_WRAPPERS = {"$numberLong", "$numberDecimal", "$date", "$oid"}
_ABSENT, _UNKNOWN = object(), object()
_INT32 = range(-(1 << 31), 1 << 31)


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


_Others = list[_Event | None]  # other changes of a document, the nearest first; None for one without a document

_read_source, _read_time = msgspec.json.Decoder(_Source).decode, msgspec.json.Decoder(int).decode
_read_description = msgspec.json.Decoder(_Description | None).decode


def read_too_late(changes: Sequence[Change], moments: Moments) -> dict[int, str | None]:
    """By their indexes, the updates that would put later values at one of the `moments`, and their own documents.

    Each has a later change of its document, in this batch or still to come. None stands for an unknown document.
    """
    contradicted, overtaken, looks_up = set(), set(), False
    waiting: dict[bytes, _Event] = {}  # by key, its latest update, if a moment passed before that was read
    events = list(_events(changes))
    for event in events:
        key = msgspec.json.encode(changes[event.at].key) if waiting else b""
        if (last := waiting.pop(key, None)) and last.source_ms < event.source_ms:
            looks_up |= last.document == event.document and _changes_something(changes[event.at], event)
            if event.source_ms <= last.read_ms and moments.part(last.source_ms, event.source_ms):
                overtaken.add(last.at)
        if event.description and moments.part(event.source_ms, event.read_ms):
            waiting[msgspec.json.encode(changes[event.at].key)] = event
            if _contradicts(event.description, event.document):
                contradicted.add(event.at)
    around = _around(changes, events, overtaken) if overtaken and not moments.every_change else []
    if not (looks_up or contradicted or any(_foresees(event, later) for event, _, later in around)):
        return {}
    found: dict[int, str | None] = dict.fromkeys(contradicted | overtaken)
    for event, earlier, later in around:
        with suppress(ValueError, AttributeError):
            found[event.at] = _set_back(event, earlier, later, moments)
    return found


def _around(changes: Sequence[Change], events: list[_Event], chosen: set[int]) -> list[tuple[_Event, _Others, _Others]]:
    """Each chosen event with the earlier changes of its document, and the later ones other than deletes."""
    by_key: dict[bytes, list[int]] = {}
    for at, change in enumerate(changes):
        by_key.setdefault(msgspec.json.encode(change.key), []).append(at)
    event_at, found = {event.at: event for event in events}, []
    for at in chosen:
        own = by_key[msgspec.json.encode(changes[at].key)]
        earlier = [event_at.get(other) for other in reversed(own) if other < at]
        later = [event_at.get(other) for other in own if other > at and changes[other].envelope["after"]]
        found.append((event_at[at], earlier, later))
    return found


def _set_back(event: _Event, earlier: _Others, later: _Others, moments: Moments) -> str | None:
    """The document of a day's last update, with the members that later ones wrote as they were before."""
    assert event.description
    if (following := later[0]) and following.description and not _contradicts(event.description, event.document):
        own = following.description
        is_kept = all(_member(parse(following.document), path) is not _ABSENT for path in _written(own))
        if (
            is_kept
            and _contradicts(own, event.document)
            and not _contradicts(own, following.document)
            and not _foresees(event, later)
        ):
            return event.document  # It was looked up before the next change.
    paths: set[str] = set()
    for other in later:
        if other and other.source_ms > event.read_ms:
            break
        if not (other and other.description and (written := _written(other.description))):
            return None
        if other.description.removedFields or other.description.truncatedArrays:
            return None  # The members' order is lost.
        paths.update(written)
    document = parse(event.document)
    if _contradicts(event.description, event.document) and not _shows_only(later, event, document):
        return None
    for path in sorted(paths, key=len, reverse=True):  # Inner members go before those that hold them.
        if not _put(document, path, _value_before(path, _member(document, path), event, earlier, moments)):
            return None
    return text_of(document)


def _shows_only(later: _Others, event: _Event, document: Any) -> bool:
    """Whether the looked-up document is the result of one of the `later` changes, and not of one still to come."""
    assert event.description
    values = _written(event.description)
    for other in later:
        if not (other and other.description):
            break
        values |= _written(other.description)
        if not _differs(values, document):
            return True
    return False


def _written(description: _Description) -> dict[str, Any]:
    return dict.fromkeys(description.removedFields or (), _ABSENT) | dict(parse(description.updatedFields or "{}"))


def _value_before(path: str, present: Any, event: _Event, earlier: _Others, moments: Moments) -> Any:
    """As the last change up to `event` wrote it, or as a document has it that was read in time."""
    for own in (event, *earlier):
        if own is None:
            break
        if own is not event and not (own.description and moments.part(own.source_ms, own.read_ms)):
            return _member(parse(own.document), path)
        assert own.description
        written = _written(own.description)
        if path in written:
            return _with_type_of(present, written[path])
        if _overlaps(path, written) or own.description.truncatedArrays or not written:
            break
    return _UNKNOWN


def _with_type_of(present: Any, value: Any) -> Any:
    """`updatedFields` writes int32 and int64 alike, so an integer takes the type that its member has later."""
    if type(value) is not int:
        return value if _is_single(value) else _UNKNOWN
    if value not in _INT32 or (isinstance(present, dict) and int(present.get("$numberLong", _INT32.stop)) in _INT32):
        return {"$numberLong": str(value)}
    return value if type(present) is int else _UNKNOWN


def _put(document: Any, path: str, value: Any) -> bool:
    """False if the value is unknown, or has no place."""
    outer, _, name = path.rpartition(".")
    parent = _member(document, outer) if outer else document
    if value is _UNKNOWN or parent is _ABSENT or (isinstance(parent, dict) and any("." in own for own in parent)):
        return False
    if _member(document, path) is _ABSENT:
        return value is _ABSENT
    if value is not _ABSENT:
        parent[int(name) if isinstance(parent, list) else name] = value
    elif isinstance(parent, list):
        del parent[int(name) :]
    else:
        del parent[name]
    return True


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


def _foresees(event: _Event, later: _Others) -> bool:
    """Whether the document has a value that a later update is the first to change it to.

    MongoDB lists no member that stays as it was. But a change from int32 to int64 looks like that, and does not count.
    """
    with suppress(ValueError, AttributeError):
        document, touched = parse(event.document), set[str]()
        for other in later:
            if not (other and other.description and other.source_ms <= event.read_ms):
                break
            written = _written(other.description)
            for path, value in written.items():
                found = _member(document, path)
                if _ABSENT in (found, value) or not _is_single(value) or _overlaps(path, touched):
                    continue
                spellings = [value, {"$numberLong": str(value)}] if type(value) is int else [value]
                is_retyped = (now := _member(parse(other.document), path)) in spellings and now != found
                if text_of(found) in map(text_of, spellings) and not is_retyped:
                    return True
            if other.description.truncatedArrays:
                break
            touched.update(written)
    return False


def _overlaps(path: str, others: Iterable[str]) -> bool:
    return any(f"{path}.".startswith(f"{other}.") or other.startswith(f"{path}.") for other in others)


def _contradicts(description: _Description, text: str) -> bool:
    """Only a single value counts, since the connector may filter a nested one differently in the two."""
    with suppress(ValueError, AttributeError):
        return _differs(_written(description), parse(text))
    return False


def _differs(written: dict[str, Any], document: Any) -> bool:
    return any(
        value is _ABSENT or (_is_single(value) and id_text(found) != id_text(value))
        for path, value in written.items()
        if (found := _member(document, path)) is not _ABSENT
    )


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
