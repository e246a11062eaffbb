"""The lake's layout. Every path in the lake is built or taken apart here, so this file lists all that a lake holds.

    lakefeed.json          the format version
    monitor.json           what the monitor remembers of the whole lake
    raw/<table>/           Delta: change events, in a folder for each day
    merged/<table>/        Delta: typed rows, in the folder of the version that wrote them
    history/<table>/       Delta: every version of every row
    live/<table>/          Delta: typed rows after each batch, with deletion vectors
    state/<table>/         everything else that belongs to one table
    connectors/<name>/     a connector's schema changes
    catalogs/unity/        the lock of the process that creates an entry in Unity Catalog

Paths are relative to the lake's root, use "/" on every storage, and are part of the lake's format.
A new kind of file must also join the list in `erase/places.py`, which says whether it can hold a row's values.
"""

import hashlib
import re
import uuid
from datetime import date
from urllib.parse import quote

from lakefeed import clock

FORMAT_FILE = "lakefeed.json"
LAKE_MONITOR_MEMORY = "monitor.json"
UNITY_LOCK = "catalogs/unity"
ROOT = ""

RAW, MERGED, HISTORY, LIVE = "raw", "merged", "history", "live"
LAYERS = (LIVE, MERGED, HISTORY, RAW)  # the folders that hold Delta tables
VERSIONED_LAYERS = (MERGED, HISTORY)  # those in which each version of a table has a folder of its own

_DELTA_LOG = "_delta_log"
_VERSION_PREFIX = "v"
_TWINS = "_hive"
_ICEBERG = "_iceberg"
_LONGEST_NAME = 240  # file systems allow 255 bytes
_SCRATCH = re.compile(r"\.check-|state/[^/]+/(verify/|verified\.json|source_definition\.json)")
_COMMIT = re.compile(r"(\d{20})\.json")
_VECTOR_FILE = re.compile(r"deletion_vector_([0-9a-f]{8})-([0-9a-f]{4})-.*\.bin")
_UNFINISHED = re.compile(r"(\.tmp|#\d+)$")


# Any path


def join(folder: str, *names: str) -> str:
    """The path of a name that a manifest or another stored document gives relative to `folder`."""
    return "/".join(filter(None, (folder, *names)))


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def relative_to(path: str, folder: str) -> str:
    return path.removeprefix(f"{folder}/")


def child_of(folder: str, path: str) -> str:
    """The name of the file or folder directly in `folder` that leads to `path`."""
    return relative_to(path, folder).partition("/")[0]


def fresh_name(prefix: str = "part") -> str:
    """A name that no other writer will choose, and that says when it was chosen."""
    return f"{prefix}-{clock.now_ms()}-{uuid.uuid4().hex[:12]}"


def created_ms(path: str) -> int | None:
    """When a file or folder was named by `fresh_name` or `new_vector_file_id`."""
    if found := _VECTOR_FILE.fullmatch(name_of(path)):
        return int(found[1] + found[2], 16)
    parts = name_of(path).split("-")
    return int(parts[-2]) if len(parts) > 2 and parts[-2].isdigit() else None


def new_probe() -> str:
    """A file that is written only to test the storage, and then deleted."""
    return f".check-{uuid.uuid4().hex}"


def is_scratch(path: str) -> bool:
    """True for what `check` and `verify` write for their own use. It leaves the lake's format as it is."""
    return bool(_SCRATCH.match(path))


def draft_of(path: str) -> str:
    """The name under which a file is written before it is moved to `path`."""
    return f"{path}.tmp"


def hidden_draft_of(path: str) -> str:
    """The same, under a name that Hive skips when it reads the folder."""
    return draft_of(join(parent_of(path), f"_{name_of(path)}"))


def is_unfinished(path: str) -> bool:
    """True for the names that lakefeed and delta-rs give a file until it is written in full."""
    return bool(_UNFINISHED.search(path))


# Delta tables


def delta_table(layer: str, table: str) -> str:
    return f"{layer}/{table}"


def raw(table: str) -> str:
    return delta_table(RAW, table)


def merged(table: str) -> str:
    return delta_table(MERGED, table)


def live(table: str) -> str:
    return delta_table(LIVE, table)


def is_versioned(table_folder: str) -> bool:
    return parent_of(table_folder) in VERSIONED_LAYERS


def delta_log(table_folder: str) -> str:
    return f"{table_folder}/{_DELTA_LOG}"


def delta_commit(table_folder: str, version: int) -> str:
    return f"{delta_log(table_folder)}/{version:020}.json"


def delta_checkpoint(table_folder: str, version: int) -> str:
    return f"{delta_log(table_folder)}/{version:020}.checkpoint.parquet"


