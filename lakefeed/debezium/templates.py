"""What follows an envelope's two row images, its tail, differs from one envelope to the next in little but digits.

So one tail is parsed and becomes a template. Every tail that equals it but for digits has its members in the same
places, and is valid JSON too.
"""

import re
from dataclasses import dataclass, field

import msgspec
import numpy as np
from numpy.typing import NDArray

from lakefeed.debezium.envelopes import NUMBERS, TEXTS
from lakefeed.debezium.framing import Unusable, members
from lakefeed.debezium.timeline import Flags

Bytes = NDArray[np.uint8]

FIXED = [name for name in TEXTS if name != "sequence"]  # their digits are part of the template
SOURCE = b',"source":{'
LONGEST_TAIL = 4096
_MOST_BRACKETS = 8
_DIGITS = re.compile(rb"[0-9]+")
_FORMS = {
    "op": re.compile(rb'"[c-u]"'),
    "sequence": re.compile(rb'"(?:[][,0-9nul]|\\")+"'),
    **dict.fromkeys(("stamped", *NUMBERS), re.compile(rb"[0-9]{1,18}")),
    **dict.fromkeys(FIXED, re.compile(rb'".*"|true|false')),
}


@dataclass(eq=False)
class Template:
    """A tail fits if each of its bytes lies between `least` and `least + spread`."""

    least: Bytes
    spread: Bytes
    fixed: dict[str, str] = field(default_factory=dict)
    picks: list[int] = field(default_factory=list)  # the places of the characters of the members that vary
    varying: dict[str, slice] = field(default_factory=dict)  # of `picks`

    def fit(self, tails: Bytes) -> Flags:
        excess = tails - self.least
        outside = np.greater(excess, self.spread, out=excess.view(bool))
        return np.asarray(~outside.any(axis=1)) if outside.any() else np.ones(len(tails), bool)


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
    least = np.frombuffer(tail, np.uint8).copy()
    template = Template(least, np.zeros_like(least))
    read = {"stamped": outer.get("ts_ms"), "op": outer.get("op")} | {n: source.get(n) for n in (*NUMBERS, *TEXTS)}
    for name, place in read.items():
        if place and (value := tail[place]) != b"null":
            if not _FORMS[name].fullmatch(value):
                return None
            _add_member(template, name, value, place.start)
    for place in [*outer.values(), *(place for name, place in source.items() if name not in FIXED)]:
        _free_digits(template, tail[place], place.start)
    return template if "op" in template.varying else None


def _add_member(template: Template, name: str, value: bytes, start: int) -> None:
    quoted = value.startswith(b'"')
    if name in FIXED:
        template.fixed[name] = msgspec.json.decode(value) if quoted else value.decode()
        return
    places = [at for at, byte in enumerate(value, start) if byte != ord("\\")]
    first = len(template.picks)
    template.picks += places[1:-1] if quoted else places
    template.varying[name] = slice(first, len(template.picks))
    if name == "op":
        template.least[start + 1], template.spread[start + 1] = ord("c"), ord("u") - ord("c")


def _free_digits(template: Template, value: bytes, start: int) -> None:
    """Lets the digits of a value vary, as far as it stays valid JSON."""
    for digits in _DIGITS.finditer(value):
        first, end = start + digits.start(), start + digits.end()
        template.least[first:end], template.spread[first:end] = ord("0"), 9
        if end - first > 1 and not value.startswith(b'"') and not digits[0].startswith(b"0"):
            template.least[first], template.spread[first] = ord("1"), 8  # no number starts with a zero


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
