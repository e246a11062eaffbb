"""Listing, replaying and dismissing dead letters."""

from contextlib import closing
from itertools import groupby

import duckdb

from lakefeed import sql
from lakefeed.config import Config, Table
from lakefeed.debezium.decoding.images import NO_KEY, NO_KEY_COLUMN, NOT_AN_OBJECT
from lakefeed.debezium.formats.framing import NOT_VALID, UNKNOWN_SCHEMA
from lakefeed.debezium.formats.screening import TOO_LARGE
from lakefeed.errors import Conflict
from lakefeed.ingest.writing.batch import Batch, new_decoder
from lakefeed.ingest.writing.writer import TOO_OLD, BatchWriter
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.records import KafkaRecords
from lakefeed.kafka.registry import SchemaRegistry
from lakefeed.lake.dead_letters import SOURCE_TOPIC, DeadLetter, DeadLetterCause, read_letters
from lakefeed.lake.erasures import ErasureFence
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import DeadLetterFile, RawState
from lakefeed.lake.store import Store
from lakefeed.remedies import WITHOUT_SOURCE
from lakefeed.table.schema.source_copy import copy_source_definition
from lakefeed.table_models import all_models

_EXAMPLES = 3
_SET_REGISTRY = "Set `schema_registry` to the producer's, then `lakefeed dlq replay`."
_CHECK_REGISTRY = (
    "If `schema_registry` is not the producer's, set it, then `lakefeed dlq replay`. Otherwise the record is damaged: "
    f"`lakefeed dlq dismiss`, then `lakefeed verify --repair`. {WITHOUT_SOURCE}"
)
_FIXES = {
    TOO_OLD: "It repeats a change that was merged, or comes too late: `lakefeed dlq dismiss`, then `lakefeed verify`. "
    + WITHOUT_SOURCE,
    TOO_LARGE: "Raise `ingest.max_record_size`, then `lakefeed dlq replay`.",
    UNKNOWN_SCHEMA: _SET_REGISTRY,
    "Avro schema not in the registry": _SET_REGISTRY,  # as older lakes have it
    **dict.fromkeys((NOT_VALID + name for name in ("Avro", "Protobuf", "JSON of its schema")), _CHECK_REGISTRY),
    NO_KEY: "Set `primary_key` or `mode: append`, then `lakefeed dlq replay`.",
    NOT_AN_OBJECT: "Set `primary_key`, then `lakefeed dlq replay`.",
    NO_KEY_COLUMN: "Correct `primary_key`, whose names are case-sensitive, then `lakefeed dlq replay`.",
}


def fix_for(cause: str) -> str:
    fixes = _FIXES | {own: fix for model in all_models() for own, fix in model.dead_letter_fixes.items()}
    other = f"Mend the producer, `lakefeed dlq dismiss`, then `lakefeed verify --repair`. {WITHOUT_SOURCE}"
    return fixes.get(cause, other)


def list_causes(store: Store, table: Table) -> list[DeadLetterCause]:
    raw = RawTable(store, table.name)
    causes: dict[str, DeadLetterCause] = {}
    for file in raw.state.dead:
        for cause, count in file.causes.items():
            causes.setdefault(cause, DeadLetterCause(table.name, cause, 0, [], fix_for(cause))).count += count
        if any(len(causes[cause].examples) < _EXAMPLES for cause in file.causes):
            for letter in read_letters(raw, file):
                if len(examples := causes[letter.cause].examples) < _EXAMPLES:
                    examples.append(f"{letter.topic()}[{letter.partition()}]@{letter.offset()}")
    return sorted(causes.values(), key=lambda cause: -cause.count)


def replay(config: Config, store: Store, table: Table, cause: str | None = None) -> int:
    """Decodes dead letters again, and returns how many were usable. Each takes its own old place in the order."""
    replayed = _settle(config, store, table, cause, replaying=True)
    if replayed:
        copy_source_definition(table, RawTable(store, table.name))
    return replayed


def dismiss(config: Config, store: Store, table: Table, cause: str | None = None) -> int:
    """Gives dead letters up, and returns how many."""
    return _settle(config, store, table, cause, replaying=False)


def _replayable(letter: DeadLetter) -> bool:
    return letter.cause != TOO_OLD and letter.topic() != SOURCE_TOPIC  # A scan's is mended only by another scan.


def _with_bytes(config: Config, letters: list[DeadLetter]) -> list[DeadLetter]:
    """A `mask` or an erasure leaves only a record's place, so the record is read again if Kafka still has it."""
    if all(letter.has_bytes for letter in letters):
        return letters
    with closing(KafkaCluster(config.kafka)) as cluster, closing(cluster.consumer()) as reader:

        def read(letter: DeadLetter) -> DeadLetter:
            partition, offset = (letter.topic(), letter.partition()), letter.offset()
            kept = cluster.starts([partition])[partition] <= offset < cluster.ends([partition])[partition]
            found = list(cluster.read(partition, offset, offset + 1, reader)) if kept else []
            same = found and found[0].timestamp()[1] == letter.timestamp()[1]  # The topic may have been made anew.
            return DeadLetter.of(found[0], letter.cause) if same else letter

        return [letter if letter.has_bytes else read(letter) for letter in letters]


def _decode_again(
    config: Config, connection: duckdb.DuckDBPyConnection, letters: list[DeadLetter], batch: Batch
) -> None:
    """Adds the letters to the batch. Those that cannot be replayed stay dead letters."""
    batch.dead += [letter for letter in letters if not _replayable(letter)]
    replayable = _with_bytes(config, sorted(filter(_replayable, letters), key=DeadLetter.topic))
    batch.dead += [letter for letter in replayable if not letter.has_bytes]
    for _, of_topic in groupby((letter for letter in replayable if letter.has_bytes), DeadLetter.topic):
        batch.add(connection, KafkaRecords.of(list(of_topic)), set())


def _settle(config: Config, store: Store, table: Table, cause: str | None, *, replaying: bool) -> int:
    """Replaces each file of dead letters, in one commit, by the rows and the dead letters that are left of it."""
    ErasureFence(store, table.name)  # If one begins later, each commit drops its rows, as in ingest.
    raw, settled = RawTable(store, table.name), 0
    decoder = new_decoder(config, table, raw, SchemaRegistry(config.schema_registry).schema)
    for memory in decoder.memory.values():
        memory.last_deletes.clear()  # They are of the stream's end, and the letters come from before it.
    with sql.connect(config.merge.memory, temp_dir=config.merge.temp_dir) as connection:
        writer = BatchWriter(config, table, raw, connection)
        for file in list(raw.state.dead):
            letters = read_letters(raw, file)
            chosen = [letter for letter in letters if cause in (None, letter.cause)]
            if not chosen:
                continue
            batch = Batch(decoder, raw.state)
            batch.dead = [letter for letter in letters if cause not in (None, letter.cause)]
            if replaying:
                _decode_again(config, connection, chosen, batch)

            def remove(state: RawState, file: DeadLetterFile = file) -> None:
                if file not in state.dead:
                    raise Conflict(f"Another process is settling the dead letters of {table.name}.", "Try again.")
                state.dead.remove(file)
                state.dead_in_a_row = 0

            files, dead = writer.commit(batch, remove, lambda _: None, in_stream=False)
            writer.fold_if_cheap({written.day for written in files})
            settled += len(letters) - len(dead)
    return settled
