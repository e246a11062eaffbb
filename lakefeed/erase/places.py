"""The one list of the places that can hold a row's values. Every kind of file in the lake must be in `KINDS`."""

import re
from functools import cache

from lakefeed.erase.base import Place
from lakefeed.erase.cells.merged import MergedCells
from lakefeed.erase.cells.notes import CellNotes
from lakefeed.erase.cells.raw import CellLetters, CellLoads, RawCells
from lakefeed.erase.dead_letters import DeadLettersPlace
from lakefeed.erase.loads import LoadsPlace
from lakefeed.erase.notes import Notes
from lakefeed.erase.raw import RawPlace
from lakefeed.erase.stored_table import StoredTable
from lakefeed.erase.targets import Replication
from lakefeed.erase.typed.history import HistoryPlace
from lakefeed.erase.typed.live import LivePlace
from lakefeed.erase.typed.merged import MergedPlace
from lakefeed.erase.verify_progress import VerifyProgress

# Upstream first, so that nothing is derived again from a place that is not yet clean.
PLACES: list[type[Place]] = [
    DeadLettersPlace,  # before raw, whose values it looks for in the letters that cannot be read
    LoadsPlace,
    RawPlace,
    MergedPlace,
    HistoryPlace,
    LivePlace,
    VerifyProgress,
    Notes,
    Replication,  # last, so that the lake is clean even while a target is down
]
# For a table model whose files differ, the places that stand in for some of those.
_BY_MODEL: dict[str, dict[type[Place], type[Place]]] = {
    "cells": {
        DeadLettersPlace: CellLetters,
        LoadsPlace: CellLoads,
        RawPlace: RawCells,
        MergedPlace: MergedCells,
        Notes: CellNotes,
    },
}

NO_VALUES = "no values"
UNDER_WAY = "the unfinished erasure"  # Its keys are the last thing that an erasure removes.

_LOG = r"_delta_log/(\d{20}\.(json|checkpoint(\.\d+\.\d+)?\.parquet)|_last_checkpoint)"
_FEED = r"_change_data/_?cdc-[^/]+(\.parquet|/[^/]+)"
_VERSION = r"v-[^/]+/([^/]+\.parquet|_(manifest|origin|cells)\.json|_hive/((twins|copies)\.json|[^/]+/[^/]+\.parquet))"
_ICEBERG = r"_iceberg/[^/]+/metadata/([^/]+\.avro|[^/]+\.metadata\.json)"  # `job` has the bounds in these removed
_STATE = r"state/[^/]+"

# Each kind of file, as a pattern of its path, with the name of the place that answers for it. The first match counts.
KINDS: dict[str, str] = {
    r"lakefeed\.json|\.check-\w+": NO_VALUES,
    rf"({_STATE}|catalogs)/(.+/)?(lock|lease\.json)": NO_VALUES,
    rf"raw/[^/]+/(day=[^/]+/[^/]+\.parquet|{_LOG})": "raw",
    rf"{_STATE}/loads/[^/]+/(place|(chunks|done|unusable)/[^/]+)\.json": "loads",
    rf"{_STATE}/scans/[^/]+\.json": "loads",
    rf"{_STATE}/dead_letters/[^/]+\.parquet": "dead letters",
    r"(merged|history)/[^/]+/_iceberg/names/[^/]+\.json": NO_VALUES,
    rf"merged/[^/]+/({_VERSION}|{_FEED}|{_LOG}|{_ICEBERG})": "merged",
    rf"{_STATE}/untransformed/{_VERSION}": "merged",
    rf"history/[^/]+/({_VERSION}|{_LOG}|{_ICEBERG})": "history",
    rf"live/[^/]+/(_?part-[^/]+\.parquet|deletion_vector_[^/]+\.bin|{_FEED}|{_LOG})": "live",
    rf"{_STATE}/targets/[^/]+/(progress\.json|(ledger|requests)/[^/]+\.parquet)": "replication",
    rf"{_STATE}/verify/[^/]+/(standing\.json|[^/]+\.parquet)": "verify",
    # Findings and the causes of stops can quote a key or a value.
    rf"({_STATE}/)?monitor\.json": "notes",
    rf"{_STATE}/(stopped|outage|runs|verified|keys_in_doubt|keys_read|live/note|heal/journal)\.json": "notes",
    rf"{_STATE}/erase/last\.json": UNDER_WAY,
    rf"{_STATE}/erase/receipts/[^/]+\.json": NO_VALUES,
    rf"{_STATE}/erased_keys/(index-[^/]+\.json|part-[^/]+\.parquet)": NO_VALUES,  # keyed hashes
    # Definitions, times, counts and offsets
    rf"{_STATE}/(schemas/[^/]+|declarations|cql|answers|source_(definition|outage|identities))\.json": NO_VALUES,
    rf"{_STATE}/(dropped|polled|waiting/[^/]+|heal/source_tables)\.json": NO_VALUES,
    r"connectors/[^/]+/(progress|[^/]+/[^/]+)\.json": NO_VALUES,
}

_DRAFT_ENDING = re.compile(r"((\.[0-9a-f]{32})?\.tmp|#\d+)+$")


def kind_of(path: str) -> str | None:
    """The name of the place that answers for a file, or None if it is of no known kind. A draft counts as its file."""
    finished = _DRAFT_ENDING.sub("", path)
    return next((name for pattern, name in _patterns() if pattern.fullmatch(finished)), None)


def places_of(stored: StoredTable) -> list[Place]:
    own = _BY_MODEL.get(stored.table.model, {})
    return [own.get(place, place)(stored) for place in PLACES]


@cache
def _patterns() -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(pattern), name) for pattern, name in KINDS.items()]
