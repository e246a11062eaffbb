"""Makes sense of what Debezium sends. Nothing here reads a database or the lake.

formats/       takes the converter's framing off a message
decoding/      turns records into change events
source_block   what a connector must say of its events' table and log position
schemas        reads the columns and their types from a message's schema
placeholders   recognises the stand-ins for values that an update left unchanged
order/         decides which change of a row is the later one
"""
