"""MOVED to table/schema/readings.py."""

from lakefeed.debezium.schemas import UNKNOWN

UNDECLARED = UNKNOWN + "undeclared"
BINARY_AS_TEXT = UNKNOWN + "binary as text"
