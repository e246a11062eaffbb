"""What SQL Server's connector does to a column's values that neither its type nor a message's schema shows."""

import json

from msgspec.structs import replace

from lakefeed.model.types import SHIFT_SETTING, Column


def adjusted_reading(column: Column, declared: Column | None, settings: dict[str, str]) -> Column:
    if column.type.kind == "instant":
        sent = settings.get(SHIFT_SETTING, "").strip().lower()
        return replace(column, shifted_before_1970={"shifted": "yes", "exact": "no"}.get(sent, "maybe"))
    if column.type.kind == "text" and column.default and column.default.startswith('"'):
        return replace(column, default=_true_default(json.loads(column.default), declared))
    return column


def _true_default(reported: str, declared: Column | None) -> str:
    """The connector leaves a quote doubled, does not pad a `char`, and keeps only what is between brackets."""
    text = reported.replace("''", "'")
    if declared and declared.default and declared.type.kind == "text":
        whole = json.loads(declared.default)
        if str(whole).rpartition("(")[2].partition(")")[0].rstrip(" ") == text.rstrip(" "):
            return declared.default
    return json.dumps(text, ensure_ascii=False)