def commit_version(path: str) -> int | None:
    """None for the other files of a log, such as checkpoints."""
    return int(found[1]) if (found := _COMMIT.fullmatch(name_of(path))) else None


def change_data(table_folder: str) -> str:
    """Holds the files of the table's change feed."""
    return f"{table_folder}/_change_data"


def new_change_file(table_folder: str) -> str:
    return f"{change_data(table_folder)}/{fresh_name('cdc')}.parquet"


def new_change_folder(table_folder: str) -> str:
    """For Spark, which chooses its files' names."""
    return f"{change_data(table_folder)}/{fresh_name('cdc')}"


def new_erasure_trace(table_folder: str, erasure_id: str) -> str:
    """A change file with only the keys of erased rows."""
    return f"{change_data(table_folder)}/{fresh_name(f'cdc-{erasure_id}')}.parquet"


def is_erasure_trace(path: str, erasure_id: str = "erasure") -> bool:
    """Of the given erasure, or of any."""
    return has_prefix(path, f"cdc-{erasure_id}")


def is_in_delta_log(path: str) -> bool:
    return f"/{_DELTA_LOG}/" in path


def new_live_file(table: str) -> str:
    return f"{live(table)}/{fresh_name()}.parquet"


def new_vector_file_id() -> bytes:
    """Delta names a file of deletion vectors by a UUID. This one begins with the time, as `created_ms` needs."""
    return clock.now_ms().to_bytes(6) + uuid.uuid4().bytes[6:]


def vector_file(table_folder: str, file_id: bytes) -> str:
    return f"{table_folder}/deletion_vector_{uuid.UUID(bytes=file_id)}.bin"


def is_vector_file(path: str) -> bool:
    return bool(_VECTOR_FILE.fullmatch(name_of(path)))


def new_raw_file(table: str, day: date, prefix: str) -> str:
    return f"{raw(table)}/day={day}/{fresh_name(prefix)}.parquet"


def new_staged_file_for(path: str) -> str:
    """Takes the place of a file that a load has staged, without the rows that were erased since."""
    return f"{parent_of(path)}/{_stem(path)}.{uuid.uuid4().hex[:8]}.parquet"


def is_same_staged_file(one: str, other: str) -> bool:
    return _stem(one) == _stem(other)


def day_of_raw_file(path: str) -> date:
    return date.fromisoformat(name_of(parent_of(path)).removeprefix("day="))


def is_in_day_folder(path: str) -> bool:
    return name_of(parent_of(path)).startswith("day=")


def has_prefix(path: str, prefix: str) -> bool:
    """True if the file was named by `fresh_name(prefix)`."""
    return name_of(path).startswith(f"{prefix}-")


# The versions of a merged or history table. These are relative to that table's folder.


def new_version() -> str:
    return fresh_name(_VERSION_PREFIX)


def version_of_erasure(erasure_id: str) -> str:
    """Has no manifest. It holds the files that an erasure has rewritten for the version that was current."""
    return f"{_VERSION_PREFIX}-{erasure_id.partition('-')[2]}"


def is_version(name: str) -> bool:
    return has_prefix(name, _VERSION_PREFIX) and bool(created_ms(name))


def manifest(version: str) -> str:
    return f"{version}/_manifest.json"  # Hive skips names that start with an underscore


def history_origin(version: str) -> str:
    """What a version of a history table was made from."""
    return f"{version}/_origin.json"


def data_file(number: int, piece: int) -> str:
    """The name of a file in a version's folder. Rows that are too many for one file go on in further pieces."""
    return f"part-{number:05}-{piece}.parquet" if piece else f"part-{number:05}.parquet"


def copied_file(path: str, version: str) -> str:
    """Where a version copies a file of another. Files of different versions may have one name."""
    name = name_of(path)
    return f"{version}/{name.partition('-')[0]}-{_short_hash(path)}.parquet"


def new_twins_folder(version: str) -> str:
    """Holds copies of the version's files with INT96 timestamps, for Hive."""
    return f"{version}/{_TWINS}/{fresh_name('int96')}"


def twins_index(version: str) -> str:
    return f"{version}/{_TWINS}/twins.json"


def new_copies_folder(version: str) -> str:
    """Holds links to all the version's files, or copies of them, since a Hive table is one folder."""
    return f"{version}/{_TWINS}/{fresh_name('copies')}"


def copies_index(version: str) -> str:
    return f"{version}/{_TWINS}/copies.json"


def version_location(location: str) -> str:
    """The location of the version whose files, or whose twins or copies, are at `location`."""
    parent = parent_of(location)
    return parent_of(parent) if name_of(parent) == _TWINS else location


