"""The digests that the contenders of `contenders/live.py` must return, from the generator alone."""

import duckdb

from benchmarks.workload import EVERY_VALUE, TOTALS, VALUES, Workload


def rows(workload: Workload) -> list[int]:
    return _digests(workload, EVERY_VALUE, workload.versions(loaded=True))


def rows_and_feed(workload: Workload, checked: str) -> list[int]:
    """After one commit that holds all the events."""
    versions, latest = workload.versions(loaded=True), workload.latest()
    before = f"SELECT id, 0::BIGINT AS revision FROM ({latest}) WHERE id <= {workload.keys}"
    return [
        *_digests(workload, TOTALS, versions),
        *_digests(workload, VALUES, f"FROM ({versions}) WHERE {checked}"),
        *_digests(workload, EVERY_VALUE, before, workload.versions(loaded=False)),
    ]


def history(workload: Workload) -> list[int]:
    """The merged table, the history's open versions, and all its versions."""
    return 2 * rows(workload) + _digests(workload, EVERY_VALUE, _every_version(workload))


def after_erasing(workload: Workload, ids: list[int]) -> list[int]:
    """The current rows, the merged table, and all the history's versions."""
    current, every = (
        _digests(workload, EVERY_VALUE, f"FROM ({versions}) WHERE id NOT IN (SELECT unnest({ids}))")
        for versions in (workload.versions(loaded=True), _every_version(workload))
    )
    return 2 * current + every


def _every_version(workload: Workload) -> str:
    changes = workload.changes(0, workload.events)
    return f"{workload.loaded()} UNION ALL SELECT id, revision FROM ({changes}) WHERE op <> 'd'"


def _digests(workload: Workload, digest: str, *versions: str) -> list[int]:
    with duckdb.connect() as connection:
        queries = (f"SELECT {digest} FROM ({workload.typed(own)})" for own in versions)
        return [value for query in queries for value in connection.sql(query).fetchall()[0]]
