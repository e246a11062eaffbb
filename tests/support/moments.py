"""Dates and timestamps as Debezium sends them, also for years that Python's own types do not hold."""

import numpy as np

DATE = {"type": "int32", "name": "io.debezium.time.Date"}
DATETIME = {"type": "int64", "name": "io.debezium.time.MicroTimestamp"}
INSTANT = {"type": "string", "name": "io.debezium.time.ZonedTimestamp"}
FIRST, LAST = "0001-01-01T00:00:00.000000", "9999-12-31T23:59:59.999999"


def days(text):
    return int(np.datetime64(text, "D").astype("int64"))


def micros(text):
    return int(np.datetime64(text, "us").astype("int64"))


def moment_columns():
    return {"id": "int32", "day": DATE, "local": DATETIME, "at": INSTANT, "list": {"type": "array", "items": DATETIME}}


def moment_row(id, text):
    """One moment in each of `moment_columns`."""
    iso = "+" * (len(text.partition("-")[0]) > 4) + text + "Z"
    return {"id": id, "day": days(text.partition("T")[0]), "local": micros(text), "at": iso, "list": [micros(text)]}
