"""Values that Debezium sends for what its encodings cannot hold. Every SQL dialect decodes them alike."""

import json
import re

# PostgreSQL's date `infinity` overflows in one way in a snapshot, and in another in the stream.
DATE_INFINITIES = (-622191234, -2147472692)
EARLIEST_DAY = -2440588  # PostgreSQL has no date before it, so less is `-infinity`
INFINITE_TICKS = 9223372036825200000
NON_FINITE = {"NAN": "NaN", "POSITIVE_INFINITY": "Infinity", "NEGATIVE_INFINITY": "-Infinity"}
UINT64_RANGE = 1 << 64


def number_pattern(name: str) -> str:
    """A regular expression whose group is the digits of a row's member, if that is a JSON number."""
    member = re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", json.dumps(name, ensure_ascii=False))
    return rf"[{{,]\s*{member}\s*:\s*(-?[0-9][0-9.eE+-]*)"
