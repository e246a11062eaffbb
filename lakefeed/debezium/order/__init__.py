"""The database's order of changes, as 32 bytes that sort. docs/order.md gives the rule.

order_bytes the bytes themselves
marks       what a record says of its place: position, server and two clocks
log         what a table remembers of one connector: its `epochs`, `cursors` and `trail`
ordering    the steps that order a batch
repeats     which records of a partition the connector had sent before; `originals`, `restarts` and `recent` show it
assignment  which epoch each record is in, and where a new one begins
falls       the evidence for a new epoch that lies between partitions
unplaced    records that have no position
format1     reads what a lake of format 1 remembered; `format1_statements` keeps its schema changes in place
"""

from lakefeed.debezium.order.log import Log
from lakefeed.debezium.order.marks import Read
from lakefeed.debezium.order.order_bytes import Rank

__all__ = ["Log", "Rank", "Read"]
