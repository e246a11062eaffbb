"""Masks members of a MongoDB document, by their paths.

A path errs on the side of hiding. It ignores case, goes through arrays, and also matches a member whose own name has
the dots.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from lakefeed.config.documents import names_in

Digest = Callable[[str], str] | None  # None drops the member
Steps = tuple[str, ...]

_ELEMENT = re.compile(r"_[0-9]+")  # what flattening with `array.encoding=document` calls an array's element
_DELIMITER = r"(?:[^\w.]|_)+"  # any that `flatten.struct.delimiter` is likely to be. A dot is read as in a path.
_NEXT_STEP = f"(?:{_DELIMITER}[0-9]+)*{_DELIMITER}"
_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode


class DocumentMask:
    def __init__(self, digests: Mapping[str, Digest], flattened: bool = False) -> None:
        self.flattened = flattened  # whether the documents may come from flattened records
        self._rules = [(path, steps_of(path), digest) for path, digest in digests.items()]
        # `flatten.struct` joins the names on a member's way, and the numbers of the elements there.
        self._flattened = {
            path: re.compile(r"(_+[0-9]+)*_+".join(map(re.escape, steps)) + r"(_+[0-9]+)*", re.IGNORECASE)
            for path, steps, _ in self._rules
            if len(steps) > 1
        }
        self.seen: set[str] = set()  # the paths that some document has had

    def text(self, document: str) -> str:
        """All else keeps its spelling. Raises ValueError if it is not a JSON object."""
        members = _decode(document)
        if not isinstance(members, dict):
            raise ValueError("a document is not a JSON object")
        may_be_joined = self.flattened and not any(map(_is_nested, members.values()))
        names = set(members) if may_be_joined else set()
        for path, steps, digest in self._rules:
            found = _mask(members, steps, digest)
            if flattened := self._flattened.get(path):
                for name in list(filter(flattened.fullmatch, members)):
                    found |= _hide(members, name, digest)
            if may_be_joined:
                found |= _mask_joined(members, names, steps, digest, flattened)
            if found:
                self.seen.add(path)
        return _encode(members).decode()

    def column(self, documents: pa.ChunkedArray) -> pa.Array:
        return pa.array([text and self.text(text) for text in documents.to_pylist()], documents.type)


def steps_of(path: str) -> Steps:
    """Raises ValueError if it is no path."""
    return tuple(".".join(names_in(path)).lower().split("."))


def lies_within(inner: Sequence[str], outer: Sequence[str]) -> bool:
    """Whether, in some document, the steps `inner` lead to what `outer` leads to, or into it."""
    if not (inner and outer):
        return all(map(str.isdigit, outer))
    if inner[0] == outer[0]:
        return lies_within(inner[1:], outer[1:])
    if inner[0].isdigit() == outer[0].isdigit():
        return False
    return lies_within(inner[1:], outer) if inner[0].isdigit() else lies_within(inner, outer[1:])


def _is_nested(value: Any) -> bool:
    """`flatten.struct` leaves no such member."""
    return isinstance(value, dict) and not any(name.startswith("$") for name in value)


def _mask_joined(
    members: dict[str, Any], names: set[str], steps: Steps, digest: Digest, hidden: re.Pattern[str] | None
) -> bool:
    """For the names that `flatten.struct` may have joined, other than those that are `hidden` already.

    A name may end on the way, at an array. Or it goes on to an inner member, unless the outer one is among the
    document's own `names`.
    """
    found = False
    for name in list(members):
        if name.lower().startswith(steps[0]) and not (hidden and hidden.fullmatch(name)):
            rest, taken = name[len(steps[0]) :], 1
            while taken < len(steps) and (step := re.match(_NEXT_STEP + re.escape(steps[taken]), rest, re.IGNORECASE)):
                rest, taken = rest[step.end() :], taken + 1
            ends_here = not rest and taken > 1
            if taken < len(steps):
                found |= ends_here and _mask(members[name], steps[taken:], digest)
            elif ends_here or (re.match(_DELIMITER, rest) and name[: -len(rest)] not in names):
                found |= _hide(members, name, digest)
    return found


def _mask(value: Any, steps: Steps, digest: Digest) -> bool:
    """Changes `value`. True if it has something at these steps."""
    found = False
    if isinstance(value, dict):
        for name in list(value):
            if (lower := name.lower()).startswith(steps[0]):
                own = tuple(lower.split("."))
                if own[: len(steps)] == steps:
                    found |= _hide(value, name, digest)
                elif own == steps[: len(own)]:
                    found |= _mask(value[name], steps[len(own) :], digest)
            elif lower.startswith("_") and _ELEMENT.fullmatch(name):
                found |= _mask_element(value, name, name[1:], steps, digest)
    elif isinstance(value, list):
        for at in range(len(value)):
            found |= _mask_element(value, at, str(at), steps, digest)
    return found


def _mask_element(array: Any, at: int | str, number: str, steps: Steps, digest: Digest) -> bool:
    """A dropped element becomes null, as with $unset, so that the others keep their numbers."""
    if steps == (number,):
        array[at] = _hashed(array[at], digest) if digest else None
        return True
    found = steps[0] == number and _mask(array[at], steps[1:], digest)
    if isinstance(array[at], list) and steps[0].isdigit():
        return found  # The number is of this array, and not of those in it.
    return _mask(array[at], steps, digest) or found


def _hide(members: dict[str, Any], name: str, digest: Digest) -> bool:
    if digest is None:
        del members[name]
    else:
        members[name] = _hashed(members[name], digest)
    return True


def _hashed(value: Any, digest: Callable[[str], str]) -> Any:
    """A string, an integer or an ObjectId gets the hash that it gets in a column, so tables can be joined by it."""
    match value:
        case None:
            return None
        case list():
            return [_hashed(item, digest) for item in value]
        case str(text):
            return digest(text)
        case {"$numberLong": str(text)} | {"$oid": str(text)} if len(value) == 1:
            return digest(text)
    return digest(_encode(value).decode())