# Iceberg's metadata for a merged or history table


def iceberg(table_folder: str) -> str:
    return f"{table_folder}/{_ICEBERG}"


def new_iceberg_table(iceberg_folder: str) -> str:
    """The location of one table in one catalog. It has no data files, so an engine that cleans it up finds none."""
    return f"{iceberg_folder}/{fresh_name('table')}"


def iceberg_names(table_folder: str) -> str:
    return f"{iceberg(table_folder)}/names"


def iceberg_name(table_folder: str, name: str) -> str:
    """Holds one name that the table was given in a catalog."""
    return f"{iceberg_names(table_folder)}/{_short_hash(name)}.json"


def owner_of_iceberg_file(location: str) -> str:
    """The location of the merged or history table, in any lake. Empty if the file is no such table's."""
    return location.rpartition(f"/{_ICEBERG}/")[0]


def new_iceberg_snapshot(iceberg_table: str) -> str:
    """A list of manifests."""
    return f"{iceberg_table}/metadata/{fresh_name('snap')}.avro"


def new_iceberg_manifest(iceberg_table: str, last_erasure_id: str) -> str:
    return f"{iceberg_table}/metadata/{fresh_name(_iceberg_manifests(last_erasure_id))}.avro"


def is_iceberg_snapshot(path: str) -> bool:
    return has_prefix(path, "snap") and path.endswith(".avro")


def is_iceberg_manifest_before(path: str, erasure_id: str) -> bool:
    """Also true for the draft of one, and for a manifest that another program wrote."""
    return ".avro" in name_of(path) and not (
        has_prefix(path, "snap") or has_prefix(path, _iceberg_manifests(erasure_id))
    )


def _iceberg_manifests(erasure_id: str) -> str:
    return f"manifest-{_short_hash(erasure_id)}"


# A table's state


def state(table: str) -> str:
    return f"state/{table}"


def schemas(table: str) -> str:
    return f"{state(table)}/schemas"


def schema(table: str, schema_id: str) -> str:
    return f"{schemas(table)}/{schema_id}.json"


def declarations(table: str) -> str:
    return f"{state(table)}/declarations.json"


def source_definition(table: str) -> str:
    return f"{state(table)}/source_definition.json"


def source_outage(table: str) -> str:
    """The last failure to copy the definition from `source`."""
    return f"{state(table)}/source_outage.json"


def cql_definition(table: str) -> str:
    return f"{state(table)}/cql.json"


def dead_letters(table: str) -> str:
    return f"{state(table)}/dead_letters"


def erased_keys(table: str) -> str:
    """Holds the record of the keys that were erased, as hashes."""
    return f"{state(table)}/erased_keys"


def untransformed(table: str) -> str:
    """Has a folder for each merged version with a `transform`, with all of that version's rows and columns."""
    return f"{state(table)}/untransformed"


def stop_note(table: str) -> str:
    return f"{state(table)}/stopped.json"


def outage_note(table: str) -> str:
    return f"{state(table)}/outage.json"


def drop_note(table: str) -> str:
    return f"{state(table)}/dropped.json"


def merge_runs(table: str) -> str:
    return f"{state(table)}/runs.json"


def monitor_memory(table: str) -> str:
    return f"{state(table)}/monitor.json"


def last_poll(table: str) -> str:
    return f"{state(table)}/polled.json"


def live_job(table: str) -> str:
    """The process that updates the live table holds this folder's lock."""
    return f"{state(table)}/live"


def live_note(table: str) -> str:
    """Why the live table is held up."""
    return f"{live_job(table)}/note.json"


def answers(table: str) -> str:
    """What `heal` has found in place of settings."""
    return f"{state(table)}/answers.json"


def heal_folder(table: str) -> str:
    """The process that heals the table holds this folder's lock."""
    return f"{state(table)}/heal"


def heal_journal(table: str) -> str:
    return f"{heal_folder(table)}/journal.json"


def keys_in_doubt(table: str) -> str:
    """The keys whose records have stopped ingest."""
    return f"{state(table)}/keys_in_doubt.json"


def keys_read(table: str) -> str:
    """Those of them whose rows `heal` has read from the source."""
    return f"{state(table)}/keys_read.json"


def source_identities(table: str) -> str:
    """Which servers `source` has led to."""
    return f"{state(table)}/source_identities.json"


def heal_source_tables(table: str) -> str:
    """The source's tables that `heal` last saw, each with the time at which it came."""
    return f"{heal_folder(table)}/source_tables.json"


def awaited_offsets_folder(table: str) -> str:
    return f"{state(table)}/waiting"


