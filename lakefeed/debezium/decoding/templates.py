"""What follows an envelope's two row images, its tail, differs from one envelope to the next in little but digits.

So one tail is parsed and becomes a template. Every tail that equals it but for digits has its members in the same
places, and is valid JSON too.
"""

import re
from collections.abc import Iterator

import msgspec
import numpy as np
from numpy.typing import NDArray

from lakefeed.debezium.decoding.parts import NUMBERS, SOURCE_NUMBERS, SOURCE_TEXTS
from lakefeed.debezium.formats.framing import Unusable, members
from lakefeed.model.arrays import Flags, Ints

Bytes = NDArray[np.uint8]

SOURCE = b',"source":{'
_MOST_BRACKETS = 8
_DIGITS = re.compile(rb"[0-9]+")
_FORMS = {
    "op": re.compile(rb'"[c-u]"'),
    "sequence": re.compile(rb'"\[(?:(?:null|\\"[0-9]{1,18}\\"),?)*\]"'),
    **dict.fromkeys(("stamped", *SOURCE_NUMBERS), re.compile(rb"[0-9]{1,18}")),
    **dict.fromkeys(SOURCE_TEXTS, re.compile(rb'".*"|true|false')),
}


class Template:
    """A tail fits if each of its bytes lies between `least` and `most`."""

    def __init__(self, least: Bytes, most: Bytes, source: str, op: int, numbers: dict[str, slice]) -> None:
        """`source` is as the parser would give it. `op` and `numbers` say where those are."""
        self.source, self.op = source, op
        self.numbers = np.array([NUMBERS.index(name) for name in numbers], np.int64)
        self._least, self._spread = least, most - least
        self._digits = [at for place in numbers.values() for at in range(place.start, place.stop)]
        self._powers = [10 ** np.arange(place.stop - place.start)[::-1] for place in numbers.values()]

    def fit(self, tails: Bytes) -> Flags:
        excess = tails - self._least
        return ~np.asarray(np.greater(excess, self._spread, out=excess.view(bool)).any(axis=1))

    def digits(self, tails: Bytes) -> Bytes:
        """A row for each digit of the `numbers`, and a column for each tail."""
        return np.asarray(tails.T[self._digits])

    def values(self, digits: Bytes) -> Iterator[Ints]:
        """Of each of the `numbers`."""
        start = 0
        for powers in self._powers:
            yield np.einsum("i,ij->j", powers, digits[start : start + len(powers)] - ord("0"))
            start += len(powers)


def template_of(tail: bytes) -> Template | None:
    """None for a tail with any oddity, which is the parser's to judge."""
    plain = tail.count(b"{") + tail.count(b"[") <= _MOST_BRACKETS
    if not (plain and tail.startswith(SOURCE)) or b"\\u" in tail or tail.decode(errors="ignore").encode() != tail:
        return None
    outer = _places(b"{" + tail[1:], 0)
    source = outer and _places(tail[outer["source"]], outer["source"].start)
    if not outer or not source or outer.keys() & {"before", "after"}:
        return None
    del outer["source"]
    wanted = {name: source.get(name) for name in _FORMS} | {"stamped": outer.get("ts_ms"), "op": outer.get("op")}
    read = {name: place for name, place in wanted.items() if place and tail[place] != b"null"}
    if "op" not in read or not all(_FORMS[name].fullmatch(tail[place]) for name, place in read.items()):
        return None
    texts = [_text(tail[read[name]]) if name in read else None for name in SOURCE_TEXTS]
    numbers = {name: read[name] for name in ("stamped", *SOURCE_NUMBERS) if name in read}
    numbers |= _in_sequence(tail, read["sequence"]) if "sequence" in read else {}
    least, most, op = np.frombuffer(tail, np.uint8).copy(), np.frombuffer(tail, np.uint8).copy(), read["op"].start + 1
    least[op], most[op] = b"cu"
    for place in [*outer.values(), *(place for name, place in source.items() if name not in SOURCE_TEXTS)]:
        _free_digits(least[place], most[place], tail[place])
    return Template(least, most, msgspec.json.encode(texts).decode(), op, numbers)


def _text(value: bytes) -> str:
    return str(msgspec.json.decode(value)) if value.startswith(b'"') else value.decode()


def _in_sequence(tail: bytes, place: slice) -> dict[str, slice]:
    found = [slice(*digits.span()) for digits in _DIGITS.finditer(tail, place.start, place.stop)]
    first = {"commit_lsn": found[0]} if tail[place].startswith(rb'"[\"') else {}
    return first | {"last_lsn": found[-1]} if found else {}


def _free_digits(least: Bytes, most: Bytes, value: bytes) -> None:
    """Lets the digits of a value vary, as far as it stays valid JSON."""
    for digits in _DIGITS.finditer(value):
        least[slice(*digits.span())], most[slice(*digits.span())] = b"09"
        if len(digits[0]) > 1 and not value.startswith(b'"') and not digits[0].startswith(b"0"):
            least[digits.start()] = ord("1")  # no number starts with a zero


def _places(text: bytes, start: int) -> dict[str, slice] | None:
    """Where each member's value lies, if the object is written in the compact way that Kafka Connect writes it."""
    try:
        found = members(text)
    except Unusable:
        return None
    written, places = b"", {}
    for name, value in found.items():
        written += b'%b"%b":' % (b"," if written else b"{", name.encode())
        places[name] = slice(start + len(written), start + len(written) + len(value))
        written += bytes(value)
    return places if written + b"}" == text else None
