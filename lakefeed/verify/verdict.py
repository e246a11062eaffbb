"""The last look at the suspects: their values side by side."""

import duckdb

from lakefeed.verify.comparison import RowComparison
from lakefeed.verify.lake_rows import LakeRows
from lakefeed.verify.report import Difference, VerifyReport
from lakefeed.verify.suspects import SuspectKeys


class Verdict:
    """A difference is `_certain` if it was confirmed, and the lake has had no change of the row since.

    A row that keeps changing is right once its last event is in, unless events leave large values out. So it differs
    too if the lake lacks a large value that the source already had before ingestion caught up.
    """

    def __init__(
        self,
        db: duckdb.DuckDBPyConnection,
        comparison: RowComparison,
        suspects: SuspectKeys,
        live: LakeRows,
        shard: str,
        theirs: str,
        at_rest: bool,
        caught_up: bool,
    ) -> None:
        self._db, self._comparison, self._shard = db, comparison, shard
        key = ", ".join(f"suspect.{name}" for name in comparison.key_names.split(", "))
        certain = "_confirmed" if at_rest else "_confirmed AND ours._digest IS NOT DISTINCT FROM suspect._lake"
        if caught_up and live.raw.state.partial:
            lacked = f"list_has_any(_large, {comparison.large_values('theirs', unlike='ours')})"
            certain += f" OR ours._digest IS NOT NULL AND coalesce({lacked}, false)"
        db.execute(f"""
            CREATE OR REPLACE TABLE verdict AS SELECT * FROM (
                SELECT {key}, ours._digest AS _lake, ({certain}) AS _certain,
                    CASE WHEN ours._digest IS NULL THEN 'missing' WHEN theirs._digest IS NULL THEN 'extra'
                        ELSE 'changed' END AS _kind,
                    CASE WHEN _kind = 'changed' THEN {comparison.differing_columns("ours", "theirs")} END AS _columns
                FROM {suspects.table} AS suspect
                LEFT JOIN ({comparison.lake_rows(live.rows(), shard, suspects.table)}) AS ours
                    ON {comparison.same_key("suspect", "ours")}
                LEFT JOIN {theirs} AS theirs ON {comparison.same_key("suspect", "theirs")}
                WHERE ours._digest IS NOT NULL OR theirs._digest IS NOT NULL
            ) WHERE _kind <> 'changed' OR len(_columns) > 0
        """)
        kinds = "SELECT CASE WHEN _certain THEN _kind END, count(*) FROM verdict GROUP BY ALL"
        self._counts: dict[str | None, int] = dict(db.sql(kinds).fetchall())
        self.unsure = self._counts.pop(None, 0)
        self.found, self.missing = sum(self._counts.values()), self._counts.get("missing", 0)

    def tell(self, report: VerifyReport, limit: int, sharded: bool) -> None:
        counts = self._counts
        report.missing += counts.get("missing", 0)
        report.extra += counts.get("extra", 0)
        report.changed += counts.get("changed", 0)
        comparison, room = self._comparison, max(0, limit - len(report.differences))
        listed = f"SELECT _kind, _columns, {comparison.key_texts('verdict')} FROM verdict WHERE _certain"
        for kind, columns, *texts in self._db.sql(f"{listed} ORDER BY {comparison.key_names} LIMIT {room}").fetchall():
            key = {pair.lake.name: text for pair, text in zip(comparison.key, texts, strict=True)}
            report.differences.append(Difference(kind, key, columns or [], self._shard if sharded else None))

    def unsure_columns(self) -> list[str]:
        names = "SELECT DISTINCT unnest(_columns) FROM verdict WHERE NOT _certain ORDER BY 1"
        return [name for (name,) in self._db.sql(names).fetchall()]

    def to_correct(self, with_busy: bool) -> str | None:
        if with_busy and self.unsure:
            return "verdict"
        return "(SELECT * FROM verdict WHERE _certain)" if self.found else None

    def mended(self, touched: str) -> int:
        """How many differences are gone, given the lake's digests after the corrections."""
        same = self._comparison.same_key("verdict", "now")
        moved = f"EXISTS (SELECT 1 FROM {touched} AS now WHERE {same} AND now._digest IS DISTINCT FROM _lake)"
        return int(self._db.sql(f"SELECT count(*) FROM verdict WHERE _certain AND {moved}").fetchall()[0][0])
