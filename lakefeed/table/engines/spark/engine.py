"""Merges on Spark. The executors read and write the rows; the driver reads only the new files' footers."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lakefeed.config import Config
from lakefeed.errors import LakefeedError, Unavailable, UsageError
from lakefeed.lake import paths
from lakefeed.lake.delta.statistics import file_statistics
from lakefeed.lake.merged import DataFile, MergedTable, merged_schema
from lakefeed.lake.raw import RawTable
from lakefeed.storage.base import ListedFile
from lakefeed.table.engines.base import NEWEST_FILE_ROWS, WrittenVersion, rows_per_file
from lakefeed.table.engines.spark.script import Script, merge_script
from lakefeed.table.engines.spark.session import spark_session
from lakefeed.table.engines.spark.starvation import unless_starved
from lakefeed.table.plan import Plan
from lakefeed.table.value_errors import is_own_failure, value_error

_BAD_VALUE = re.compile(
    r"\[(?:CAST_\w+|NUMERIC_VALUE_OUT_OF_RANGE\S*|ARITHMETIC_OVERFLOW|CONVERSION_INVALID_INPUT|MALFORMED_\S+"
    r"|USER_RAISED_EXCEPTION)\] (.*?)(?:\.\s|\.?$| SQLSTATE)",
    re.MULTILINE,
)
_CONNECTORS = {
    ("s3a", "S3AFileSystem"): ("S3", "hadoop-aws"),
    ("abfss", "AzureBlobFileSystem"): ("Azure", "hadoop-azure"),
    ("gs", "GoogleHadoopFileSystem"): ("Google storage", "hadoop-gcp"),
}
_SHARED = "The driver and every executor must see the lake under the same path, and be allowed to write to it."
_FOOTER_READERS = 16
_MOST_SMALL_FILES = 8  # past this, a merge joins them


def merge_on_spark(config: Config, plan: Plan, raw: RawTable, merged: MergedTable, folder: str) -> WrittenVersion:
    script = merge_script(config, plan, raw, merged, folder)
    with spark_session(config) as spark:
        try:
            with unless_starved(spark.sparkContext):
                kept, inserted, updated = _run(config, spark, script)
        except LakefeedError:
            raise
        except Exception as error:
            raise explained(plan.table, error) from error
    written = data_files(merged, folder, merged_schema(plan.columns), plan.key_names)
    files = [*(merged.reuse(file, folder) for file in kept), *written]
    return WrittenVersion(files, clustered=False, inserted=inserted, updated=updated)


def _run(config: Config, spark: Any, script: Script) -> tuple[list[DataFile], int, int]:
    """Returns the files of the base that stay, and the rows inserted and updated."""
    try:
        for statement in script.setup:
            spark.sql(statement)
        for view, planned in script.inputs.items():
            require_files(spark, view, planned)
        inserted, updated = spark.sql(script.count).collect()[0]
        kept = _files_to_keep(config, script.base_files, spark.sql(script.touched).collect()) if script.touched else {}
        rewritten = [file for file in script.base_files if file.path not in kept]
        *views, write = script.rewrite(rewritten)
        for statement in views:
            spark.sql(statement)
            require_files(spark, "rewritten_rows", len(rewritten))
        spark.sql(write)
        return list(kept.values()), inserted, updated
    finally:
        with suppress(Exception):  # the first failure is the one to report
            spark.sql(script.cleanup)


def require_files(spark: Any, view: str, planned: int) -> None:
    """Spark reads the files by a glob pattern, which would skip a missing one without an error."""
    if (found := len(spark.table(view).inputFiles())) != planned:
        raise Unavailable(f"Spark found {found} of the {planned} files of {view}.", "Run the merge again.")


def _files_to_keep(config: Config, files: list[DataFile], touched_urls: list[tuple[str]]) -> dict[str, DataFile]:
    """By path. A merge that only inserts adds a small file, so those are joined once they are many."""
    touched = {paths.join(paths.name_of(paths.parent_of(url)), paths.name_of(url)) for (url,) in touched_urls}
    untouched = [file for file in files if file.path not in touched]
    full = rows_per_file(min(config.merge.file_rows, NEWEST_FILE_ROWS), config.merge.file_size, files)
    large = [file for file in untouched if file.rows >= full // 4]
    return {file.path: file for file in (large if len(untouched) - len(large) > _MOST_SMALL_FILES else untouched)}


def explained(table: str, error: Exception) -> LakefeedError:
    text = str(error)
    if bad := _BAD_VALUE.search(text):
        return value_error(table, text.partition(" SQLSTATE")[0] if is_own_failure(bad[0]) else bad[1])
    for (scheme, class_name), (store, package) in _CONNECTORS.items():
        if f"{class_name} not found" in text or f'No FileSystem for scheme "{scheme}"' in text:
            fix = f"Add {package} to `spark.jars.packages` in `spark.conf`."
            return UsageError(f"Spark has no {store} connector.", fix)
    causes = re.findall(r"^(?:Caused by)?: (.+)", text, re.MULTILINE) or text.splitlines() or [repr(error)]
    fix = _SHARED if re.search("FileNotFound|FILE_NOT_EXIST|Mkdirs failed|Permission denied", text) else ""
    return Unavailable(f"Spark failed on {table}: {causes[-1][:400]}", fix)


def data_files(merged: MergedTable, version_folder: str, schema: pa.Schema, key: list[str]) -> list[DataFile]:
    """Deletes the folder's files that have no rows, and makes the others durable."""
    store, folder = merged.store, merged.path(version_folder)

    def described(entry: ListedFile) -> DataFile:
        name, rows, stats = paths.relative_to(entry.path, folder), 0, ""
        if re.fullmatch(r"part-[^/]*\.parquet", name):
            with store.open(entry.path) as source:
                footer = pq.read_metadata(source)
            rows, stats = footer.num_rows, file_statistics(footer, schema, key)
            store.make_durable(entry.path)
        return DataFile(name, entry.size, rows, int96=False, folder=version_folder, stats=stats)

    with ThreadPoolExecutor(_FOOTER_READERS) as readers:
        files = list(readers.map(described, store.list(folder)))
    store.delete(paths.join(folder, file.name) for file in files if not file.rows)
    return [file for file in files if file.rows]
