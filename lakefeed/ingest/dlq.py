"""Listing, replaying and dismissing dead letters."""

from collections.abc import Callable
from contextlib import closing
from itertools import groupby

from msgspec import Struct

from lakefeed import sql
from lakefeed.cassandra.events.changes import SOURCE
from lakefeed.cassandra.events.decoder import NOT_LEGACY
from lakefeed.cassandra.events.images import NULL_KEY
from lakefeed.config import Config, Table
from lakefeed.debezium.decoding.images import NO_KEY, NOT_AN_OBJECT
from lakefeed.errors import Conflict
from lakefeed.ingest.batch import Batch, new_decoder
from lakefeed.ingest.writer import TOO_OLD, BatchWriter
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.records import KafkaRecords
from lakefeed.kafka.registry import SchemaRegistry
from lakefeed.lake.dead_letters import DeadLetter, read_letters
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import DeadFile, RawState
from lakefeed.lake.store import Store

_EXAMPLES = 3
_FIXES = {
    NULL_KEY: "Most often a Cassandra partition with only static values, which has no row: `lakefeed dlq dismiss`.",
    NOT_LEGACY: "Name the connector's format under `debezium`, then `lakefeed dlq replay`.",
    TOO_OLD: "It repeats a change that was merged, or comes too late: `lakefeed dlq dismiss`, then `lakefeed verify`.",
    "larger than ingest.max_record_size": "Raise `ingest.max_record_size`, then `lakefeed dlq replay`.",
    "Avro schema not in the registry": "Set `schema_registry.url` to the producer's, then `lakefeed dlq replay`.",
    NO_KEY: "Set `primary_key`, then `lakefeed dlq replay`.",
    NOT_AN_OBJECT: "Set `primary_key`, then `lakefeed dlq replay`.",
    "a column of primary_key is missing or null": "Correct `primary_key`, then `lakefeed dlq replay`.",
}


class Cause(Struct):
    table: str
    cause: str
    count: int
    examples: list[str]  # topic[partition]@offset
    fix: str


def fix_for(cause: str) -> str:
    return _FIXES.get(cause, "Mend the producer, `lakefeed dlq dismiss`, then `lakefeed verify --repair`.")


def list_causes(store: Store, table: Table) -> list[Cause]:
    raw = RawTable(store, table.name)
    causes: dict[str, Cause] = {}
    for file in raw.state.dead:
        for cause, count in file.causes.items():
            causes.setdefault(cause, Cause(table.name, cause, 0, [], fix_for(cause))).count += count
        if any(len(causes[cause].examples) < _EXAMPLES for cause in file.causes):
            for letter in read_letters(raw, file):
                if len(examples := causes[letter.cause].examples) < _EXAMPLES:
                    examples.append(f"{letter.topic()}[{letter.partition()}]@{letter.offset()}")
    return sorted(causes.values(), key=lambda cause: -cause.count)


def replay(config: Config, store: Store, table: Table, cause: str | None = None) -> int:
    """Decodes dead letters again, and returns how many were usable. Each takes its own old place in the order."""
    return _settle(config, store, table, lambda letter: cause in (None, letter.cause), use=True)


def dismiss(config: Config, store: Store, table: Table, cause: str | None = None) -> int:
    return _settle(config, store, table, lambda letter: cause in (None, letter.cause), use=False)


def _replayable(letter: DeadLetter) -> bool:
    return letter.cause != TOO_OLD and letter.topic() != SOURCE  # only another scan mends a scan's


def _has_bytes(letter: DeadLetter) -> bool:
    return letter.key() is not None or letter.value() is not None


def _with_bytes(config: Config, letters: list[DeadLetter]) -> list[DeadLetter]:
    """A table with a `mask` keeps only a record's place, so the record is read again if Kafka still has it."""
    if all(map(_has_bytes, letters)):
        return letters
    with closing(KafkaCluster(config.kafka)) as cluster:

        def read(letter: DeadLetter) -> DeadLetter:
            partition, offset = (letter.topic(), letter.partition()), letter.offset()
            kept = cluster.starts([partition])[partition] <= offset < cluster.ends([partition])[partition]
            found = list(cluster.read(partition, offset, offset + 1)) if kept else []
            same = found and found[0].timestamp()[1] == letter.timestamp()[1]  # The topic may have been made anew.
            return DeadLetter.of(found[0], letter.cause) if same else letter

        return [letter if _has_bytes(letter) else read(letter) for letter in letters]


def _settle(config: Config, store: Store, table: Table, chosen: Callable[[DeadLetter], bool], use: bool) -> int:
    raw, settled = RawTable(store, table.name), 0
    decoder = new_decoder(config, table, raw, SchemaRegistry(config.schema_registry).schema)
    for memory in decoder.memory.values():
        memory.last_deletes.clear()  # They are of the stream's end, and the letters come from before it.
    with sql.connect(config.merge.memory, temp_dir=config.merge.temp_dir) as connection:
        writer = BatchWriter(config, table, raw, connection)
        for file in list(raw.state.dead):
            letters, batch = read_letters(raw, file), Batch(decoder, raw.state)
            taken = [letter for letter in letters if chosen(letter)]
            batch.dead = [letter for letter in letters if not chosen(letter) or (use and not _replayable(letter))]
            replayed = sorted((letter for letter in taken if use and _replayable(letter)), key=DeadLetter.topic)
            replayed = _with_bytes(config, replayed)
            batch.dead += [letter for letter in replayed if not _has_bytes(letter)]
            for _, group in groupby(filter(_has_bytes, replayed), DeadLetter.topic):
                batch.add(connection, KafkaRecords.of(list(group)), set())
            if not taken:
                continue

            def remove(state: RawState, file: DeadFile = file) -> None:
                if file not in state.dead:
                    raise Conflict(f"Another process is settling the dead letters of {table.name}.", "Try again.")
                state.dead.remove(file)
                state.dead_in_a_row = 0

            files, dead = writer.commit(batch, remove, lambda _: None, in_stream=False)
            writer.fold_if_cheap({written.day for written in files})
            settled += len(letters) - len(dead)
    return settled
