"""Matches the tails of envelopes with templates, and reads them by those."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from lakefeed.debezium.decoding.parts import NUMBERS
from lakefeed.debezium.decoding.templates import Bytes, Template, template_of
from lakefeed.model.arrays import Flags, Ints

_LONGEST = 4096
_MOST_TEMPLATES = 100  # tails that hold the statement's text are all different


class Tails:
    """Of `count` envelopes, which come a piece at a time."""

    def __init__(self, count: int) -> None:
        self.ops = np.zeros(count, np.uint8)  # 0 until a template fits
        self._by_size: dict[int, list[Template]] = defaultdict(list)
        self._matches: dict[Template, list[tuple[Ints, Bytes]]] = defaultdict(list)  # envelopes, and their digits
        self._attempts = 0

    def match(self, data: Bytes, starts: Ints, ends: Ints, wanted: Flags, first: int) -> None:
        sizes = np.where(wanted & (ends - starts <= _LONGEST), ends - starts, 0)
        for size in (np.flatnonzero(np.bincount(sizes)[1:]) + 1).tolist():
            rows = np.flatnonzero(sizes == size)
            tails = np.ndarray(len(data) - size + 1, f"V{size}", data, strides=1)[starts[rows]]
            self._match_alike(tails.view(np.uint8).reshape(-1, size), rows + first)

    def columns(self, envelopes: Ints) -> dict[str, pa.Array]:
        """`op`, `source` and the `NUMBERS` of envelopes that fit."""
        source, numbers = np.empty(len(self.ops), np.int32), np.full((len(NUMBERS), len(self.ops)), -1)
        for at, (template, matches) in enumerate(self._matches.items()):
            rows, digits = (np.concatenate(parts, axis=-1) for parts in zip(*matches, strict=True))
            source[rows] = at
            for number, values in zip(template.numbers, template.values(digits), strict=True):
                numbers[number][rows] = values
        sources = pa.DictionaryArray.from_arrays(source[envelopes], [template.source for template in self._matches])
        columns = {name: _nullable(values.take(envelopes)) for name, values in zip(NUMBERS, numbers, strict=True)}
        return columns | {"op": pa.array(self.ops[envelopes]), "source": sources}

    def _match_alike(self, tails: Bytes, rows: Ints) -> None:
        known, tried = self._by_size[tails.shape[1]], 0
        while len(rows):
            if tried == len(known):
                if self._attempts == _MOST_TEMPLATES:
                    break
                self._attempts += 1
                if (learned := template_of(tails[0].tobytes())) is None:
                    rows, tails = rows[1:], tails[1:]
                    continue
                known.append(learned)
            template = known[tried]
            if len(fitting := np.flatnonzero(fit := template.fit(tails))):
                self._matches[template].append((rows[fitting], template.digits(tails).take(fitting, axis=1)))
                self.ops[rows[fitting]] = tails[fitting, template.op]
                if 2 * len(fitting) > len(rows):  # the next piece is likely to be like this one
                    known.insert(0, known.pop(tried))
                rows, tails = rows[~fit], tails[~fit]
            tried += 1


def _nullable(numbers: Ints) -> pa.Array:
    if numbers.max() < 0:
        return pa.nulls(len(numbers), pa.int64())
    return pa.array(numbers, mask=numbers < 0 if numbers.min() < 0 else None)
