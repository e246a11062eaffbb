"""Turns Kafka records into change events. `decoder.EnvelopeDecoder` takes a batch through these steps:

formats/          takes off the converter's framing, which leaves JSON
rewriting         makes an envelope of each flattened record
reshaping         has a connector whose events hold no rows make rows of them
parser            parses each envelope, and has its connector's `SourceBlock` give the position
events            builds the events' columns; `images` checks their rows and keys
tombstones        finds the tombstones that stand for a delete; `keys` says which row each one deletes
shapes            finds the table and the columns of each group of like events
defaults_for_null sets aside the events in which a default may stand for NULL
unchanged_nulls   marks the nulls that may stand for a value that did not change
"""