def awaited_offsets(table: str, occasion: str) -> str:
    """The Kafka end offsets that ingest must reach before a merge, such as that of one day, may go ahead."""
    return f"{awaited_offsets_folder(table)}/{occasion}.json"


# Loads under way: snapshots, exports and repairs


def loads(table: str) -> str:
    return f"{state(table)}/loads"


def load(table: str, load_id: str) -> str:
    return f"{loads(table)}/{load_id}"


def load_place(load_folder: str) -> str:
    """Where the load's rows go in the table's order. The load can be committed only while this file exists."""
    return f"{load_folder}/place.json"


def load_chunks(load_folder: str) -> str:
    return f"{load_folder}/chunks"


def load_chunk(load_folder: str, number: int) -> str:
    """Records one range of keys that a scan has staged."""
    return f"{load_chunks(load_folder)}/{number:09}.json"


def is_load_chunk(path: str) -> bool:
    return name_of(parent_of(path)) == "chunks"


def load_token_ranges(load_folder: str) -> str:
    return f"{load_folder}/done"


def load_token_range(load_folder: str, after_token: int) -> str:
    """Records one range of Cassandra's tokens that a scan has staged."""
    return f"{load_token_ranges(load_folder)}/{after_token}.json"


def load_unusable_rows(load_folder: str) -> str:
    return f"{load_folder}/unusable"


def new_load_unusable_rows_file(load_folder: str) -> str:
    return f"{load_unusable_rows(load_folder)}/{uuid.uuid4().hex}.json"


def shard_scan(table: str, shard: str) -> str:
    """Names the load that an unfinished scan of the shard goes on with."""
    return f"{state(table)}/scans/{_short_hash(shard)}.json"


def token_scan(table: str) -> str:
    """The same for a scan of a Cassandra table."""
    return f"{state(table)}/scans/tokens.json"


# Erasures


def erase_folder(table: str) -> str:
    """The process that erases rows of the table holds this folder's lock."""
    return f"{state(table)}/erase"


def last_erasure(table: str) -> str:
    """The erasure that began last, with its keys until it has finished."""
    return f"{erase_folder(table)}/last.json"


def erasure_receipts(table: str) -> str:
    return f"{erase_folder(table)}/receipts"


def erasure_receipt(table: str, erasure_id: str) -> str:
    return f"{erasure_receipts(table)}/{erasure_id}.json"


# The progress of `verify`


def last_verify(table: str) -> str:
    return f"{state(table)}/verified.json"


def verify_lock(table: str) -> str:
    """The folder that a monitor locks while it verifies the table."""
    return f"{state(table)}/verify_turn"


def verify_folders(table: str) -> str:
    return f"{state(table)}/verify"


def verify_folder(table: str, shard: str) -> str:
    return f"{verify_folders(table)}/{_short_hash(shard)}"


def verify_progress(folder: str) -> str:
    return f"{folder}/standing.json"


def new_verify_rows_file(folder: str) -> str:
    return f"{folder}/{fresh_name()}.parquet"


# Replication targets


def targets(table: str) -> str:
    return f"{state(table)}/targets"


def target(table: str, label: str) -> str:
    return f"{targets(table)}/{label}"


def target_progress(target_folder: str) -> str:
    return f"{target_folder}/progress.json"


def target_ledger(target_folder: str) -> str:
    return f"{target_folder}/ledger"


def target_requests(target_folder: str) -> str:
    return f"{target_folder}/requests"


def new_target_request(target_folder: str) -> str:
    return f"{target_requests(target_folder)}/{fresh_name()}.parquet"


# A connector's schema changes


def connector(name: str) -> str:
    return f"connectors/{_escaped(name)}"


def schema_topic_progress(connector_folder: str) -> str:
    return f"{connector_folder}/progress.json"


def schema_topic_losses(connector_folder: str) -> str:
    return f"{connector_folder}/losses"


def schema_topic_loss(connector_folder: str, resume_ms: int) -> str:
    return f"{schema_topic_losses(connector_folder)}/{resume_ms:015}.json"


def schema_changes(connector_folder: str, source_table: str) -> str:
    return f"{connector_folder}/{_escaped(source_table)}"


def schema_change(connector_folder: str, source_table: str, source_ms: int, position: int, action: str) -> str:
    return f"{schema_changes(connector_folder, source_table)}/{source_ms:015}-{position:020}-{action}.json"


def is_schema_change(path: str) -> bool:
    return path.endswith(".json") and path.count("/") == 3 and name_of(parent_of(path)).startswith("_")


def _escaped(name: str) -> str:
    """Any name from a source database as one harmless part of a path."""
    return "_" + quote(name, safe="")[:_LONGEST_NAME]


def _stem(path: str) -> str:
    return name_of(path).partition(".")[0]


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
